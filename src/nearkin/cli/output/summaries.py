"""Printing fitted models, evaluations and cross-validation results."""

from collections.abc import Sequence

from nearkin.cli.output.terminal import print_field, print_line, print_lines, print_table
from nearkin.data import Schema
from nearkin.runtime.formatting import format_count
from nearkin.workflow import formatting
from nearkin.workflow.formatting import format_percent
from nearkin.workflow.naming import get_class_name
from nearkin.workflow.results import Evaluation, FittedModel, GridSearchResult
from nearkin.workflow.scores import ClassificationScores

MAX_PRINTED_CLASSES = 100
MAX_PRINTED_LEAVES = 30


def print_model(model: FittedModel) -> None:
    tree = model.tree
    if tree and tree.estimator.get_n_leaves() <= MAX_PRINTED_LEAVES:
        print_lines(tree.export())
        print_line()
    print_field("Data", f"{model.train.source}: {len(model.train):,} training rows")
    print_field("Model", str(model.config))
    if tree:
        print_field("Tree", formatting.format_tree_size(tree.estimator))
    elif importances := model.column_importances:
        print_field("Columns", formatting.format_column_importances(importances))
    if model.selection:
        print_field("Chosen", _format_best_result(model.selection))


def _format_best_result(comparison: GridSearchResult) -> str:
    score = f"{comparison.scorer.title} {formatting.format_cv_score(comparison.best, comparison.scorer)}"
    if len(comparison.results) > 1:
        score += f", the best of {len(comparison.results):,},"
    return f"{score} by {comparison.description}"


def print_evaluation(evaluation: Evaluation) -> None:
    scores = evaluation.scores
    schema = evaluation.test.schema
    if isinstance(scores, ClassificationScores):
        _print_class_table(scores, schema)
    print_model(evaluation.model)
    if evaluation.cross_validation and not evaluation.model.selection:
        print_field("Folds", _format_best_result(evaluation.cross_validation))
    print_field("Time", formatting.format_stage_times(evaluation.model.seconds))
    if isinstance(scores, ClassificationScores):
        secondary_scores = ", ".join(" ".join(pair) for pair in formatting.format_secondary_scores(scores))
        print_field("Scores", f"{secondary_scores} ({formatting.format_averaging(scores, schema)})")
    print_field("Baseline", formatting.format_baseline(evaluation))
    print_field(*formatting.format_main_score(scores))
    if clean_scores := evaluation.scores_without_overlap:
        overlap = format_count(evaluation.overlap_count, "test row")
        print_field("Overlap", f"{overlap}. Without overlap: {' '.join(formatting.format_main_score(clean_scores))}")
    _print_warnings([evaluation])


def _print_warnings(evaluations: Sequence[Evaluation]) -> None:
    if evaluations[0].overlap_count == len(evaluations[0].test):
        print_field("Warning", "Every test row overlaps the training rows, so there is no score on new data.")
    for warning in filter(None, map(formatting.format_baseline_warning, evaluations)):
        print_field("Warning", warning)


def _print_class_table(scores: ClassificationScores, schema: Schema) -> None:
    entries = [entry for entry in scores.get_class_scores() if entry["total"]]
    if len(entries) > MAX_PRINTED_CLASSES:
        print_line(f"The {MAX_PRINTED_CLASSES} classes of lowest recall, of {len(entries):,} (--json lists all):")
        entries = sorted(entries, key=lambda entry: entry["recall"])[:MAX_PRINTED_CLASSES]
    rows = [
        [
            get_class_name(entry["label"], schema),
            f"{entry['total']:,}",
            f"{entry['correct']:,}",
            *(format_percent(entry[key]) for key in ("recall", "precision", "f1")),
        ]
        for entry in entries
    ]
    print_table(["Class", "Rows", "Correct", "Recall", "Precision", "F1"], rows)
    print_line()


def print_evaluations(evaluations: Sequence[Evaluation]) -> None:
    train = evaluations[0].model.train
    print_field("Data", f"{train.source}: {len(train):,} training rows, {len(evaluations[0].test):,} test rows")
    print_field("Baseline", formatting.format_baseline(evaluations[0]))
    _print_warnings(evaluations)
    print_line()
    print_table(*formatting.build_model_table(evaluations))


def print_comparison(source: str, comparison: GridSearchResult, top_count: int) -> None:
    subject = source
    if first_round := comparison.first_round:
        print_line(f"{source}, features: mean ± standard deviation by {first_round.description}")
        print_line()
        print_table(*formatting.build_features_table(first_round), left_column_count=2)
        print_line()
        subject = f"{source}, the best features"
    print_line(f"{subject}: mean ± standard deviation by {comparison.description}")
    print_line()
    headings, rows = formatting.build_results_table(comparison, top_count)
    print_table(headings, rows, left_column_count=len(headings) - 1)
    if len(rows) < len(comparison.results):
        print_line(f"The best of {len(comparison.results):,}, then the best with each other value. --top shows more.")
