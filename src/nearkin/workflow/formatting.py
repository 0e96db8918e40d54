"""Results as text, shared by the terminal output and the report."""

import math
from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from nearkin.data import Schema
from nearkin.runtime.errors import format_parameter
from nearkin.runtime.formatting import format_count, format_values
from nearkin.workflow.model_selection.scorers import Scorer
from nearkin.workflow.naming import get_class_name
from nearkin.workflow.results import CvResult, Evaluation, GridSearchResult
from nearkin.workflow.scores import ClassificationScores, RegressionScores, Scores
from nearkin.workflow.type_aliases import Estimator

type Table = tuple[list[str], list[list[str]]]
"""Headings and rows."""

UNDEFINED = "–"
MODEL_STAGES = ("features", "choose", "fit", "predict")
MAX_LISTED_IMPORTANCES = 5


def format_percent(fraction: float | None) -> str:
    return UNDEFINED if fraction is None else f"{fraction:.2%}"


def format_number(value: float | None) -> str:
    """Format with four significant digits, or with all digits of the integer part."""
    if value is None:
        return UNDEFINED
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def format_duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds:.3f} s"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


def format_stage_times(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{stage} {format_duration(duration)}" for stage, duration in seconds.items())


def format_interval(scores: ClassificationScores) -> str:
    return " to ".join(map(format_percent, scores.interval))


def truncate_text(text: str, width: int) -> str:
    """Shorten `text` to at most `width` terminal cells. An East Asian character takes two."""
    return text if cell_len(text) <= width else set_cell_size(text, width - 1) + "…"


def format_tree_size(tree: Estimator) -> str:
    leaf_count = tree.get_n_leaves()
    return f"{leaf_count:,} {'leaf' if leaf_count == 1 else 'leaves'}, depth {tree.get_depth():,}"


def format_input_schema(schema: Schema, max_columns: int) -> str:
    if schema.kind in ("table", "text"):
        return f"a table with the columns {format_values([column.name for column in schema.features], max_columns)}"
    if schema.kind == "vectors":
        return f"rows of {schema.shape[0]:,} numbers"
    size = "at their own shapes" if schema.shorter_side else f"resized to {schema.shape[0]} × {schema.shape[1]}"
    return f"{'color' if schema.shape[2:] else 'grayscale'} images, {size}"


def format_column_importances(importances: Sequence[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {importance:.0%}" for name, importance in importances[:MAX_LISTED_IMPORTANCES])


def format_learned_metric_note(learned_metric: Estimator, is_regression: bool) -> str:
    """Say whether the default used the fitted `LearnedMetric`, and why."""
    if math.isnan(learned_metric.validation_score_):
        return "Used plain k-NN: there are too few rows to validate a learned metric."
    format_score = format_number if is_regression else format_percent
    comparison = (
        f"validation {'R²' if is_regression else 'accuracy'} {format_score(learned_metric.validation_score_)}, "
        f"against {format_score(learned_metric.baseline_score_)} for plain k-NN"
    )
    if learned_metric.is_better_:
        return f"Used a learned metric: {comparison}. {format_parameter('features', 'none')} turns it off."
    return f"Used plain k-NN: a learned metric was not clearly better ({comparison})."


def format_cv_score(result: CvResult, scorer: Scorer) -> str:
    format_score = format_percent if scorer.is_fraction else format_number
    return f"{format_score(result.mean)} ± {format_score(result.std)}"


def format_main_score(scores: Scores) -> tuple[str, str]:
    """Return the title and the text of the headline score."""
    if isinstance(scores, ClassificationScores):
        counts = f"{scores.correct_count:,} of {scores.row_count:,}"
        return "Accuracy", f"{format_percent(scores.accuracy)} ({counts}; 95% interval {format_interval(scores)})"
    details = f"MAE {format_number(scores.mae)}, R² {format_number(scores.r2)}; {format_count(scores.row_count, 'row')}"
    return "RMSE", f"{format_number(scores.rmse)} ({details})"


def format_secondary_scores(scores: Scores) -> list[tuple[str, str]]:
    """Return the title and the text of each score other than accuracy or RMSE."""
    if not isinstance(scores, ClassificationScores):
        return [("MAE", format_number(scores.mae)), ("R²", format_number(scores.r2))]
    values = {
        "Balanced accuracy": scores.balanced_accuracy,
        "Precision": scores.precision,
        "Recall": scores.recall,
        "F1": scores.f1,
        "ROC AUC": scores.roc_auc,
        "Top-5 accuracy": scores.top5_accuracy,
    }
    return [(title, format_percent(value)) for title, value in values.items() if value is not None]


def format_averaging(scores: ClassificationScores, schema: Schema) -> str:
    """Say which classes `precision`, `recall` and `f1` refer to."""
    if scores.positive_label is None:
        return "macro averages"
    return f"positive class: {get_class_name(scores.positive_label, schema)}"


def format_baseline(evaluation: Evaluation) -> str:
    if evaluation.model.config.is_regression:
        return f"RMSE {format_number(evaluation.baseline)}, by always predicting the training mean"
    return f"{format_percent(evaluation.baseline)}, by always predicting the most frequent class"


def format_baseline_warning(evaluation: Evaluation) -> str | None:
    if evaluation.beats_baseline:
        # Where the target drifts, as in a time series, the training mean is a weak baseline.
        scores = evaluation.scores
        has_negative_r2 = isinstance(scores, RegressionScores) and (scores.r2 or 0) < 0
        return (
            f"{evaluation.model.config.title} has R² below 0: a constant fits the test rows better."
            if has_negative_r2
            else None
        )
    score_name = "RMSE" if evaluation.model.config.is_regression else "accuracy"
    if evaluation.is_compared_by_balanced_accuracy:
        score_name = "balanced accuracy"
    warning = f"{evaluation.model.config.title} does not beat the baseline in {score_name}"
    if evaluation.baseline_improvements.mean() > 0:
        return f"{warning} by more than chance on {format_count(len(evaluation.test), 'test row')}."
    return f"{warning}."


def build_model_table(evaluations: Sequence[Evaluation]) -> Table:
    """Return a row of scores and stage times for each model."""
    stages = [stage for stage in MODEL_STAGES if any(stage in each.model.seconds for each in evaluations)]
    score_cells = [_get_score_cells(evaluation) for evaluation in evaluations]
    headings = list(dict.fromkeys(heading for cells in score_cells for heading in cells))
    rows = []
    for evaluation, cells in zip(evaluations, score_cells, strict=True):
        seconds = evaluation.model.seconds
        durations = [format_duration(seconds[stage]) if stage in seconds else UNDEFINED for stage in stages]
        rows.append(
            [str(evaluation.model.config), *(cells.get(heading, UNDEFINED) for heading in headings), *durations]
        )
    return ["Model", *headings, *map(str.capitalize, stages)], rows


def _get_score_cells(evaluation: Evaluation) -> dict[str, str]:
    scores = evaluation.scores
    clean_scores = evaluation.scores_without_overlap
    if isinstance(scores, ClassificationScores):
        cells = {
            "Accuracy": format_percent(scores.accuracy),
            "95% interval": format_interval(scores),
            "Balanced": format_percent(scores.balanced_accuracy),
            "F1": format_percent(scores.f1),
        }
        if scores.roc_auc is not None:
            cells["ROC AUC"] = format_percent(scores.roc_auc)
    else:
        cells = {"RMSE": format_number(scores.rmse), **dict(format_secondary_scores(scores))}
    if isinstance(clean_scores, ClassificationScores):
        cells["No overlap"] = format_percent(clean_scores.accuracy)
    elif clean_scores is not None:
        cells["No overlap"] = format_number(clean_scores.rmse)
    if cross_validation := evaluation.cross_validation:
        cells["Cross-validated"] = format_cv_score(cross_validation.best, cross_validation.scorer)
    return cells


def build_features_table(comparison: GridSearchResult) -> Table:
    """Return the best result of each model on each feature expression."""
    rows: dict[tuple[str, str], list[str]] = {}
    for result in comparison.ranked:
        key = (result.config.get("features", "none"), result.config.title)
        rows.setdefault(key, [*key, format_cv_score(result, comparison.scorer)])
    return ["Features", "Model", comparison.scorer.title], list(rows.values())


def build_results_table(comparison: GridSearchResult, top_count: int) -> Table:
    """Return the `top_count` best results and then the best one with each value of each hyperparameter."""
    ranked = comparison.ranked
    configs = [result.config.to_json() for result in ranked]
    names = dict.fromkeys(
        ["model", *(name for each in comparison.results for name in each.config.spec.parameter_names)]
    )
    varied_names = [name for name in names if len({config.get(name) for config in configs}) > 1] or ["model"]
    best_rank_by_value: dict[tuple[str, object], int] = {}
    distinct_ranks: dict[object, int] = {}
    for rank, result in enumerate(ranked):
        for name in varied_names:
            if name != "temperature":  # whose values differ for every metric and scaling
                best_rank_by_value.setdefault((name, configs[rank].get(name)), rank)
        # The tie rule seldom changes the score, and would list nearly every result twice.
        distinct_ranks.setdefault((result.config.without("tie_break"), result.mean), rank)
    top_ranks = range(len(ranked)) if top_count >= len(ranked) else list(distinct_ranks.values())[:top_count]
    rows = [
        [
            str(rank + 1),
            *(str(configs[rank].get(name, UNDEFINED)) for name in varied_names),
            format_cv_score(ranked[rank], comparison.scorer),
        ]
        for rank in sorted({*top_ranks, *best_rank_by_value.values()})
    ]
    return ["Rank", *(name.replace("_", " ") for name in varied_names), comparison.scorer.title], rows
