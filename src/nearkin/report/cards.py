"""The groups of rows that a report shows: errors and suspect labels with their neighbors, duplicates, class samples."""

from dataclasses import dataclass, field

import numpy as np

from nearkin.data import Dataset
from nearkin.report.images import encode_thumbnail
from nearkin.report.rows import DisplayRow, RowFormatter
from nearkin.workflow.audit import AuditResult
from nearkin.workflow.diagnostics import select_error_examples
from nearkin.workflow.naming import get_class_name
from nearkin.workflow.results import Evaluation
from nearkin.workflow.type_aliases import Label

SHOWN_NEIGHBOR_COUNT = 5
MAX_IMAGE_CARDS = 24
MAX_TABLE_CARDS = 8
MAX_SUSPECT_CARDS = 40
MAX_DUPLICATE_GROUPS = 2000
MAX_GROUP_MEMBERS = 12

MAX_SAMPLED_CLASSES = 200
MAX_CLASSES_WITH_LARGE_SAMPLE = 20
LARGE_SAMPLE_SIZE = 8
SMALL_SAMPLE_SIZE = 4


@dataclass(frozen=True)
class NeighborCard:
    """A row whose label disagrees with `prediction`, and what explains the prediction."""

    row: DisplayRow
    prediction: str
    neighbors: list[DisplayRow]
    vote_summary: str = ""
    decision_path: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class DuplicateCard:
    """The first rows of a group of `row_count` duplicates."""

    rows: list[DisplayRow]
    row_count: int
    is_exact: bool
    has_conflicting_labels: bool


@dataclass(frozen=True)
class ClassSample:
    name: str
    row_count: int
    image_urls: list[str]


def build_error_cards(evaluation: Evaluation, formatter: RowFormatter) -> list[NeighborCard]:
    train = evaluation.model.train
    test = evaluation.test
    k = evaluation.model.config.get("k") or 0
    max_count = MAX_IMAGE_CARDS if formatter.has_images else MAX_TABLE_CARDS
    cards = []
    for error in select_error_examples(evaluation, max_count, max(k, SHOWN_NEIGHBOR_COUNT)):
        shown = slice(SHOWN_NEIGHBOR_COUNT)
        vote_summary = ""
        if k and not formatter.is_regression:
            voter_labels = train.y[error.neighbor_indices[:k]]
            vote_summary = _summarize_vote(voter_labels, error.prediction, test.y[error.test_index], formatter)
        card = NeighborCard(
            row=formatter.format_row(test, error.test_index),
            prediction=formatter.format_label(error.prediction),
            neighbors=formatter.format_neighbors(train, error.neighbor_indices[shown], error.neighbor_distances[shown]),
            vote_summary=vote_summary,
            decision_path=error.decision_path,
        )
        cards.append(card)
    return cards


def build_suspect_cards(result: AuditResult, formatter: RowFormatter) -> list[NeighborCard]:
    if (suspects := result.suspects) is None:
        return []
    train = result.train
    cards = []
    for position, index in enumerate(suspects.rows[:MAX_SUSPECT_CARDS].tolist()):
        shown = position, slice(SHOWN_NEIGHBOR_COUNT)
        card = NeighborCard(
            row=formatter.format_row(train, index),
            prediction=formatter.format_label(suspects.suggested[position]),
            neighbors=formatter.format_neighbors(train, suspects.neighbours[shown], suspects.distances[shown]),
            vote_summary=(
                f"Neighbors: {suspects.support[position]:.0%} for the suggestion, "
                f"{suspects.agreement[position]:.0%} for its label."
            ),
        )
        cards.append(card)
    return cards


def build_duplicate_cards(
    result: AuditResult, groups: list[np.ndarray], formatter: RowFormatter
) -> list[DuplicateCard]:
    """Order the groups with conflicting labels first, and then by descending size."""
    train = result.train

    def has_conflicting_labels(group: np.ndarray) -> bool:
        return train.y is not None and bool((train.y[group] != train.y[group[0]]).any())

    ordered_groups = sorted(groups, key=lambda group: (not has_conflicting_labels(group), -len(group)))
    return [
        DuplicateCard(
            rows=[formatter.format_row(train, index) for index in group[:MAX_GROUP_MEMBERS].tolist()],
            row_count=len(group),
            is_exact=result.duplicates.is_exact(group),
            has_conflicting_labels=has_conflicting_labels(group),
        )
        for group in ordered_groups[:MAX_DUPLICATE_GROUPS]
    ]


def build_overlap_cards(result: AuditResult, formatter: RowFormatter) -> list[DuplicateCard]:
    """Return a card for each test row, followed by the training row that it duplicates."""
    overlap = result.overlap
    if overlap is None or result.test is None:
        return []
    cards = []
    for position in range(min(len(overlap), MAX_DUPLICATE_GROUPS)):
        test_row = formatter.format_row(result.test, int(overlap.test_indices[position]))
        train_row = formatter.format_row(result.train, int(overlap.train_indices[position]))
        labels = {test_row.label, train_row.label} - {""}
        cards.append(DuplicateCard([test_row, train_row], 2, bool(overlap.is_exact[position]), len(labels) > 1))
    return sorted(cards, key=lambda card: not card.has_conflicting_labels)


def build_class_samples(train: Dataset) -> list[ClassSample]:
    """Return the first training images of each class."""
    classes = np.unique(train.y)[:MAX_SAMPLED_CLASSES]
    sample_size = LARGE_SAMPLE_SIZE if len(classes) <= MAX_CLASSES_WITH_LARGE_SAMPLE else SMALL_SAMPLE_SIZE
    samples = []
    for label in classes:
        indices = np.flatnonzero(train.y == label)
        image_urls = [encode_thumbnail(train.X[index], train.schema.white) for index in indices[:sample_size]]
        samples.append(ClassSample(get_class_name(label, train.schema), len(indices), image_urls))
    return samples


def _summarize_vote(voter_labels: np.ndarray, prediction: Label, true_label: Label, formatter: RowFormatter) -> str:
    if len(voter_labels) == 1:
        return "The nearest neighbor decides."

    def describe_count(label: Label) -> str:
        count = np.count_nonzero(voter_labels == label)
        return f"{count or 'none'} {'are' if count > 1 else 'is'} labeled “{formatter.format_label(label)}”"

    return f"Of its {len(voter_labels)} neighbors, {describe_count(prediction)} and {describe_count(true_label)}."
