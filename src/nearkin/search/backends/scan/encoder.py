"""Turning rows and queries into the codes that a scan compares."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from nearkin.runtime.threads import parallel_for
from nearkin.search.arrays import BYTE_DTYPES, get_rows_per_block, round_up, sample_rows
from nearkin.search.backends.scan.projection import Projection
from nearkin.search.backends.scan.quantizer import QuantizedVectors, ScalarQuantizer
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.distance.normalize import SphereMap, get_normalization_error
from nearkin.simd.instruction_sets import OperationName
from nearkin.simd.microkernel import QUERIES_PER_TILE, Microkernel

MAX_EXACT_SCORE_COLUMNS = 2**16  # squared distances between byte codes fit in uint32
INTEGER_OPERATIONS: dict[float, OperationName] = {2: "dot", 1: "sum", math.inf: "max"}
"""For each p, the microkernel whose score is the exact distance between byte codes, or its square."""

TYPICAL_FLOAT32_CODE = 16
MAX_FLOAT32_CODE = 2**14
MAX_ROWS_PER_BLOCK = 2**15
MAX_PROJECTED_ROWS_PER_BLOCK = 768
MIN_WIDE_COLUMNS = 256


class SampleSize(NamedTuple):
    """A fraction of the rows, within limits."""

    fraction: float
    minimum: int
    maximum: int


FLOAT32_SAMPLE = SampleSize(1, 256, 256)
NARROW_ROW_SAMPLE = SampleSize(1 / 32, 128, 1024)
WIDE_ROW_SAMPLE = SampleSize(1 / 32, 32, 128)
PROJECTION_SAMPLE = SampleSize(1 / 40, 1024, 4096)


def is_losslessly_encoded(rows: np.ndarray, metric: VectorMetric) -> bool:
    """Return whether `rows` are their own byte codes."""
    return rows.dtype in BYTE_DTYPES and not metric.is_angular


def has_exact_scores(rows: np.ndarray, metric: VectorMetric) -> bool:
    """Return whether a microkernel gives the true distance to queries of the same dtype, so that none is reranked."""
    is_supported = metric.p in INTEGER_OPERATIONS and rows.shape[1] <= MAX_EXACT_SCORE_COLUMNS
    return is_supported and is_losslessly_encoded(rows, metric)


def sample_points(rows: np.ndarray, size: SampleSize, sphere_map: SphereMap | None) -> np.ndarray:
    """Return a sample of the points that are quantized."""
    sample = sample_rows(rows, min(max(int(size.fraction * len(rows)), size.minimum), size.maximum))
    return sample if sphere_map is None else sphere_map.map_sample(sample)


class Encoder(NamedTuple):
    """Produces a coarse code for `microkernel` and, optionally, a fine code. Each list has one entry per code."""

    microkernel: Microkernel
    sphere_map: SphereMap | None
    quantizers: list[ScalarQuantizer]
    scales: list[float]  # the largest factor by which a code multiplies a distance
    encode_points: Callable[[np.ndarray, list[QuantizedVectors]], object]

    @classmethod
    def fit_full_width(cls, rows: np.ndarray, metric: VectorMetric, microkernel: Microkernel) -> Self:
        """Fit an encoder that quantizes every column."""
        sphere_map = metric.fit_sphere_map(rows)
        if microkernel.accumulate_op.row_dtype is np.float32:
            sample = sample_points(rows, FLOAT32_SAMPLE, sphere_map)
            quantizer = ScalarQuantizer.fit_typical(
                sample, metric.p, np.float32, TYPICAL_FLOAT32_CODE, MAX_FLOAT32_CODE
            )
        elif is_losslessly_encoded(rows, metric) and microkernel.operation in INTEGER_OPERATIONS.values():
            quantizer = ScalarQuantizer.from_byte_dtype(rows.dtype, rows.shape[1], metric.p)
        else:
            size = NARROW_ROW_SAMPLE if rows.shape[1] < MIN_WIDE_COLUMNS else WIDE_ROW_SAMPLE
            quantizer = ScalarQuantizer.fit_range(
                sample_points(rows, size, sphere_map), metric.p, microkernel.operation
            )

        def encode_points(points: np.ndarray, outputs: list[QuantizedVectors]) -> None:
            quantizer.encode(points, outputs[0])

        return cls(microkernel, sphere_map, [quantizer], [quantizer.scale], encode_points)

    @classmethod
    def fit_projection(
        cls, rows: np.ndarray, metric: VectorMetric, microkernel: Microkernel, k: int, n_jobs: int | None
    ) -> Self:
        """Fit an encoder that projects onto a few axes."""
        sphere_map = metric.fit_sphere_map(rows)
        sample = sample_points(rows, PROJECTION_SAMPLE, sphere_map)
        projection = Projection(sample, metric.p, rows[0].nbytes, k, microkernel.operation, n_jobs)
        return cls(microkernel, sphere_map, projection.quantizers, projection.scales, projection.encode)

    def encode(self, vectors: np.ndarray, n_jobs: int | None, are_queries: bool = False) -> list[QuantizedVectors]:
        """Return each code of the rows or queries."""
        if self.quantizers[0].is_lossless_for(vectors):
            return [self.quantizers[0].encode(vectors)]
        outputs = [quantizer.allocate(len(vectors)) for quantizer in self.quantizers]

        def encode_block(start: int, stop: int) -> None:
            points = vectors[start:stop]
            if self.sphere_map is not None:
                points = self.sphere_map.map_queries(points) if are_queries else self.sphere_map.map_rows(points)
            self.encode_points(points, [output.select_rows(slice(start, stop)) for output in outputs])

        max_block_size = MAX_PROJECTED_ROWS_PER_BLOCK if len(outputs) > 1 else MAX_ROWS_PER_BLOCK
        block_size = round_up(min(2 * get_rows_per_block(vectors), max_block_size), QUERIES_PER_TILE)
        parallel_for(encode_block, len(vectors), block_size, n_jobs, "Indexing")
        if self.sphere_map is not None:
            for output, scale in zip(outputs, self.scales, strict=True):
                np.add(output.errors, scale * get_normalization_error(vectors.shape[1]), out=output.errors)
        return outputs

    def compute_distance_scales(self, queries: np.ndarray) -> np.ndarray:
        """Return the factor for each query's distances that `compute_code_radius` requires."""
        return np.ones(len(queries)) if self.sphere_map is None else self.sphere_map.compute_distance_scales(queries)
