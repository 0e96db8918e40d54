"""The content of one model's section of an evaluation report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from rich.cells import cell_len

from nearkin.report import charts
from nearkin.report.cards import NeighborCard, build_error_cards
from nearkin.report.confusion import ConfusionLayout, lay_out_confusion_matrix
from nearkin.report.rows import RowFormatter
from nearkin.report.tree import TreeSection, build_tree_section
from nearkin.workflow import diagnostics
from nearkin.workflow.formatting import Table, build_features_table, build_results_table
from nearkin.workflow.results import Evaluation, FittedModel, GridSearchResult
from nearkin.workflow.scores import ClassificationScores
from nearkin.workflow.type_aliases import JsonObject

MAX_CLASS_ROWS = 300
LISTED_CONFUSION_COUNT = 5
MAX_SHORT_NAME_WIDTH = 11  # characters
TOP_CONFIG_COUNT = 8


class ChartSpec(NamedTuple):
    title: str
    caption: str
    plot: Callable[[Axes], None]
    legend: tuple[tuple[str, str], ...] = ()  # class names and colors


class Chart(NamedTuple):
    spec: ChartSpec
    url: str
    is_wide: bool


@dataclass(frozen=True)
class ClassSection:
    class_count: int
    class_scores: list[JsonObject]  # from `get_class_scores`, with a "name"
    has_long_names: bool  # too long for a table of half the page width
    matrix: ConfusionLayout
    top_confusions: list[tuple[str, str, int]]  # true class, predicted class, count


@dataclass(frozen=True)
class ModelSection:
    evaluation: Evaluation
    formatter: RowFormatter
    classes: ClassSection | None
    tree: TreeSection | None
    importances: list[tuple[str, float]]
    charts: list[Chart]
    features_table: Table | None
    configs_table: Table | None
    error_cards: list[NeighborCard]


def build_model_section(evaluation: Evaluation) -> ModelSection:
    model = evaluation.model
    scores = evaluation.scores
    importances = model.column_importances
    formatter = RowFormatter(model.train, model.config.is_regression, [name for name, _ in importances])
    selection = model.selection
    varies_more_than_k = selection and len(_filter_by_k(selection, model).results) < len(selection.results)
    chart_specs = [*_iterate_score_charts(evaluation, formatter), *_iterate_model_charts(evaluation, formatter)]
    return ModelSection(
        evaluation=evaluation,
        formatter=formatter,
        classes=_build_class_section(scores, formatter) if isinstance(scores, ClassificationScores) else None,
        tree=build_tree_section(model.tree, model.train) if model.tree else None,
        importances=importances,
        charts=render_charts(chart_specs),
        features_table=build_features_table(selection.first_round) if selection and selection.first_round else None,
        configs_table=build_results_table(selection, TOP_CONFIG_COUNT) if selection and varies_more_than_k else None,
        error_cards=build_error_cards(evaluation, formatter),
    )


def render_charts(specs: list[ChartSpec]) -> list[Chart]:
    """Render two charts per row. An odd last chart takes the full width."""
    rendered = []
    for number, spec in enumerate(specs, 1):
        is_wide = number == len(specs) and number % 2 == 1
        rendered.append(Chart(spec, charts.render_chart(spec.plot, is_wide), is_wide))
    return rendered


def build_region_charts(model: FittedModel, formatter: RowFormatter) -> list[ChartSpec]:
    """Return the chart of decision regions, or an empty list if the model has no two-dimensional input."""
    regions = diagnostics.compute_decision_regions(model)
    if regions is None:
        return []
    names = [] if regions.classes is None else [formatter.format_label(label) for label in regions.classes]
    legend = tuple(zip(names, charts.get_class_colors(len(names)), strict=True))
    caption = "The prediction at each point of the plane, under the training rows."
    return [ChartSpec("Decision regions", caption, partial(charts.plot_decision_regions, regions), legend)]


def _build_class_section(scores: ClassificationScores, formatter: RowFormatter) -> ClassSection:
    names = [formatter.format_label(label) for label in scores.classes]
    class_scores = [entry | {"name": name} for entry, name in zip(scores.get_class_scores(), names, strict=True)]
    if len(class_scores) > MAX_CLASS_ROWS:
        tested_classes = (entry for entry in class_scores if entry["total"])
        class_scores = sorted(tested_classes, key=lambda entry: entry["recall"])[:MAX_CLASS_ROWS]
    confusions = [
        (names[true_index], names[predicted_index], count)
        for true_index, predicted_index, count in scores.get_confusion_counts()
        if true_index != predicted_index
    ]
    matrix = lay_out_confusion_matrix(scores, names)
    has_long_names = max(map(cell_len, names)) > MAX_SHORT_NAME_WIDTH
    return ClassSection(len(names), class_scores, has_long_names, matrix, confusions[:LISTED_CONFUSION_COUNT])


def _iterate_score_charts(evaluation: Evaluation, formatter: RowFormatter) -> Iterator[ChartSpec]:
    scores = evaluation.scores
    if not isinstance(scores, ClassificationScores):
        caption = "Each point is a test row. Points on the line have no error."
        yield ChartSpec("Predicted against true", caption, partial(charts.plot_predicted_against_true, scores))
        caption = "The size and sign of the errors on the test rows."
        yield ChartSpec("Error distribution", caption, partial(charts.plot_error_histogram, scores))
        return
    if calibration := diagnostics.compute_calibration_curve(evaluation):
        caption = (
            "Test rows binned by probability. A marker's area shows its number of rows. "
            f"The expected calibration error is {calibration.expected_error:.3f}."
        )
        yield ChartSpec("Calibration", caption, partial(charts.plot_calibration, calibration))
    if curves := diagnostics.compute_precision_recall_curves(evaluation):
        subject = "The micro-average over all classes" if curves[0].label is None else "One class against the rest"
        caption = f"{subject}, as the probability threshold varies. The legend gives the average precision."
        plot = partial(charts.plot_precision_recall, curves, formatter.format_label)
        yield ChartSpec("Precision and recall", caption, plot)
    caption = "The accuracy on the first test rows, as more are added."
    yield ChartSpec("Running accuracy", caption, partial(charts.plot_running_accuracy, scores))


def _iterate_model_charts(evaluation: Evaluation, formatter: RowFormatter) -> Iterator[ChartSpec]:
    model = evaluation.model
    if model.selection and len((search := _filter_by_k(model.selection, model)).results) > 1:
        caption = f"k = {model.config.get('k')} was selected by {search.description}."
        yield ChartSpec(f"{search.scorer.title} against k", caption, partial(charts.plot_score_by_k, search))
    yield from build_region_charts(model, formatter)
    if model.index is not None:
        caption = "Between samples of rows, sorted by label. A dark diagonal means that similar labels are close."
        plot = partial(charts.plot_distances, diagnostics.sample_distances(evaluation), formatter)
        yield ChartSpec("Distances", caption, plot)


def _filter_by_k(selection: GridSearchResult, model: FittedModel) -> GridSearchResult:
    """Keep the results that differ from the selected config only in k."""
    return selection.filter(lambda config: config.without("k") == model.config.without("k"))
