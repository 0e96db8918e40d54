"""Storing rows in tiles, column by column, and building a hierarchy of bounding boxes over the tiles.

For the boolean metrics, a box's lower corner holds the bits that all of its rows have, and its upper corner those that
any row has.
"""

from typing import NamedTuple, Self

import numpy as np

from nearkin.runtime.jit import kernel
from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import allocate_aligned, divide_rounding_up
from nearkin.search.distance.additive import AdditiveMetric, Formula, compute_terms
from nearkin.search.selection.sorting import select_nth

TILE_SIZE = 64  # rows in a tile of level 0, and boxes in a tile of any higher level
VALUES_PER_TASK = 2**17
MIN_ROWS_PER_SPLIT_TASK = 2**15
SPLIT_SAMPLE_SIZE = 16


class BoxTree(NamedTuple):
    """Level 0 holds the rows. Each higher level holds one box per tile of the level below."""

    row_indices: np.ndarray  # the row at each position
    points: np.ndarray  # [tile][column][lane]
    lower_corners: np.ndarray  # likewise, for one level of boxes after another
    upper_corners: np.ndarray
    min_row_indices: np.ndarray  # in each box, as [tile][lane]
    level_sizes: np.ndarray  # the number of rows or boxes
    level_offsets: np.ndarray  # the first tile of each level of boxes

    @classmethod
    def from_points(cls, points: np.ndarray, order: np.ndarray, n_jobs: int | None) -> Self:
        """Return a tree with no boxes, which is searched by a scan."""
        return cls(
            row_indices=order,
            points=_arrange_in_tiles(points, order, np.dtype(np.float64), n_jobs),
            lower_corners=np.empty((0, 0, 0)),
            upper_corners=np.empty((0, 0, 0)),
            min_row_indices=np.empty((0, 0), np.int64),
            level_sizes=np.array([len(order)]),
            level_offsets=np.zeros(1, np.int64),
        )

    def add_boxes(self, is_boolean: bool) -> Self:
        """Return the same tiles with the hierarchy. There must be more than one tile."""
        reducers = (np.bitwise_and, np.bitwise_or) if is_boolean else (np.minimum, np.maximum)
        points = self.points.view(np.int64) if is_boolean else self.points
        lower, upper = (np.concatenate(_reduce_levels(points, reducer)).view(np.float64) for reducer in reducers)
        tiled_indices = _arrange_in_tiles(
            np.arange(len(self.row_indices))[:, None], self.row_indices, np.dtype(np.int64)
        )
        min_index_levels = _reduce_levels(tiled_indices, np.minimum)
        tile_counts = [len(level) for level in min_index_levels[:-1]]
        return self._replace(
            lower_corners=lower,
            upper_corners=upper,
            min_row_indices=np.concatenate(min_index_levels).reshape(-1, TILE_SIZE),
            level_sizes=np.array([len(self.row_indices), len(points), *tile_counts]),
            level_offsets=np.cumsum([0, 0, *tile_counts]),
        )


def _arrange_in_tiles(points: np.ndarray, order: np.ndarray, dtype: np.dtype, n_jobs: int | None = 1) -> np.ndarray:
    """The last tile is padded with copies of the last point, which change no box."""
    tiles = allocate_aligned((divide_rounding_up(len(order), TILE_SIZE), points.shape[1], TILE_SIZE), dtype)

    def fill_tiles(start: int, stop: int) -> None:
        row_indices = order.take(np.arange(start * TILE_SIZE, stop * TILE_SIZE), mode="clip")
        tiles[start:stop] = points.take(row_indices, axis=0).reshape(stop - start, TILE_SIZE, -1).swapaxes(1, 2)

    parallel_for(fill_tiles, len(tiles), 1 + VALUES_PER_TASK // tiles[0].size, n_jobs)
    return tiles


def _reduce_levels(tiles: np.ndarray, reducer: np.ufunc) -> list[np.ndarray]:
    """Reduce each tile to one point and tile those points, repeatedly, until one tile holds all."""
    levels = []
    while len(tiles) > 1:
        tiles = _arrange_in_tiles(reducer.reduce(tiles, axis=2), np.arange(len(tiles)), tiles.dtype)
        levels.append(tiles)
    return levels


@kernel
def _split_ranges(formula: Formula, points: np.ndarray, order: np.ndarray, keys: np.ndarray, range_size: int) -> None:
    """Split each range of `range_size` positions in half, by the column that adds most to its distances."""
    for start in range(0, len(order) - range_size // 2, range_size):
        stop = min(start + range_size, len(order))
        stride = (stop - start) // SPLIT_SAMPLE_SIZE
        best_column = 0
        best_total = 0.0
        for column in range(points.shape[1]):
            total = 0.0
            for position in range(start, stop - stride, stride):
                first, second = points[order[position], column], points[order[position + stride], column]
                total += (
                    formula.weights[column] * compute_terms(formula.formula_type, first, second, formula.p, False)[0]
                )
            if total > best_total:
                best_column = column
                best_total = total
        for position in range(start, stop):
            value = points[order[position], best_column]
            keys[position] = np.inf if np.isnan(value) else value
        select_nth(keys, order, start, stop, start + range_size // 2)


def compute_spatial_order(metric: AdditiveMetric, points: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Return an order in which each tile, and each tile of tiles, is a cell of a kd-tree."""
    if metric.is_boolean:  # sorting by the leading bits has the same effect
        return points[:, 0].view(">u8").argsort(kind="stable")
    order = np.arange(len(points))
    keys = np.empty(len(points))
    range_size = 1 << (len(points) - 1).bit_length()

    def split_block(start: int, stop: int) -> None:
        _split_ranges(metric.formula, points, order[start:stop], keys[start:stop], range_size)

    while range_size > TILE_SIZE:
        parallel_for(split_block, len(points), max(range_size, MIN_ROWS_PER_SPLIT_TASK), n_jobs)
        range_size //= 2
    return order
