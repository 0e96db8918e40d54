"""Matplotlib charts. Each `plot_*` function draws on an `Axes`, and `render_chart` turns one into an SVG data URL."""

import io
import math
import warnings
from collections.abc import Callable

import matplotlib
import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import Colormap, ListedColormap, Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from nearkin.report.images import encode_data_url
from nearkin.report.rows import RowFormatter
from nearkin.workflow.diagnostics import CalibrationCurve, DecisionRegions, DistanceSample, PrecisionRecallCurve
from nearkin.workflow.formatting import truncate_text
from nearkin.workflow.results import GridSearchResult
from nearkin.workflow.scores import ClassificationScores, RegressionScores
from nearkin.workflow.type_aliases import Label

ACCENT_COLOR = "#2563b8"
HIGHLIGHT_COLOR = "#d9622b"
TEXT_COLOR = "#5b6675"
AXIS_COLOR = "#b9c0ca"
HALF_PAGE_SIZE = (5.4, 3.5)  # inches
FULL_PAGE_SIZE = (11.2, 4)
NUMBER_FORMAT = "{x:,.10g}"

MAX_SCATTER_POINTS = 3000
MAX_HISTOGRAM_BINS = 40
RUNNING_ACCURACY_POINT_COUNT = 600
RUNNING_ACCURACY_WARM_UP_FRACTION = 0.02
MIN_LABELED_CLASS_FRACTION = 1 / 16
TARGET_TICK_COUNT = 5
TICK_CHARACTERS_PER_INCH = 7

CHART_STYLE = {
    "svg.fonttype": "none",  # the browser renders the text, so every script has a font
    "text.parse_math": False,  # "$" in a label is literal
    "svg.hashsalt": "nearkin",
    "font.sans-serif": ["Helvetica Neue", "Segoe UI", "Arial", "DejaVu Sans"],
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": AXIS_COLOR,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], TEXT_COLOR),
}


def render_chart(plot: Callable[[Axes], None], is_wide: bool = False) -> str:
    with style.context(["default", CHART_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure(figsize=FULL_PAGE_SIZE if is_wide else HALF_PAGE_SIZE, layout="constrained")
        plot(figure.subplots())
        stream = io.BytesIO()
        figure.savefig(stream, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return encode_data_url(stream.getvalue(), "image/svg+xml")


def get_class_colors(class_count: int) -> list[str]:
    palette = matplotlib.colormaps["tab20"]
    if class_count <= palette.N:
        # The palette alternates dark and light shades. Use the dark ones first.
        color_indices = [*range(0, palette.N, 2), *range(1, palette.N, 2)]
        return [to_hex(palette(index)) for index in color_indices[:class_count]]
    return [to_hex(color) for color in matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, class_count))]


def plot_score_by_k(search: GridSearchResult, axes: Axes) -> None:
    results = sorted(search.results, key=lambda result: result.config.get("k"))
    k_values = np.array([result.config.get("k") for result in results])
    fold_scores = np.array([result.scores for result in results])
    means = np.array([result.mean for result in results])
    stds = np.array([result.std for result in results])
    axes.fill_between(k_values, means - stds, means + stds, color=ACCENT_COLOR, alpha=0.13, lw=0, label="± 1 std")
    fold_k_values = k_values.repeat(fold_scores.shape[1])
    axes.scatter(fold_k_values, fold_scores, s=9, color=ACCENT_COLOR, alpha=0.4, lw=0, label="each fold")
    axes.plot(k_values, means, color=ACCENT_COLOR, label="mean")
    axes.scatter(search.best.config.get("k"), search.best.mean, s=55, color=HIGHLIGHT_COLOR, zorder=3, label="selected")
    axes.set(xlabel="k", ylabel=search.scorer.title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1) if search.scorer.is_fraction else NUMBER_FORMAT)
    _add_top_legend(axes)


def plot_running_accuracy(scores: ClassificationScores, axes: Axes) -> None:
    row_counts = np.unique(np.linspace(1, scores.row_count, RUNNING_ACCURACY_POINT_COUNT).round().astype(int))
    accuracies = scores.is_correct.cumsum()[row_counts - 1] / row_counts
    axes.axhspan(*scores.interval, color=HIGHLIGHT_COLOR, alpha=0.15, lw=0, label="95% interval of the final accuracy")
    axes.plot(row_counts, accuracies, color=ACCENT_COLOR, label="cumulative")
    # The first few values swing between 0 and 1, so they do not count toward the axis limits.
    visible_values = np.append(accuracies[int(RUNNING_ACCURACY_WARM_UP_FRACTION * len(accuracies)) :], scores.interval)
    margin = 0.15 * np.ptp(visible_values)
    axes.set_ylim(max(visible_values.min() - margin, -margin / 10), min(visible_values.max() + margin, 1 + margin / 10))
    axes.set(xlabel="Test rows", ylabel="Accuracy", xlim=(0, scores.row_count))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_top_legend(axes)


def plot_calibration(curve: CalibrationCurve, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=HIGHLIGHT_COLOR, lw=1, ls="--", label="perfect calibration")
    marker_areas = 14 + 260 * curve.row_counts / curve.row_counts.max()
    axes.scatter(curve.confidences, curve.accuracies, marker_areas, ACCENT_COLOR, ec="white", lw=0.6, clip_on=False)
    axes.set(xlabel="Probability of the predicted class", ylabel="Accuracy")
    _use_unit_square(axes)
    _add_top_legend(axes)


def plot_precision_recall(curves: list[PrecisionRecallCurve], format_label: Callable[[Label], str], axes: Axes) -> None:
    colors = [ACCENT_COLOR] if len(curves) == 1 else get_class_colors(len(curves))
    lines = []
    names = []
    for curve, color in zip(curves, colors, strict=True):
        lines += axes.step(curve.recalls, curve.precisions, where="post", color=color, lw=1.3)
        name = "all classes" if curve.label is None else f"“{_sanitize_text(format_label(curve.label), 14)}”"
        names.append(f"{name}: {curve.average_precision:.1%}")
    axes.set(xlabel="Recall", ylabel="Precision")
    _use_unit_square(axes)
    if len(curves) == 1:
        lines.append(axes.axhline(curves[0].prevalence, color=HIGHLIGHT_COLOR, lw=1, ls="--"))
        names.append(f"random: {curves[0].prevalence:.1%}")
        axes.legend(lines, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    else:
        axes.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1, fontsize=8.5)


def plot_predicted_against_true(scores: RegressionScores, axes: Axes) -> None:
    sample = slice(None, None, math.ceil(scores.row_count / MAX_SCATTER_POINTS))
    axes.scatter(scores.y_true[sample], scores.y_pred[sample], s=12, c=ACCENT_COLOR, alpha=0.4, lw=0, rasterized=True)
    axes.axline((scores.y_true[0], scores.y_true[0]), slope=1, color=HIGHLIGHT_COLOR, lw=1)
    axes.set(xlabel="True", ylabel="Predicted")
    _use_number_ticks(axes.xaxis, axes.yaxis)


def plot_error_histogram(scores: RegressionScores, axes: Axes) -> None:
    bin_count = min(MAX_HISTOGRAM_BINS, 1 + round(math.sqrt(scores.row_count)))
    axes.hist(scores.errors, bins=bin_count, color=ACCENT_COLOR, rwidth=0.9)
    axes.set(xlabel="Predicted minus true", ylabel="Test rows")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    _use_number_ticks(axes.xaxis)


def plot_distances(sample: DistanceSample, formatter: RowFormatter, axes: Axes) -> None:
    norm = Normalize(*np.percentile(sample.distances, [0.5, 99]))
    image = axes.imshow(sample.distances, cmap="magma", norm=norm, aspect="auto", interpolation="none")
    axes.set(xlabel="Training rows", ylabel="Test rows", xticks=[], yticks=[])
    max_character_count = TICK_CHARACTERS_PER_INCH * axes.figure.bbox.width / axes.figure.dpi
    for axis, labels in (axes.xaxis, sample.train_labels), (axes.yaxis, sample.test_labels):
        if formatter.is_regression:
            positions = np.linspace(0, len(labels) - 1, TARGET_TICK_COUNT)
        else:
            _, starts, sizes = np.unique(labels, return_index=True, return_counts=True)
            positions = (starts + (sizes - 1) / 2)[sizes >= MIN_LABELED_CLASS_FRACTION * len(labels)]
        names = [_sanitize_text(formatter.format_label(label), 10) for label in labels[positions.astype(int)]]
        is_rotated = axis is axes.xaxis and sum(map(len, names)) > max_character_count
        axis.set_ticks(positions, names, rotation=90 if is_rotated else 0)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.figure.colorbar(image, label="Distance").outline.set_visible(False)


def plot_decision_regions(regions: DecisionRegions, axes: Axes) -> None:
    if regions.classes is None:
        colormap: Colormap = matplotlib.colormaps["viridis"]
        norm = Normalize(regions.point_values.min(), regions.point_values.max())
    else:
        colormap = ListedColormap(get_class_colors(len(regions.classes)))
        norm = Normalize(-0.5, len(regions.classes) - 0.5)
    axes.imshow(
        regions.grid_values,
        colormap,
        norm,
        origin="lower",
        extent=regions.extent,
        aspect="auto",
        alpha=0.3,
        interpolation="none",
    )
    x, y = regions.points.T
    points = axes.scatter(x, y, 16, regions.point_values, cmap=colormap, norm=norm, ec="white", lw=0.4, rasterized=True)
    axes.set_xlabel(_sanitize_text(regions.axis_names[0], 60))
    axes.set_ylabel(_sanitize_text(regions.axis_names[1], 40))
    _use_number_ticks(axes.xaxis, axes.yaxis)
    if regions.classes is None:
        axes.figure.colorbar(points, format=NUMBER_FORMAT)


def _sanitize_text(text: str, max_width: int) -> str:
    """Truncate a user's text, and replace the characters that XML forbids."""
    return truncate_text("".join(character if character.isprintable() else " " for character in text), max_width)


def _add_top_legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, columnspacing=1.2, handletextpad=0.4)


def _use_unit_square(axes: Axes) -> None:
    axes.set(xlim=(0, 1.02), ylim=(0, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _use_number_ticks(*axis_list: Axis) -> None:
    """Use thousands separators, and few enough ticks that long numbers do not overlap."""
    for axis in axis_list:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(NUMBER_FORMAT)
