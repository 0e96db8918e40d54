import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import normalize
from support import oracle

from nearkin import InputError, KNeighborsClassifier, KNeighborsRegressor, RadiusNeighborsClassifier


def make_tied_data(seed, row_count=40):
    """Return X, y and queries with few distinct points, so that distances and votes often tie."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 4, (row_count, 2), np.uint8)
    y = rng.integers(0, 4, row_count)
    return X, y, rng.integers(0, 4, (15, 2), np.uint8)


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 40), st.booleans(), st.booleans())
def test_votes_equal_a_naive_count(seed, k, by_distance, nearest):
    X, y, Q = make_tied_data(seed)
    weights = "distance" if by_distance else "uniform"
    tie_break = "nearest" if nearest else "lowest"
    model = KNeighborsClassifier(k, weights=weights, tie_break=tie_break).fit(X, y)
    labels = model.predict(Q)
    probabilities = model.predict_proba(Q)
    for query, (distances, rows) in enumerate(zip(*oracle.find_neighbors(Q, X, k), strict=True)):
        totals = Counter()
        for distance, row in zip(distances, rows, strict=True):
            totals[y[row]] += 1 if not by_distance else 1 / distance if distances[0] else int(distance == 0)
        best = [label for label in totals if totals[label] == max(totals.values())]
        assert labels[query] == (best[0] if nearest else min(best))
        assert_allclose(probabilities[query], [totals[label] / totals.total() for label in model.classes_])
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], labels)


@pytest.mark.parametrize(("tie_break", "expected"), [("lowest", 0), ("nearest", 1)])
def test_a_tied_vote_follows_the_rule(tie_break, expected):
    assert KNeighborsClassifier(2, tie_break=tie_break).fit([[1], [2]], [1, 0]).predict([[0]]) == [expected]


def test_sample_weights_scale_votes():
    model = KNeighborsClassifier(3).fit([[1], [2], [3]], list("AAB"), sample_weight=[1, 1, 5])
    assert model.predict([[0]]) == ["B"]
    assert_allclose(model.predict_proba([[0]]), [[2 / 7, 5 / 7]])


@pytest.mark.parametrize(("class_weight", "probability"), [({"B": 5}, 5 / 7), ("balanced", 0.6), ([{"A": 0}], 1)])
def test_class_weights_scale_votes(class_weight, probability):
    model = KNeighborsClassifier(3, class_weight=class_weight).fit([[1], [2], [3], [9]], list("AABA"))
    assert model.predict_proba([[0]])[0, 1] == pytest.approx(probability)


def test_a_row_of_weight_0_at_distance_0_does_not_take_the_vote():
    model = KNeighborsClassifier(3, weights="distance").fit([[0], [1], [2]], list("ABC"), sample_weight=[0, 1, 1])
    assert_allclose(model.predict_proba([[0]]), [[0, 2 / 3, 1 / 3]])


@pytest.mark.parametrize("estimator_class", [KNeighborsClassifier, KNeighborsRegressor])
def test_a_vote_with_total_weight_0_is_an_error(estimator_class):
    with pytest.raises(InputError, match="zero weights"):
        estimator_class(1).fit([[0], [5]], [0, 1], sample_weight=[0, 1]).predict([[0]])


def test_distances_too_small_to_invert_get_correct_weights():
    model = KNeighborsClassifier(2, weights="distance").fit([[0], [1]], [0, 1])
    assert_allclose(model.vote([[1e-320, 3e-320]], [[0, 1]])[1], [[0.75, 0.25]], rtol=1e-3)


def test_an_infinite_weight_takes_the_whole_vote():
    model = KNeighborsClassifier(3, weights=lambda d: 1 / d**2).fit([[0], [1], [2]], list("BAA"))
    with np.errstate(divide="ignore"):
        assert model.predict_proba([[0]]).tolist() == [[0, 1]]


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 + d[:, -1:] - d])
@pytest.mark.parametrize("tie_break", ["lowest", "nearest"])
def test_with_ties_included_the_order_of_rows_does_not_matter(weights, tie_break):
    X, y, Q = make_tied_data(1)
    model = KNeighborsClassifier(4, weights=weights, tie_break=tie_break, include_ties=True)
    labels = model.fit(X, y).predict(Q)
    probabilities = model.predict_proba(Q)
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(len(X))
        assert_array_equal(model.fit(X[order], y[order]).predict(Q), labels)
        assert_allclose(model.predict_proba(Q), probabilities)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("k", [1, 3, 39])
def test_every_row_tied_at_the_kth_distance_votes(k, container):
    X, y, Q = make_tied_data(2)
    model = KNeighborsClassifier(k, include_ties=True).fit(container(X), y)
    for queries, matrix in (
        (container(Q), oracle.compute_distances(Q, X)),
        (None, oracle.compute_distances(X, X) + 9 * np.eye(len(X))),
    ):
        assert_array_equal(
            model.predict(queries),
            [oracle.get_majority_label(y[distances <= np.sort(distances)[k - 1]]) for distances in matrix],
        )


def test_leave_one_out_excludes_a_row_by_index():
    assert KNeighborsClassifier(1).fit([[1], [1], [7]], list("abc")).predict(None).tolist() == ["b", "a", "a"]


@pytest.mark.parametrize(
    "y",
    [
        ["ant", "bee"],
        [b"a", b"b"],
        [False, True],
        [-1.0, 4.0],
        np.array([2**70, 2**71], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        pd.Series(["猫", "狗"], dtype="category"),
    ],
)
def test_predictions_have_the_type_of_the_labels(y):
    assert list(KNeighborsClassifier(1, metric="manhattan").fit([[0], [5]], y).predict([[1], [4]])) == list(y)


@pytest.mark.parametrize("y", [[0.5, 1.5], [1, np.nan], ["a", None], pd.Series(["a", None]), [1, 2, 3]])
def test_unusable_labels_are_rejected(y):
    with pytest.raises(ValueError, match=r"continuous|NaN|sorted|inconsistent"):
        KNeighborsClassifier(1).fit([[0], [5]], y)


@pytest.mark.parametrize("convert", [pd.DataFrame, np.ndarray.tolist, np.asfortranarray])
def test_the_container_does_not_change_the_result(convert):
    X, y, Q = make_tied_data(3)
    expected = [oracle.get_majority_label(y[rows]) for rows in oracle.find_neighbors(Q, X, 5)[1]]
    assert_array_equal(KNeighborsClassifier().fit(convert(X), y).predict(convert(Q)), expected)


def test_columns_in_another_order_are_rejected_by_name():
    frame = pd.DataFrame({"height": [1, 2], "width": [3, 4]})
    with pytest.raises(InputError, match='Expected column "height", got "width"'):
        KNeighborsClassifier(1).fit(frame, [0, 1]).predict(frame[["width", "height"]])


def test_integers_that_a_mixed_data_frame_would_round_are_rejected():
    with pytest.raises(InputError, match="row 1, column 0"):
        KNeighborsClassifier(1).fit(pd.DataFrame({"time": [2**60, 2**60 + 1], "x": [0.5, 0.5]}), [0, 1])


def test_images_are_flattened_and_must_keep_their_shape():
    images = np.random.default_rng(0).integers(0, 256, (6, 4, 4, 3), np.uint8)
    model = KNeighborsClassifier(1).fit(images, np.arange(6))
    assert model.predict(images[2:4]).tolist() == model.predict(images[2:4].reshape(2, -1)).tolist() == [2, 3]
    with pytest.raises(InputError, match=r"\(3, 4, 4\), but the estimator was fitted with \(4, 4, 3\)"):
        model.predict(images.transpose(0, 3, 1, 2))


def test_too_few_rows_give_one_clear_error():
    with pytest.raises(ValueError, match="0 sample"):
        KNeighborsClassifier().fit(np.empty((0, 2)), [])
    with pytest.raises(InputError, match="n_neighbors = 5, n_samples_fit = 2"):
        KNeighborsClassifier().fit([[0], [1]], [0, 1]).predict([[0]])


def test_a_failed_fit_leaves_the_model_unfitted():
    model = KNeighborsClassifier(1).fit([[0], [1], [2]], [0, 1, 2])
    with pytest.raises(ValueError, match="continuous"):
        model.fit([[0, 0], [1, 1]], [0.5, 1])
    with pytest.raises(NotFittedError):
        model.predict([[2]])


def test_editing_the_callers_arrays_changes_nothing():
    X = np.array([[0.0], [1], [9]])
    y = np.array([0.0, 1, 2])
    weights = np.ones(3)
    model = KNeighborsRegressor(2).fit(X, y, sample_weight=weights)
    X[0] = 99
    y[1] = 7
    weights[1] = 50
    assert model.predict([[0]]) == [0.5]


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_options_reach_the_index_at_fit_and_afterwards(metric):
    X, y, Q = make_tied_data(6)
    with pytest.raises(InputError, match="memory"):
        KNeighborsClassifier(metric=metric, memory="plenty").fit(X, y)
    model = KNeighborsClassifier(metric=metric, memory="100MB").fit(X, y)
    expected = model.predict(Q)
    assert_array_equal(model.set_params(n_jobs=1, algorithm="brute").predict(Q), expected)
    with pytest.raises(InputError, match="n_jobs"):
        model.set_params(n_jobs=0)


def test_vote_needs_no_second_search():
    X, y, Q = make_tied_data(4)
    model = KNeighborsClassifier(weights="distance").fit(X, y)
    labels, probabilities = model.vote(*oracle.find_neighbors(Q, X, 5))
    assert_array_equal(labels, model.predict(Q))
    assert_allclose(probabilities, model.predict_proba(Q))
    assert_array_equal(model.targets_of([[3, 0], [7, 7]]), y[[[3, 0], [7, 7]]])
    with pytest.raises(InputError, match="kneighbors"):
        model.vote([[0.0]], [[len(X)]])


@pytest.mark.parametrize(
    "make_model", [lambda: KNeighborsClassifier(class_weight="balanced"), lambda: RadiusNeighborsClassifier(9)]
)
def test_adding_and_removing_rows_equals_fitting_at_once(make_model):
    X, y, Q = make_tied_data(5, 101)
    y[100] = -1
    weights = np.append(np.ones(100), 3)
    extended_model = make_model().partial_fit(X[:100], y[:100]).partial_fit(X[100:], y[100:], sample_weight=[3])
    assert_array_equal(extended_model.predict_proba(Q), make_model().fit(X, y, sample_weight=weights).predict_proba(Q))
    reduced_model = pickle.loads(pickle.dumps(extended_model)).remove(np.flatnonzero(y == 2))
    assert reduced_model.classes_.tolist() == [-1, 0, 1, 3]
    refitted_model = make_model().fit(X[y != 2], y[y != 2], sample_weight=weights[y != 2])
    assert_array_equal(reduced_model.predict_proba(Q), refitted_model.predict_proba(Q))


def test_a_longer_label_and_fractional_values_can_be_added():
    model = KNeighborsClassifier(1).fit(np.array([[0], [1]], np.uint8), ["a", "b"]).partial_fit([[0.4]], ["longer"])
    assert model.predict([[0.3], [0.1]]).tolist() == ["longer", "a"]


def test_classes_named_in_advance_get_a_column():
    model = KNeighborsClassifier(1).partial_fit([[0]], [2], classes=[1, 2, 3])
    assert model.predict_proba([[0]]).tolist() == [[0, 1, 0]]


@pytest.mark.parametrize(
    "update",
    [
        lambda model: model.partial_fit([[1, 2]], [5]),
        lambda model: model.partial_fit([[1]], [0.5]),
        lambda model: model.partial_fit([[1]], [5], sample_weight=[-1]),
        lambda model: model.remove([2]),
        lambda model: model.remove([0, 1]),
    ],
)
def test_a_rejected_change_leaves_the_model_unchanged(update):
    model = KNeighborsClassifier(2).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match=r"\w"):
        update(model)
    assert model.n_samples_fit_ == 2
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("model", [KNeighborsClassifier(include_ties=True), RadiusNeighborsClassifier(0.5)])
def test_many_ties_and_large_radii_are_processed_in_batches(model, monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.estimators.batching.NEIGHBORS_PER_BATCH", 10_000)
    X = np.arange(1000)[:, None] % 2
    y = np.arange(1000) % 6
    model.fit(X, y).predict(X[:200])
    tracemalloc.start()
    probabilities = model.predict_proba(np.tile(X, (3, 1)))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3000 * 500 * 16 / 2
    assert_allclose(
        probabilities, np.tile([np.bincount(y[first::2], minlength=6) / 500 for first in (0, 1)], (1500, 1))
    )


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_a_nan_in_a_later_batch_is_rejected_with_its_own_row(container, monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.estimators.batching.NEIGHBORS_PER_BATCH", 1)
    Q = np.ones((400, 2))
    Q[333, 1] = np.nan
    with pytest.raises(InputError, match="row 333, column 1"):
        KNeighborsClassifier(1).fit(container([[0, 1], [1, 0]]), [0, 1]).predict(container(Q))


def test_many_byte_queries_need_no_float_copy():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 256, (20, 64), np.uint8)
    Q = rng.integers(0, 256, (300_000, 64), np.uint8)
    y = np.arange(20) % 3
    model = KNeighborsClassifier(15).fit(X, y)
    model.predict(Q[:70_000])
    tracemalloc.start()
    labels = model.predict(Q)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3 * Q.nbytes
    assert_array_equal(
        labels[::9973], [oracle.get_majority_label(y[rows]) for rows in oracle.find_neighbors(Q[::9973], X, 15)[1]]
    )


@pytest.mark.parametrize("model", [KNeighborsClassifier(include_ties=True), RadiusNeighborsClassifier(0.5)])
def test_leave_one_out_with_many_ties_is_processed_in_batches(model, monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.estimators.batching.NEIGHBORS_PER_BATCH", 10_000)
    X = np.arange(2000)[:, None] % 2
    y = np.arange(2000) % 6
    model.fit(X, y).predict(None)
    tracemalloc.start()
    probabilities = model.predict_proba(None)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2000 * 1000 * 16 / 2
    class_counts = np.array([np.bincount(y[value::2], minlength=6) for value in (0, 1)])
    assert_allclose(probabilities, (class_counts[X[:, 0]] - np.eye(6)[y]) / 999)


def test_softmax_weights_reproduce_the_dinov2_protocol():
    """The protocol: a softmax over the k largest cosine similarities, divided by 0.07, weights one-hot labels."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 16))
    y = rng.integers(0, 7, 300)
    Q = rng.normal(size=(40, 16))
    similarities = normalize(Q) @ normalize(X).T
    indices = np.argsort(-similarities, axis=1)[:, :20]
    weights = softmax(np.take_along_axis(similarities, indices, axis=1) / 0.07, axis=1)
    expected = (np.eye(7)[y[indices]] * weights[..., None]).sum(axis=1)
    model = KNeighborsClassifier(20, metric="cosine", weights="softmax").fit(X, y)
    assert_allclose(model.predict_proba(Q), expected, atol=1e-12)
    assert_array_equal(model.predict(Q), expected.argmax(axis=1))


@pytest.mark.parametrize(
    ("distances", "temperature", "expected"),
    [
        ([1e9, 1e9 + 1], 1.0, softmax([0, -1])),
        ([-1e9, -1e9 + 1], 1.0, softmax([0, -1])),
        ([1e-300, 2e-300], 1e-300, softmax([0, -1])),
        ([1e299, 1e300], 1e-300, [1, 0]),
        ([1, np.inf], 1.0, [1, 0]),
        ([np.inf, np.inf], 1.0, [0.5, 0.5]),
    ],
)
def test_softmax_weights_are_stable_at_any_scale(distances, temperature, expected):
    model = KNeighborsClassifier(2, weights="softmax", temperature=temperature).fit([[0], [1]], [0, 1])
    assert_allclose(model.vote([distances], [[0, 1]])[1], [expected])


def test_a_row_of_weight_0_does_not_make_softmax_weights_underflow():
    model = KNeighborsRegressor(2, weights="softmax").fit([[0], [1000]], [3, 7], sample_weight=[0, 1])
    assert model.predict([[0]]) == [7]


def test_inverse_distance_weights_reject_negative_distances():
    with pytest.raises(InputError, match="negative"):
        KNeighborsClassifier(2, weights="distance").fit([[0], [1]], [0, 1]).vote([[-2, 1]], [[0, 1]])
