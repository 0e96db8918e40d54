"""Searches on a GPU, or in Triton's interpreter. `test_device.py` runs this file in a child process.

Integer data is compared with the oracle, which is exact there. Other data is compared bit for bit with the CPU.
"""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from support import oracle
from support.data_generators import DATA_GENERATORS, make_low_rank_rows

import nearkin
from nearkin.runtime.errors import InputError
from nearkin.search import Index
from nearkin.search.backends.cuda import device, encoder, searcher, segment, verification
from nearkin.search.distance.metric import EUCLIDEAN
from nearkin.search.indexes import storage

DEVICE = device.resolve_device("cuda")
METRICS = ("euclidean", "cosine", "inner_product")
ROW_COUNT = 1100  # two full chunks and a padded one

# The interpreter computes both branches of a selection with NumPy, which warns about the unused one.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
requires_full_package = pytest.mark.skipif(sys.version_info < (3, 15), reason="only Index runs on older versions")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def exhaustive_query_counts(monkeypatch):
    """The number of queries in each call of the fallback."""
    counts = []
    search_exhaustively = segment.DeviceSegment._search_exhaustively

    def record_call(self, queries, k):
        counts.append(len(queries.vectors))
        return search_exhaustively(self, queries, k)

    monkeypatch.setattr(segment.DeviceSegment, "_search_exhaustively", record_call)
    return counts


def convert_to_tensor(array, dtype=None):
    return torch.tensor(array, device=DEVICE).to(dtype)


def assert_identical(actual, expected):
    distances, indices = (array.cpu().numpy() if isinstance(array, torch.Tensor) else array for array in actual)
    np.testing.assert_array_equal(indices, expected[1])
    np.testing.assert_array_equal(distances.view(np.int64), (expected[0] + 0.0).view(np.int64))


def assert_matches_cpu(X, Q, k, metric):
    expected = Index(X, metric, algorithm="brute").search(Q, k)
    assert_identical(Index(X, metric, device="cuda").search(Q, k), expected)


def make_integer_rows(rng, row_count, column_count=20):
    return rng.integers(-50, 50, (row_count, column_count)).astype(np.float32) * 3


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", DATA_GENERATORS)
def test_hard_data_matches_the_cpu(rng, kind, metric):
    data = DATA_GENERATORS[kind](rng, 606, 19)
    X, Q = data[:600], data[597:]  # three queries are also rows
    if metric == "inner_product" and kind in ("huge", "tiny", "mixed magnitudes"):
        with pytest.raises(InputError, match="inner products overflow or underflow"):
            Index(convert_to_tensor(X), metric, device="cuda")
    else:
        assert_matches_cpu(X, Q, 4, metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("column_count", [1, 16, 128, 150])
def test_pruned_search_matches_the_oracle(rng, exhaustive_query_counts, column_count, metric):
    X, Q = np.split(make_integer_rows(rng, ROW_COUNT + 18, column_count), [ROW_COUNT])
    assert_identical(Index(X, metric, device="cuda").search(Q, 5), oracle.find_neighbors(Q, X, 5, metric))
    assert column_count == 1 or not exhaustive_query_counts


@pytest.mark.parametrize(
    ("dtype", "metric"),
    [
        (torch.uint8, "euclidean"),
        (torch.int8, "cosine"),
        (torch.bool, "inner_product"),
        (torch.float16, "euclidean"),
        (torch.bfloat16, "cosine"),
        (torch.float32, "inner_product"),
        (torch.float64, "euclidean"),
        (torch.int64, "euclidean"),
    ],
)
def test_tensors_stay_on_the_device(rng, monkeypatch, dtype, metric):
    data = convert_to_tensor(abs(rng.normal(0, 20, (2105, 36))).round(2 if dtype.is_floating_point else 0), dtype)
    X, Q = data[:2100].T.contiguous().T, data[2100:].view(-1, 6, 6)
    expected = Index(X.cpu(), metric, algorithm="brute").search(Q.cpu(), 3)
    copy_to_host = torch.Tensor.cpu

    def copy_sample_only(tensor):
        assert len(tensor) < len(X) / 2
        return copy_to_host(tensor)

    monkeypatch.setattr(verification, "MAX_SAMPLE_VALUES", 1000)
    monkeypatch.setattr(torch.Tensor, "cpu", copy_sample_only)
    index = Index(X, metric, device="cuda")
    X.zero_()
    result = index.search(Q, 3)
    assert result.distances.device == result.indices.device == DEVICE
    assert index.method == "cuda"
    assert_identical(result, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_subnormal_values_are_not_flushed(rng, dtype):
    data = convert_to_tensor(rng.normal(0, torch.finfo(dtype).smallest_normal / 4, (50, 17)), dtype)
    assert_identical(Index(data, device="cuda").search(data[:5], 3), Index(data.cpu()).search(data[:5].cpu(), 3))


@pytest.mark.parametrize("metric", METRICS)
def test_zero_parallel_and_opposite_rows_match_the_cpu(rng, metric):
    directions = rng.normal(size=(6, 18))
    X = directions[rng.integers(6, size=600)] * rng.choice([0, -1, 1, 3.7, 1e-60, 1e60], (600, 1))
    X[300:] += rng.normal(0, 1e-7, (300, 18))
    Q = np.vstack([directions[:3], np.zeros(18)])
    for k in 3, 600:
        assert_matches_cpu(X, Q, k, metric)


def test_byte_rows_accept_queries_outside_the_byte_range(rng):
    assert_matches_cpu(rng.integers(0, 256, (600, 20)), rng.normal(128, 150, (5, 20)), 3, "euclidean")


def test_scores_of_long_rows_do_not_overflow(rng, monkeypatch):
    monkeypatch.setattr(encoder, "MAX_CODE_PRODUCT", 64 * 40**2)
    X = rng.integers(0, 2, (600, 64)).astype(np.uint8) * 255
    codes = segment.DeviceSegment(convert_to_tensor(X), EUCLIDEAN)._encoder.row_codes
    assert codes.abs().max() == 40
    assert_identical(Index(X, device="cuda").search(X[:5], 3), oracle.find_neighbors(X[:5], X, 3))


@pytest.mark.parametrize("k", [1, 40, 300, ROW_COUNT])
def test_any_k_matches_the_oracle(rng, k):
    X = make_integer_rows(rng, ROW_COUNT, 3)
    assert_identical(Index(X, device="cuda").search(X[:4], k), oracle.find_neighbors(X[:4], X, k))


def test_only_unprunable_queries_fall_back(rng, exhaustive_query_counts):
    X = make_integer_rows(rng, ROW_COUNT)
    X[::3] = X[0]
    Q = X[[0, 1, 2]]
    assert_identical(Index(X, device="cuda").search(Q, 1), oracle.find_neighbors(Q, X, 1))
    assert exhaustive_query_counts == [1]


def test_deep_buckets_and_a_small_workspace_give_the_same_result(rng, monkeypatch):
    monkeypatch.setattr(segment, "choose_depth", lambda *_arguments, **_options: 16)
    monkeypatch.setattr(segment, "get_workspace_bytes", lambda _device: 2**15)
    X = make_integer_rows(rng, 4500, 4)
    assert_identical(Index(X, device="cuda").search(X[:5], 8), oracle.find_neighbors(X[:5], X, 8))


@pytest.mark.parametrize("convert", [np.asarray, convert_to_tensor])
@pytest.mark.parametrize("group_filter", ["in_group", "exclude_group"])
def test_filters_match_the_oracle(rng, convert, group_filter):
    X = make_integer_rows(rng, ROW_COUNT)
    groups = rng.integers(0, 4, ROW_COUNT)
    groups[:2] = 4  # fewer than k rows
    mask = rng.random(ROW_COUNT) < 0.7
    query_groups = np.append(groups[:17], 5)
    own_rows = np.arange(18)
    eligibility = mask & ((groups == query_groups[:, None]) == (group_filter == "in_group"))
    eligibility[own_rows, own_rows] = False
    index = Index(convert(X), groups=groups, device="cuda")
    result = index.search(convert(X[:18]), 4, mask=mask, exclude_row=own_rows, pad=True, **{group_filter: query_groups})
    assert_identical(result, oracle.select_eligible_top_k(oracle.compute_distances(X[:18], X), eligibility, 4))
    with pytest.raises(InputError, match="query 0 has only 2 eligible rows"):
        index.search(convert(X[:1]), 3, in_group=4)


@pytest.mark.parametrize("convert", [np.asarray, convert_to_tensor])
def test_leave_one_out_matches_the_oracle(rng, convert):
    X = make_integer_rows(rng, 520, 3)
    result = Index(convert(X), device="cuda").search(None, 2)
    assert isinstance(result.indices, type(convert(X)))
    assert_identical(result, oracle.select_eligible_top_k(oracle.compute_distances(X, X), ~np.eye(520, dtype=bool), 2))


@pytest.mark.parametrize(("metric", "radius"), [("euclidean", 400), ("cosine", 0.4), ("inner_product", -1e5)])
def test_radius_search_matches_the_oracle(rng, monkeypatch, metric, radius):
    monkeypatch.setattr("nearkin.search.selection.radius.PILOT_K", 8)
    X = make_integer_rows(rng, ROW_COUNT)
    result = Index(convert_to_tensor(X), metric, device="cuda").search_radius(convert_to_tensor(X[:4]), radius)
    for query, distances in enumerate(oracle.compute_distances(X[:4], X, metric)):
        expected_indices = np.argsort(distances, kind="stable")[: np.count_nonzero(distances <= radius)]
        np.testing.assert_array_equal(result.indices[query], expected_indices)


@pytest.mark.parametrize("convert", [np.asarray, convert_to_tensor])
def test_rows_that_exceed_device_memory_are_streamed(rng, monkeypatch, tmp_path, convert):
    monkeypatch.setattr(storage, "MAX_SEGMENT_ROWS", 600)
    monkeypatch.setattr(searcher, "get_free_bytes", lambda _device: 0)
    X = make_integer_rows(rng, ROW_COUNT)
    np.save(tmp_path / "rows.npy", X)
    index = Index(np.load(tmp_path / "rows.npy", mmap_mode="r"), device="cuda")
    assert_identical(index.search(convert(X[-4:]), 6), oracle.find_neighbors(X[-4:], X, 6))
    segments = list(index._snapshot.partitions[0].storage.iterate_segments(X))
    assert [part.searcher._resident_segment for part in segments] == [None, None]


def test_added_and_removed_tensors_keep_their_ids(rng, monkeypatch):
    monkeypatch.setattr(storage, "MAX_SEGMENT_ROWS", 600)
    X = make_integer_rows(rng, 1400)
    ids = 7 * np.arange(1400)
    index = Index(device="cuda")
    for part in np.split(np.arange(1300), [600, 1200]):
        index.add(convert_to_tensor(X[part]), ids=ids[part])
    assert index._snapshot.holds_only_tensors()
    index.add(X[1300:], ids=ids[1300:])
    index.remove(slice(0, None, 3))
    index.prepare()
    X, ids = (np.delete(array, slice(0, None, 3), axis=0) for array in (X, ids))
    np.testing.assert_array_equal(index.data, X)
    distances, indices = oracle.find_neighbors(X[::200], X, 5)
    for queries in X[::200], convert_to_tensor(X[::200]), csr_array(X[::200]):
        assert_identical(index.search(queries, 5), (distances, ids[indices]))


def test_empty_inputs_and_a_single_vector_have_the_usual_shapes():
    X = convert_to_tensor(np.eye(3))
    assert Index(X, device="cuda").search(X[:0], 2).indices.shape == (0, 2)
    assert Index(X, device="cuda").search(X[1], 4, pad=True).indices.tolist() == [[1, 0, 2, -1]]
    assert Index(device="cuda").search(X, 1, pad=True).distances.tolist() == [[np.inf]] * 3


def test_threads_share_an_index(rng):
    X = make_low_rank_rows(rng, 600, 8)
    index = Index(X, device="cuda")
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(lambda row: index.search(X[row], 1).indices[0, 0], range(3)))
    assert results == [0, 1, 2]


@pytest.mark.parametrize("fault", ["last bit", "missed rows"])
def test_the_first_search_detects_a_faulty_kernel(rng, monkeypatch, fault):
    compute_distances = segment.compute_distances

    def compute_faulty_distances(metric, queries, rows, query_indices, row_indices):
        distances = compute_distances(metric, queries, rows, query_indices, row_indices)
        return distances.nextafter(distances + 1) if fault == "last bit" else distances + 1000 * (row_indices % 2)

    monkeypatch.setattr(segment, "compute_distances", compute_faulty_distances)
    monkeypatch.setattr(verification, "_verified_kinds", set())
    X = make_integer_rows(rng, 100)
    index = Index(X, device="cuda")
    for _ in range(2):
        with pytest.raises(RuntimeError, match="gave other results than the CPU"):
            index.search(X[:4], 3)


def test_the_device_is_not_stored():
    index = Index(convert_to_tensor(np.eye(3), torch.bfloat16), device="cuda")
    for restored in pickle.loads(pickle.dumps(index)), Index.from_state(index.export_state()):
        assert restored.search([0, 1, 0]).indices == 1
        assert restored.method != "cuda"
    for restored in copy.copy(index), copy.deepcopy(index), Index.from_state(index.export_state(), device="cuda"):
        assert restored.search([0, 1, 0]).indices == 1
        assert restored.method == "cuda"


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (np.eye(3), {"metric": "manhattan"}, "supports only the unweighted metrics"),
        (None, {"metric": "hamming"}, "supports only the unweighted metrics"),
        (np.eye(3), {"metric": "minkowski", "metric_params": {"w": [1, 2, 3]}}, "supports only the unweighted"),
        (csr_array(np.eye(3)), {}, "requires dense rows"),
        (convert_to_tensor([[0, 1], [2, np.nan]], torch.float16), {}, "row 1, column 1: NaN has no distance"),
        (convert_to_tensor([[-np.inf]], torch.float32), {}, "row 0, column 0: -infinity has no distance"),
        (convert_to_tensor([[2**53 + 1]]), {}, "exceeds 2\\^53"),
        (convert_to_tensor([[1j]]), {}, "must contain real numbers"),
        (convert_to_tensor([1.0, 2.0]), {}, "must have rows and columns"),
    ],
)
def test_unsupported_input_is_rejected(rows, options, message):
    with pytest.raises(InputError, match=message):
        Index(rows, **options, device="cuda")


def test_invalid_query_tensors_are_rejected():
    index = Index(np.eye(3), device="cuda")
    with pytest.raises(InputError, match="Q has 2 columns, but the index has 3"):
        index.search(convert_to_tensor(np.eye(2)))
    with pytest.raises(InputError, match="Q, row 0, column 2: NaN"):
        index.search(convert_to_tensor([0, 0, np.nan]))


@requires_full_package
def test_estimators_search_on_the_device(rng):
    X = make_integer_rows(rng, 600)
    y = rng.integers(3, size=600)
    model = nearkin.KNeighborsClassifier(1, metric="cosine", device="cuda").fit(convert_to_tensor(X[5:]), y[5:])
    _, expected_indices = oracle.find_neighbors(X[:5], X[5:], 1, "cosine")
    np.testing.assert_array_equal(model.predict(convert_to_tensor(X[:5])), y[5:][expected_indices[:, 0]])
    assert model.index_.method == "cuda"


@requires_full_package
def test_dask_workers_search_on_the_device(rng, exhaustive_query_counts):
    distributed = pytest.importorskip("dask.distributed", reason="needs the dask extra")
    from nearkin.dask import DaskIndex

    X = make_integer_rows(rng, 100)
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        assert_identical(
            DaskIndex(X, client=client, device="cuda").search(X[:5], 3), oracle.find_neighbors(X[:5], X, 3)
        )
    assert exhaustive_query_counts


@pytest.mark.skipif(device.IS_INTERPRETED, reason="too slow without a GPU")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("shape", [(400_000, 3), (300_000, 100), (100_000, 784), (1000, 20_000)])
def test_large_searches_match_the_cpu(rng, shape, metric):
    X = rng.standard_normal(shape, np.float32)
    Q = np.vstack([X[:100], X[:200] + rng.standard_normal((200, shape[1]), np.float32)])
    assert_matches_cpu(X, Q, 20, metric)
