"""The scan strategies that the planner chooses from, and their cost estimates."""

import math

import numpy as np

from nearkin.search.backends.scan.code_widths import get_default_code_widths
from nearkin.search.backends.scan.encoder import (
    INTEGER_OPERATIONS,
    MAX_EXACT_SCORE_COLUMNS,
    Encoder,
    SampleSize,
    is_losslessly_encoded,
    sample_points,
)
from nearkin.search.backends.scan.ivf import choose_cluster_count
from nearkin.search.backends.scan.quantizer import compute_pair_distances
from nearkin.search.backends.scan.searcher import ScanSearcher
from nearkin.search.backends.scan.state import COUNTER_COUNT
from nearkin.search.config import IndexConfig
from nearkin.search.cost_model import COSTS, estimate_insertion_count
from nearkin.search.distance.metric import VectorMetric
from nearkin.search.protocols import CostEstimate, RerankBudget, SearchParams, SearchStrategy
from nearkin.search.results import TopKResult
from nearkin.simd.instruction_sets import MAX_FLOAT_POWER, OperationName
from nearkin.simd.microkernel import Microkernel, get_fastest_microkernel

FLOAT_OPERATIONS: dict[OperationName | None, OperationName] = {
    "dot": "float_squares",
    "sum": "float_sum",
    "max": "float_max",
}
FLAT_SCAN_NAMES = {1: "byte scan", 2: "int16 scan", 4: "float scan"}  # by the size of a code value
ENCODING_COSTS = {1: COSTS.int8_encoding, 2: COSTS.int16_encoding, 4: COSTS.float32_encoding}
BYTES_PER_ROW_OVERHEAD = 16  # its squared norm and index
PRESELECTION_GAIN = 8  # preselection in the first cache block is as good as having seen this many times more rows
MIN_SCANNED_FRACTION = 1 / 50  # of the rows, in an inverted file at its best
MIN_CONCENTRATED_COLUMNS = 200  # in wider rows, distances can concentrate within the quantization error
CONCENTRATION_SAMPLE = SampleSize(1, 48, 48)
NEIGHBOR_Z_SCORE = 2.3  # a typical candidate is this many standard deviations below the mean distance


class FlatScanStrategy:
    """A microkernel scores the full-width code of every row."""

    supersedes: tuple[str, ...] = ()
    min_setup_time = COSTS.scan_setup + COSTS.flat_scan_call
    _uses_ivf = False

    def __init__(self, rows: np.ndarray, metric: VectorMetric, n_jobs: int | None, microkernel: Microkernel) -> None:
        self._rows = rows
        self._metric = metric
        self._n_jobs = n_jobs
        self._microkernel = microkernel
        self._code_width = rows.shape[1]
        self._code_itemsize = np.dtype(microkernel.accumulate_op.row_dtype).itemsize
        self._is_lossless = is_losslessly_encoded(rows, metric) and microkernel.operation in INTEGER_OPERATIONS.values()
        # How many times more candidates there are than with exact scores. `fit` refines it.
        self._candidate_inflation = 1.0
        if self._code_itemsize == 1 and not self._is_lossless:
            self._candidate_inflation += min(self._code_width / MIN_CONCENTRATED_COLUMNS, 1)
        self.encoder: Encoder | None = None

    @property
    def name(self) -> str:
        return FLAT_SCAN_NAMES[self._code_itemsize]

    def fit(self, k: int) -> bool:
        if self.encoder is not None:
            return False
        self.encoder = Encoder.fit_full_width(self._rows, self._metric, self._microkernel)
        if self._is_lossless or self._metric.p != 2 or self._code_width < MIN_CONCENTRATED_COLUMNS:
            return False
        self._candidate_inflation = max(self._candidate_inflation, self._estimate_inflation(self.encoder))
        return True

    def _estimate_inflation(self, encoder: Encoder) -> float:
        """Model distances as normal. Each standard deviation of code error multiplies their lower tail by e^z."""
        points = sample_points(self._rows, CONCENTRATION_SAMPLE, encoder.sphere_map).astype(np.float64, copy=False)
        pair_error = 2 * float(np.median(encoder.quantizers[0].encode(points).errors))
        with np.errstate(over="ignore", invalid="ignore"):
            distance_std = float(compute_pair_distances(points, encoder.scales[0]).std())
        if not distance_std > 0:
            return 1.0
        return math.exp(min(NEIGHBOR_Z_SCORE * pair_error / distance_std, math.log(len(self._rows))))

    def build_searcher(self, rows: np.ndarray) -> ScanSearcher:
        assert self.encoder is not None, "call fit first"
        return ScanSearcher(self.name, rows, self._metric, self.encoder, self._uses_ivf, self._n_jobs)

    def _estimate_encoding_cost(self) -> float:
        """Return the cost of encoding and packing one row."""
        if self._is_lossless:
            return COSTS.lossless_encoding.evaluate(self._code_width)
        return ENCODING_COSTS[self._code_itemsize].evaluate(self._code_width)

    def _estimate_fit_cost(self) -> float:
        return 0.0 if self._is_lossless or self.encoder is not None else COSTS.quantizer_fit.evaluate(self._code_width)

    def _estimate_rerank_cost(self) -> float:
        """Return the cost of one candidate."""
        if self._is_lossless:
            return COSTS.candidate_collection
        distance_cost = COSTS.estimate_distance_cost(self._metric, self._rows)
        return COSTS.candidate_collection + distance_cost + COSTS.estimate_fetch_cost(self._rows)

    def _estimate_pair_cost(self) -> float:
        return COSTS.estimate_microkernel_cost(self._microkernel, self._code_width)

    def _estimate_streaming_cost(self) -> float:
        bytes_per_row = self._code_width * self._code_itemsize + BYTES_PER_ROW_OVERHEAD
        return COSTS.estimate_streaming_cost(len(self._rows) * bytes_per_row)

    def estimate_cost(self, k: int) -> CostEstimate:
        row_count = len(self._rows)
        encoding_cost = self._estimate_encoding_cost()
        rerank_cost = self._estimate_rerank_cost()
        insertion_count = estimate_insertion_count(row_count // PRESELECTION_GAIN, k)
        candidate_count = min(row_count, self._candidate_inflation * insertion_count)
        per_query = COSTS.flat_query + encoding_cost + row_count * self._estimate_pair_cost()
        per_query += candidate_count * rerank_cost + COSTS.estimate_selection_cost(row_count, k)
        return CostEstimate(
            per_call=COSTS.flat_scan_call,
            streaming=self._estimate_streaming_cost(),
            min_per_query=per_query,
            max_per_query=per_query,
            serial_build=COSTS.scan_setup + self._estimate_fit_cost(),
            parallel_build=row_count * encoding_cost,
            per_rerank=rerank_cost,
        )

    def measure_work(self, searcher: ScanSearcher, queries: np.ndarray, k: int) -> np.ndarray:
        counters = np.zeros(COUNTER_COUNT, np.int64)
        # Beyond this many candidates per query the strategy has lost anyway, so profiling stops counting.
        budget = RerankBudget(max(len(self._rows) // 8, 2**12 + 20 * k), np.zeros(1, np.int64))
        params = SearchParams.from_k(k, len(queries))._replace(rerank_budget=budget)
        searcher.search(queries, params, TopKResult.allocate(len(queries), k), counters)
        assert self.encoder is not None
        refinement_cost = COSTS.refinement.evaluate(2 * len(self.encoder.quantizers[-1].center))
        return counters * [COSTS.block_visit, self._estimate_pair_cost(), refinement_cost, self._estimate_rerank_cost()]


class IvfScanStrategy(FlatScanStrategy):
    """A scan of full-width codes in an inverted file."""

    min_setup_time = COSTS.scan_setup + COSTS.ivf_setup + COSTS.ivf_scan_call
    _uses_ivf = True
    _per_call = COSTS.ivf_scan_call

    @property
    def name(self) -> str:
        return "cell scan"

    def estimate_cost(self, k: int) -> CostEstimate:
        row_count = len(self._rows)
        cluster_count = choose_cluster_count(row_count)
        pair_cost = self._estimate_pair_cost()
        encoding_cost = self._estimate_encoding_cost()
        rerank_cost = self._estimate_rerank_cost()
        assignment_cost = cluster_count * (pair_cost + COSTS.centroid_comparison)
        # A query is compared with the centroids twice: to group it with others, and to plan its probes.
        query_overhead = COSTS.ivf_query.evaluate(self._code_width) + encoding_cost + 2 * assignment_cost
        query_overhead += cluster_count * COSTS.cluster_probe + COSTS.estimate_selection_cost(min(9 * k, row_count), k)
        min_work = (MIN_SCANNED_FRACTION * row_count + 2 * k) * pair_cost + 2 * k * rerank_cost
        build_per_row = encoding_cost + assignment_cost + COSTS.ivf_assignment.evaluate(self._code_width)
        setup = COSTS.scan_setup + COSTS.ivf_setup
        fit_cost = self._estimate_fit_cost()
        return CostEstimate(
            per_call=self._per_call,
            streaming=self._estimate_streaming_cost() / 3,
            min_per_query=query_overhead + min_work,
            max_per_query=math.inf,
            serial_build=setup + fit_cost,
            parallel_build=row_count * build_per_row,
            per_rerank=rerank_cost,
            query_overhead=query_overhead,
            # Profiling builds two searchers. If it succeeds, the encoder is needed anyway, so only part of it counts.
            profiling_setup=2 * setup + COSTS.ivf_profiling_per_column * self._code_width + 0.4 * fit_cost,
        )


class ProjectedScanStrategy(IvfScanStrategy):
    """A scan of short, projected codes in an inverted file."""

    supersedes = ("cell scan",)  # it has the same clusters, with shorter codes
    _per_call = COSTS.projected_scan_call

    def __init__(self, rows: np.ndarray, metric: VectorMetric, n_jobs: int | None, microkernel: Microkernel) -> None:
        super().__init__(rows, metric, n_jobs, microkernel)
        self._is_lossless = False
        self._code_widths = get_default_code_widths(metric.p, rows.shape[1], rows[0].nbytes)
        self._code_width = self._code_widths[0]

    @property
    def name(self) -> str:
        return "pruned scan"

    def fit(self, k: int) -> bool:
        if self.encoder is not None:
            return False
        self.encoder = Encoder.fit_projection(self._rows, self._metric, self._microkernel, k, self._n_jobs)
        widths = (len(quantizer.center) for quantizer in self.encoder.quantizers)
        self._code_widths = tuple(width for width in widths if width < self._rows.shape[1]) or self._code_widths
        self._code_width = self._code_widths[0]
        return True

    def _estimate_encoding_cost(self) -> float:
        column_count = self._rows.shape[1]
        has_byte_input = is_losslessly_encoded(self._rows, self._metric)
        microkernel = get_fastest_microkernel("dot" if has_byte_input else "wide_dot")
        multiplication = self._code_widths[-1] * COSTS.estimate_microkernel_cost(microkernel, column_count)
        preparation = column_count * (COSTS.projected_byte if has_byte_input else COSTS.projected_float)
        return multiplication + preparation + sum(self._code_widths) * COSTS.projected_coordinate

    def _estimate_fit_cost(self) -> float:
        if self.encoder is not None:
            return 0.0
        column_count = self._rows.shape[1]
        axis_count = self._code_widths[-1]
        products = COSTS.axes_fit.evaluate(column_count) + COSTS.axes_fit_per_entry * column_count * axis_count
        return products + COSTS.eigendecomposition * axis_count**3


def create_strategies(rows: np.ndarray, metric: VectorMetric, config: IndexConfig) -> list[SearchStrategy]:
    """Return this backend's strategies for the planner, from the coarsest codes to the most precise."""
    column_count = rows.shape[1]
    # For a large p, the Chebyshev distance is a tight lower bound.
    operation = "max" if metric.p > MAX_FLOAT_POWER else INTEGER_OPERATIONS.get(metric.p)
    scans: list[tuple[type[FlatScanStrategy], OperationName]] = []
    flat_operations: list[OperationName] = []
    if operation is not None:
        flat_operations = [operation]
        if operation == "dot" and "narrow_dot" in get_fastest_microkernel("dot").instruction_set.accumulate_ops:
            flat_operations.insert(0, "narrow_dot")
        if config.algorithm != "brute" and get_default_code_widths(metric.p, column_count, rows[0].nbytes):
            scans.append((ProjectedScanStrategy, flat_operations[0]))
        if config.algorithm != "brute" and column_count < MAX_EXACT_SCORE_COLUMNS:
            scans.append((IvfScanStrategy, operation))
        if operation == "dot" and column_count >= MIN_CONCENTRATED_COLUMNS and not is_losslessly_encoded(rows, metric):
            flat_operations.append("int16_dot")
    flat_operations.append(FLOAT_OPERATIONS.get(operation, "float_powers"))
    scans += [(FlatScanStrategy, name) for name in flat_operations]
    return [strategy(rows, metric, config.n_jobs, get_fastest_microkernel(name)) for strategy, name in scans]
