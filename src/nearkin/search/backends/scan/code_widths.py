"""Choosing how many coordinates the projected codes have, from the spectrum of a sample.

The cost of a scan grows with the coarse width, and the number of candidates falls steeply with the variance that the
coarse code explains. Images reach the best balance at 64 coordinates; sentence embeddings need two or three times that.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.search.arrays import round_up
from nearkin.search.backends.scan.axes import (
    ProjectionMatrix,
    find_principal_axes,
    group_correlated_columns,
    quantize_axes,
)
from nearkin.simd.reductions import INT16_BLOCK_SIZE

MAX_PROJECTED_COLUMNS = 2**16  # twice a dot product must fit in int32
MANHATTAN_WIDTH = 128
MIN_COARSE_WIDTH = 64
# A fine code must be well shorter than the row that it spares reading: (width, min columns, min bytes of a row).
FINE_WIDTH_RULES = ((192, 385, 2049), (128, 256, 640))

COARSE_WIDTH_STEP = 16
MAX_COARSE_WIDTH = 384
MAX_COARSE_FRACTION = 0.585  # of the columns; a wider code saves too little over a full-width scan
# The fraction of the variance that a coarse code should leave unexplained at k = 10. It shrinks as a power of k.
TARGET_RESIDUAL = 0.19
REFERENCE_K = 10
RESIDUAL_K_EXPONENT = 0.22
RESIDUAL_TOLERANCE = 1.3  # the default widths are kept up to this multiple of the target
MIN_RESIDUAL = 1e-6
INT16_BYTES = 2
EXTRA_AXIS_COUNT = 32  # subspace iteration finds its last axes poorly
MAX_FINE_FRACTION = 0.7  # of the columns; in place of a wider fine code, the input code is kept


class CodeWidths(NamedTuple):
    """The widths of the projected codes, and whether the int16 input code serves as the fine code."""

    projected: tuple[int, ...]
    keeps_input_code: bool = False


def get_default_code_widths(p: float, column_count: int, row_bytes: int) -> tuple[int, ...]:
    """Return the widths of the coarse code and, if rows are long enough to repay it, the fine code.

    These suit a spectrum that decays quickly, as that of images does. The result is empty if no projection helps.
    """
    if p == 1 and 2 * MANHATTAN_WIDTH <= column_count <= MAX_PROJECTED_COLUMNS:
        return (MANHATTAN_WIDTH,)
    if p != 2 or not 1.5 * MIN_COARSE_WIDTH < column_count <= MAX_PROJECTED_COLUMNS:
        return ()
    for fine_width, min_column_count, min_row_bytes in FINE_WIDTH_RULES:
        if column_count >= min_column_count and row_bytes >= min_row_bytes:
            return MIN_COARSE_WIDTH, fine_width
    return (MIN_COARSE_WIDTH,)


def fit_projection_matrix(
    centered_sample: np.ndarray, p: float, row_bytes: int, k: int, n_jobs: int | None
) -> tuple[CodeWidths, ProjectionMatrix]:
    """Return the widths of the codes, and the matrix."""
    column_count = centered_sample.shape[1]
    widths = CodeWidths(get_default_code_widths(p, column_count, row_bytes))
    if p != 2:
        return widths, group_correlated_columns(centered_sample, widths.projected[0])
    principal = find_principal_axes(centered_sample, widths.projected[-1], n_jobs)
    # One axis prunes little however dominant it is, so fractions are of the variance that remains after it.
    residuals = (1 - principal.explained_variance) / max(1 - principal.explained_variance[0], MIN_RESIDUAL)
    target = TARGET_RESIDUAL * min(REFERENCE_K / k, 1) ** RESIDUAL_K_EXPONENT
    if len(widths.projected) > 1 and residuals[MIN_COARSE_WIDTH - 1] > RESIDUAL_TOLERANCE * TARGET_RESIDUAL:
        max_width = min(int(MAX_COARSE_FRACTION * column_count), MAX_COARSE_WIDTH)
        if _extrapolate_width(residuals, RESIDUAL_TOLERANCE * TARGET_RESIDUAL) <= max_width:
            widths = _choose_code_widths(min(_extrapolate_width(residuals, target), max_width), column_count, row_bytes)
            axis_count = widths.projected[-1] + (EXTRA_AXIS_COUNT if len(widths.projected) == 1 else 0)
            if axis_count > len(residuals):
                principal = find_principal_axes(centered_sample, axis_count, n_jobs)
    return widths, quantize_axes(principal, widths.projected, n_jobs)


def _extrapolate_width(residuals: np.ndarray, target: float) -> float:
    """Return the axis count at which the unexplained variance falls to `target`, assuming exponential decay."""
    if residuals[-1] <= target:
        return int(np.argmax(residuals <= target)) + 1
    start = len(residuals) // 4
    stop = 3 * len(residuals) // 4
    decay_rate = math.log(residuals[start] / residuals[stop]) / (stop - start)
    return stop + math.log(residuals[stop] / target) / decay_rate if decay_rate > 0 else math.inf


def _choose_code_widths(min_coarse_width: float, column_count: int, row_bytes: int) -> CodeWidths:
    coarse_width = round_up(int(min_coarse_width), COARSE_WIDTH_STEP)
    fine_width = round_up(2 * coarse_width, INT16_BLOCK_SIZE)
    if fine_width <= MAX_FINE_FRACTION * column_count and INT16_BYTES * fine_width <= row_bytes // 2:
        return CodeWidths((coarse_width, fine_width))
    return CodeWidths((coarse_width,), keeps_input_code=row_bytes > INT16_BYTES * column_count)
