"""Checking a data set for likely wrong labels, duplicates, and test rows that duplicate training rows."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from nearkin.data import Dataset
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.duplicates import DuplicateGroups, Overlap, find_duplicate_groups, find_overlap
from nearkin.workflow.fit import make_trainer
from nearkin.workflow.model_selection.candidates import build_candidates
from nearkin.workflow.naming import get_name_heading, get_row_text
from nearkin.workflow.subsets import get_budget_bytes
from nearkin.workflow.task import Task
from nearkin.workflow.type_aliases import JsonObject
lazy from nearkin.neighbors.audit import SuspectLabels, find_suspect_labels

type OptionalSuspects = SuspectLabels | None


@dataclass(frozen=True, eq=False)
class AuditResult:
    """The findings of an audit. Its indices refer to `train` and `test`. `suspects` is None without class labels."""

    train: Dataset
    test: Dataset | None
    suspects: OptionalSuspects
    duplicates: DuplicateGroups
    overlap: Overlap | None
    notes: list[str]

    def to_json(self) -> JsonObject:
        return {
            "rows": len(self.train),
            "suspects": self._describe_suspects(),
            "duplicates": self._describe_duplicates(),
            "duplicate_threshold": self.duplicates.threshold,
            "overlap": self._describe_overlap(),
        }

    def _describe_suspects(self) -> list[JsonObject]:
        if (suspects := self.suspects) is None:
            return []
        return _describe_rows(
            self.train,
            suspects.rows,
            suggested=suspects.suggested,
            support=suspects.support,
            agreement=suspects.agreement,
        )

    def _describe_duplicates(self) -> list[list[JsonObject]]:
        groups = self.duplicates.list_groups()
        if not groups:
            return []
        members = iter(_describe_rows(self.train, np.concatenate(groups)))
        return [list(islice(members, len(group))) for group in groups]

    def _describe_overlap(self) -> list[JsonObject]:
        if self.test is None or self.overlap is None:
            return []
        matches = zip(
            _describe_rows(self.test, self.overlap.test_indices),
            _describe_rows(self.train, self.overlap.train_indices),
            self.overlap.is_exact.tolist(),
            strict=True,
        )
        return [{"test": test_row, "train": train_row, "exact": is_exact} for test_row, train_row, is_exact in matches]


def _describe_rows(data: Dataset, indices: np.ndarray, **extra_columns: np.ndarray) -> list[JsonObject]:
    """Return each row's number in its source, its name and its label, followed by `extra_columns`."""
    columns = {"row": data.rows[indices]}
    if data.names is not None:
        columns["file" if get_name_heading(data.schema) == "file" else "id"] = data.names[indices]
    if data.y is not None:
        columns["label"] = data.y[indices]
    if data.kind == "text":
        columns["text"] = np.array([get_row_text(data, index) for index in indices], object)
    columns |= extra_columns
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def audit_task(task: Task, k: int) -> AuditResult:
    """Find duplicates and overlap and, with class labels, the rows whose `k` nearest others outvote their label."""
    train = task.train
    if len(train) < 2:
        raise InputError(f"An audit needs at least 2 rows, but {train.source} has {len(train)}.")
    threshold = task.space.duplicate_threshold
    if threshold is None and train.kind == "table":
        threshold = 0.0  # list identical rows even where a split would treat them as chance repeats
    suspects = None
    notes: list[str] = []
    if train.y is not None and not task.is_regression:
        suspects, notes = _find_suspects(task, k)
    budget_bytes = get_budget_bytes(train.X, task.space.search.memory)
    duplicates = find_duplicate_groups(train, threshold, budget_bytes)
    overlap = None if task.test is None else find_overlap(train, task.test, threshold, budget_bytes)
    return AuditResult(train, task.test, suspects, duplicates, overlap, notes)


def _find_suspects(task: Task, k: int) -> tuple[SuspectLabels, list[str]]:
    for name, values in task.space.values.items():
        if len(values) > 1:
            raise InputError(f"An audit makes one search, so {format_parameter(name)} takes one value.")
    config = build_candidates(task.space.specs, task.space, task.train)[0]
    model = make_trainer(task).fit(config, unsupervised_only=True)
    assert model.index is not None
    neighbors = model.index.search(None, min(k, len(task.train) - 1))
    return find_suspect_labels(neighbors, task.train.y), model.notes
