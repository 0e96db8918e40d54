"""Scoring int8 codes: every pair on the tensor cores, and chosen pairs one by one.

The score of a row's code x for a query's code q is ⌊|x|² / 2⌋ - q·x, which is at most (|q - x|² - |q|²) / 2.

Storing every score would cost more than computing it, so the scan keeps only minima. It views the rows as an array of
shape (chunk count, depth, `LANE_COUNT`). A bucket is the `depth` rows of a chunk that share a lane. The minimum over a
bucket is elementwise between tiles, so it needs no communication between threads.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from nearkin.search.arrays import round_up
from nearkin.search.backends.cuda.device import get_block_size
from nearkin.search.backends.cuda.filters import DeviceFilter

LANE_COUNT = 128
COLUMN_STEPS = (128, 64, 32)  # an int8 matrix instruction takes 32 columns
PAIRS_PER_PROGRAM = 32

# With dot products of at most 2^28 in magnitude, the scores of eligible rows and of masked rows are disjoint in int32.
MAX_CODE_PRODUCT = 2**28
MAX_ELIGIBLE_SCORE = 2**29
INELIGIBLE_SCORE = 2**30  # also the half norm of a masked or padding row

_LANE_COUNT = tl.constexpr(LANE_COUNT)
_INELIGIBLE_SCORE = tl.constexpr(INELIGIBLE_SCORE)


class ScanConfig(NamedTuple):
    """Launch parameters of `minima_kernel`."""

    query_block: int
    warp_count: int
    stage_count: int


FEW_QUERIES_CONFIG = ScanConfig(query_block=16, warp_count=4, stage_count=3)
NARROW_CODE_CONFIG = ScanConfig(query_block=64, warp_count=4, stage_count=3)
WIDE_CODE_CONFIG = ScanConfig(query_block=128, warp_count=8, stage_count=3)


def get_code_width(column_count: int) -> int:
    """Return the number of columns after padding."""
    return round_up(column_count, 32 if column_count <= 32 else 64)


def get_column_step(width: int) -> int:
    """Return how many columns a kernel loads at a time."""
    return next(step for step in COLUMN_STEPS if width % step == 0)


def get_scan_config(query_count: int, width: int) -> ScanConfig:
    """Return the launch parameters for a batch of queries."""
    if query_count <= FEW_QUERIES_CONFIG.query_block:
        return FEW_QUERIES_CONFIG
    return NARROW_CODE_CONFIG if width in COLUMN_STEPS else WIDE_CODE_CONFIG


@triton.jit(do_not_specialize=["query_count", "chunk_count", "depth"])
def minima_kernel(
    query_codes: tl.tensor,
    row_codes: tl.tensor,
    half_norms: tl.tensor,
    query_groups: tl.tensor,
    row_groups: tl.tensor,
    bucket_minima: tl.tensor,
    chunk_minima: tl.tensor,
    query_count: tl.tensor,
    chunk_count: tl.tensor,
    depth: tl.tensor,
    REQUIRES_SAME_GROUP: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    QUERY_BLOCK: tl.constexpr,
) -> None:
    """Score one chunk for one block of queries. Consecutive programs share the chunk, which stays in the L2 cache."""
    query_block_count = tl.cdiv(query_count, QUERY_BLOCK)
    chunk = (tl.program_id(0) // query_block_count).to(tl.int64)
    queries = tl.program_id(0) % query_block_count * QUERY_BLOCK + tl.arange(0, QUERY_BLOCK)
    exists = queries < query_count
    lanes = tl.arange(0, _LANE_COUNT)
    columns = tl.arange(0, STEP)
    query_pointers = query_codes + queries[:, None].to(tl.int64) * WIDTH + columns[None, :]
    row_offsets = lanes[None, :] * WIDTH + columns[:, None]
    if WIDTH == STEP:
        query_tile = tl.load(query_pointers)
    if query_groups is not None:
        query_group = tl.load(query_groups + queries, exists, 0)

    minima = tl.full((QUERY_BLOCK, _LANE_COUNT), _INELIGIBLE_SCORE, tl.int32)
    for level in tl.range(0, depth, flatten=WIDTH != STEP):
        first_row = (chunk * depth + level) * _LANE_COUNT
        row_pointers = row_codes + first_row * WIDTH + row_offsets
        if WIDTH == STEP:
            products = tl.dot(query_tile, tl.load(row_pointers), out_dtype=tl.int32)
        else:
            products = tl.zeros((QUERY_BLOCK, _LANE_COUNT), tl.int32)
            for start in range(0, WIDTH, STEP):
                row_tile = tl.load(row_pointers + start)
                products = tl.dot(tl.load(query_pointers + start), row_tile, products, out_dtype=tl.int32)
        scores = tl.load(half_norms + first_row + lanes)[None, :] - products
        if query_groups is not None:
            is_same_group = query_group[:, None] == tl.load(row_groups + first_row + lanes)[None, :]
            scores = tl.where(is_same_group == REQUIRES_SAME_GROUP, scores, _INELIGIBLE_SCORE)
        minima = tl.minimum(minima, scores)

    offsets = queries.to(tl.int64) * chunk_count + chunk
    tl.store(bucket_minima + offsets[:, None] * _LANE_COUNT + lanes[None, :], minima, exists[:, None])
    tl.store(chunk_minima + offsets, tl.min(minima, 1), exists)


@triton.jit(do_not_specialize=["pair_count"])
def bucket_scores_kernel(
    query_codes: tl.tensor,
    row_codes: tl.tensor,
    half_norms: tl.tensor,
    query_indices: tl.tensor,
    buckets: tl.tensor,
    scores: tl.tensor,
    pair_count: tl.tensor,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    STEP: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Score each row of each listed (query, bucket). The last program repeats the last pair."""
    positions = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    pairs = tl.minimum(positions, pair_count - 1)
    queries = tl.load(query_indices + pairs // DEPTH)
    bucket = tl.load(buckets + pairs // DEPTH)
    rows = (bucket // _LANE_COUNT * DEPTH + pairs % DEPTH) * _LANE_COUNT + bucket % _LANE_COUNT
    products = tl.zeros((BLOCK, STEP), tl.int32)
    for start in range(0, WIDTH, STEP):
        columns = start + tl.arange(0, STEP)[None, :]
        query_tile = tl.load(query_codes + queries[:, None] * WIDTH + columns)
        row_tile = tl.load(row_codes + rows[:, None] * WIDTH + columns)
        products += query_tile.to(tl.int32) * row_tile.to(tl.int32)
    tl.store(scores + positions, tl.load(half_norms + rows) - tl.sum(products, 1), positions < pair_count)


class CodeScan:
    """The scores of one non-empty batch of queries.

    `chunk_minima` has the shape (query count, chunk count), and `bucket_minima` has one more axis, for the lane.
    Both observe the filter's mask and groups, but not its excluded rows.
    """

    def __init__(
        self,
        query_codes: torch.Tensor,
        query_count: int,
        row_codes: torch.Tensor,
        half_norms: torch.Tensor,
        row_filter: DeviceFilter,
        depth: int,
    ) -> None:
        self.depth = depth
        self._operands = (query_codes, row_codes, half_norms)
        self._filter = row_filter
        self._width = row_codes.shape[1]
        chunk_count = len(row_codes) // (depth * LANE_COUNT)
        self.chunk_minima = half_norms.new_empty((query_count, chunk_count))
        self.bucket_minima = half_norms.new_empty((query_count, chunk_count, LANE_COUNT))
        config = get_scan_config(query_count, self._width)
        minima_kernel[(triton.cdiv(query_count, config.query_block) * chunk_count,)](
            *self._operands,
            row_filter.query_groups,
            row_filter.row_groups,
            self.bucket_minima,
            self.chunk_minima,
            query_count,
            chunk_count,
            depth,
            REQUIRES_SAME_GROUP=row_filter.requires_same_group,
            WIDTH=self._width,
            STEP=get_column_step(self._width),
            QUERY_BLOCK=config.query_block,
            num_warps=config.warp_count,
            num_stages=config.stage_count,
        )

    def get_row_indices(self, buckets: torch.Tensor, levels: torch.Tensor) -> torch.Tensor:
        """Return the row at each level of each bucket. A bucket's number is chunk × `LANE_COUNT` + lane."""
        return (buckets // LANE_COUNT * self.depth + levels) * LANE_COUNT + buckets % LANE_COUNT

    def score_buckets(self, query_indices: torch.Tensor, buckets: torch.Tensor) -> torch.Tensor:
        """Return the scores of shape (len(buckets), depth). Those of ineligible rows exceed `MAX_ELIGIBLE_SCORE`."""
        scores = self.chunk_minima.new_empty((len(buckets), self.depth))
        block_size = get_block_size(PAIRS_PER_PROGRAM)
        bucket_scores_kernel[(triton.cdiv(scores.numel(), block_size),)](
            *self._operands,
            query_indices.contiguous(),
            buckets.contiguous(),
            scores,
            scores.numel(),
            DEPTH=self.depth,
            WIDTH=self._width,
            STEP=get_column_step(self._width),
            BLOCK=block_size,
        )
        if self._filter.depends_on_query:
            row_indices = self.get_row_indices(buckets[:, None], torch.arange(self.depth, device=buckets.device))
            scores.masked_fill_(
                ~self._filter.compute_eligibility(query_indices[:, None], row_indices), INELIGIBLE_SCORE
            )
        return scores
