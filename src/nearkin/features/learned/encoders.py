"""The conversion of input rows to the network's float32 features. Every operation is element-wise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from nearkin.base.serializable import State, get_stored_array, make_corrupt_state_error
from nearkin.base.validation import Matrix

MAX_BINS_PER_COLUMN = 12
MAX_TOTAL_BINS = 600  # wide tables get fewer bins per column
MAX_STANDARD_SCORE = 4.0
WINSORIZED_FRACTION = 0.005  # of each tail, so that an outlier does not inflate a column's standard deviation
MAX_CENTERED_VALUE = 1e6  # relative to a typical row's norm; keeps the network's float32 sums finite


@dataclass(frozen=True)
class PiecewiseLinearEncoder:
    """Feature i is `gains[i] * clip((row[columns[i]] - starts[i]) / widths[i], 0, 1) - means[i]`.

    A binary column has one such ramp. Any other has a wide ramp, which is its clipped standard score, and one ramp per
    quantile bin, so that a linear layer can apply any piecewise-linear function to it.
    """

    columns: np.ndarray
    starts: np.ndarray
    widths: np.ndarray
    gains: np.ndarray
    means: np.ndarray

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        distinct_values = [np.unique(column).astype(np.float64) for column in rows.T]
        numeric_count = sum(len(values) > 2 for values in distinct_values)
        bin_count = min(MAX_BINS_PER_COLUMN, MAX_TOTAL_BINS // max(numeric_count, 1))
        ramps = [
            (index, *ramp)
            for index, values in enumerate(distinct_values)
            for ramp in _list_ramps(rows[:, index].astype(np.float64), values, bin_count)
        ]
        columns, starts, widths, gains = np.array(ramps).T.copy()
        uncentered = cls(columns.astype(np.int64), starts, widths, gains, np.zeros(len(ramps)))
        return cls(uncentered.columns, starts, widths, gains, uncentered.encode(rows).mean(axis=0, dtype=np.float64))

    @classmethod
    def from_state(cls, state: State, column_count: int) -> Self:
        columns = get_stored_array(state, "ramp_columns", "i", (None,))
        starts, widths, gains, means = get_stored_array(state, "ramps", "f", (4, len(columns)))
        if not ((columns >= 0) & (columns < column_count) & (widths > 0)).all():
            raise make_corrupt_state_error("ramps")
        return cls(columns, starts, widths, gains, means)

    @property
    def feature_count(self) -> int:
        return len(self.columns)

    def export_state(self) -> State:
        return {"ramp_columns": self.columns, "ramps": np.stack([self.starts, self.widths, self.gains, self.means])}

    def encode(self, rows: np.ndarray) -> np.ndarray:
        features = rows.take(self.columns, axis=1).astype(np.float64, copy=False)
        with np.errstate(over="ignore"):
            features -= self.starts
            features /= self.widths
        np.clip(features, 0, 1, out=features)
        features *= self.gains
        features -= self.means
        return features.astype(np.float32, order="C")


@dataclass(frozen=True)
class CenteringEncoder:
    """Centers dense vectors, and scales all columns by one factor, which preserves their geometry."""

    means: np.ndarray
    scale: float

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> Self:
        means = rows.mean(axis=0, dtype=np.float64)
        return cls(means, float(np.median(np.linalg.norm(rows - means, axis=1))) or 1.0)

    @classmethod
    def from_state(cls, state: State, column_count: int) -> Self:
        scale = state.get("scale")
        if not (isinstance(scale, float) and 0 < scale < np.inf):
            raise make_corrupt_state_error("scale")
        return cls(get_stored_array(state, "means", "f", (column_count,)), scale)

    @property
    def feature_count(self) -> int:
        return len(self.means)

    def export_state(self) -> State:
        return {"means": self.means, "scale": self.scale}

    def encode(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            features = (rows - self.means) / self.scale
        return features.clip(-MAX_CENTERED_VALUE, MAX_CENTERED_VALUE, out=features).astype(np.float32, order="C")


@dataclass(frozen=True)
class SparseEncoder:
    """Keeps CSR rows sparse. Columns with values above 1, unlike TF-IDF's, are scaled down to that maximum."""

    scales: np.ndarray

    @classmethod
    def from_rows(cls, rows: sparse.csr_array) -> Self:
        return cls(np.maximum(abs(rows).max(axis=0).toarray().ravel(), 1).astype(np.float64))

    @classmethod
    def from_state(cls, state: State, column_count: int) -> Self:
        scales = get_stored_array(state, "scales", "f", (column_count,))
        if not (scales >= 1).all():
            raise make_corrupt_state_error("scales")
        return cls(scales)

    @property
    def feature_count(self) -> int:
        return len(self.scales)

    def export_state(self) -> State:
        return {"scales": self.scales}

    def encode(self, rows: Matrix) -> sparse.csr_array:
        rows = sparse.csr_array(rows)
        values = (rows.data / self.scales[rows.indices]).clip(-MAX_CENTERED_VALUE, MAX_CENTERED_VALUE)
        return sparse.csr_array((values.astype(np.float32), rows.indices, rows.indptr), rows.shape)


type Encoder = PiecewiseLinearEncoder | CenteringEncoder | SparseEncoder

# The keys are stored in model files.
ENCODERS: dict[str, type[Encoder]] = {
    "table": PiecewiseLinearEncoder,
    "embedding": CenteringEncoder,
    "sparse": SparseEncoder,
}


def _list_ramps(column: np.ndarray, distinct_values: np.ndarray, bin_count: int) -> list[tuple[float, float, float]]:
    """Return the (start, width, gain) of each of a column's features."""
    if len(distinct_values) == 1:
        return [(0.0, 1.0, 0.0)]
    if len(distinct_values) == 2:
        return [(distinct_values[0], distinct_values[1] - distinct_values[0], 1.0)]
    winsorized = column.clip(*np.quantile(column, [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION]))
    if winsorized.min() == winsorized.max():
        winsorized = column
    extent = np.ptp(winsorized)
    std = extent * np.std((winsorized - winsorized.min()) / extent)  # squares of raw values might overflow
    ramps = [(winsorized.mean() - MAX_STANDARD_SCORE * std, 2 * MAX_STANDARD_SCORE * std, 2 * MAX_STANDARD_SCORE)]
    if bin_count > 1:
        edges = compute_bin_edges(column, distinct_values, bin_count)
        gain = np.sqrt(2 / len(edges))
        ramps += [(start, width, gain) for start, width in zip(edges[:-1], np.diff(edges), strict=True)]
    return ramps


def compute_bin_edges(column: np.ndarray, distinct_values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return at most `bin_count + 1` of the column's values, ascending, including both extremes.

    They mix quantiles of the rows with quantiles of the distinct values, so that a mostly constant column also gets
    several bins.
    """
    if len(distinct_values) <= bin_count + 1:
        return distinct_values
    row_quantiles = np.unique(_select_evenly(np.sort(column), bin_count + 1))
    value_quantiles = _select_evenly(distinct_values, bin_count + 3 - len(row_quantiles))
    return np.union1d(row_quantiles, value_quantiles)


def _select_evenly(values: np.ndarray, count: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, count).round().astype(np.intp)]
