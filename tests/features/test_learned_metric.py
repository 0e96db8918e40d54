import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

import nearkin
from nearkin import InputError
from nearkin.base.serializable import CorruptModelError
from nearkin.features.learned import LearnedMetric, estimator
from nearkin.features.learned.folds import create_folds
from nearkin.features.learned.forest import LEAF_COUNT, SPLIT_COUNT
from nearkin.features.learned.histogram_tree import TreeParams, allocate_tree_workspace, bin_rows, grow_tree
from nearkin.features.learned.losses import PROBABILITY_FLOOR, compute_gradient
from nearkin.features.learned.targets import Targets


def make_table(row_count, seed):
    """Return 20 columns, of which only the first three determine the label."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 20))
    X[:, 2] = rng.random(row_count) < 0.3
    return X, ((X[:, 0] * X[:, 1] > 0) | (X[:, 2] == 1)).astype(int)


def make_embeddings(row_count, seed):
    """Return unit vectors whose classes differ in 4 of 80 dimensions."""
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=row_count)
    X = rng.normal(size=(row_count, 80))
    X[:, :4] = 0.3 * X[:, :4] + 1.5 * np.eye(4)[y]
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32), y


def make_documents(row_count, seed):
    """Return CSR rows with 2 of their class's 10 keywords among 30 random terms."""
    rng = np.random.default_rng(seed)
    y = rng.integers(5, size=row_count)
    terms = np.hstack([10 * y[:, None] + rng.integers(10, size=(row_count, 2)), rng.integers(50, 250, (row_count, 30))])
    values = np.full(terms.size, 32**-0.5, np.float32)
    return sparse.csr_array((values, terms.ravel(), np.arange(row_count + 1) * 32), (row_count, 300)), y


GENERATORS = {"table": make_table, "embedding": make_embeddings, "sparse": make_documents}
INFORMATIVE_COLUMN_COUNTS = {"table": 3, "embedding": 4, "sparse": 50}


@pytest.fixture(scope="module", params=GENERATORS)
def input_type(request):
    return request.param


@pytest.fixture(scope="module")
def fitted_metric(input_type):
    return LearnedMetric().fit(*GENERATORS[input_type](600, seed=0))


def score_with_scikit_learn(metric, train, test, estimator_class=KNeighborsClassifier):
    def compute_weights(distances):
        return softmax(-distances / metric.temperature_, axis=1)

    model = estimator_class(metric.n_neighbors_, weights=compute_weights).fit(metric.transform(train[0]), train[1])
    return model.score(metric.transform(test[0]), test[1])


def test_learned_metric_beats_plain_knn_and_validation_predicts_it(fitted_metric, input_type):
    train = GENERATORS[input_type](600, seed=0)
    test = GENERATORS[input_type](1000, seed=1)
    accuracy = score_with_scikit_learn(fitted_metric, train, test)
    plain_accuracy = KNeighborsClassifier(15).fit(*train).score(*test)
    assert fitted_metric.embedding_.input_type == input_type
    assert accuracy > max(0.9, plain_accuracy + 0.05)
    assert fitted_metric.is_better_
    assert fitted_metric.validation_score_ == pytest.approx(accuracy, abs=0.06)
    assert fitted_metric.baseline_score_ < fitted_metric.validation_score_


def test_informative_columns_have_the_highest_importances(fitted_metric, input_type):
    count = INFORMATIVE_COLUMN_COUNTS[input_type]
    importances = fitted_metric.feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert np.mean(np.argsort(-importances)[:count] < count) > 0.9


def test_transform_is_invariant_to_the_batch(fitted_metric, input_type):
    X, _ = GENERATORS[input_type](700, seed=2)
    expected = fitted_metric.transform(X)
    assert expected.dtype == np.float32
    for start, stop in [(0, 1), (3, 4), (5, 12), (509, 700), (0, 0)]:
        np.testing.assert_array_equal(fitted_metric.transform(X[start:stop]), expected[start:stop])


def test_transform_accepts_dense_and_sparse_forms_of_a_row(fitted_metric, input_type):
    X, _ = GENERATORS[input_type](20, seed=2)
    converted = X.toarray() if sparse.issparse(X) else sparse.csr_matrix(X)
    np.testing.assert_array_equal(fitted_metric.transform(converted), fitted_metric.transform(X))


def test_extreme_queries_give_finite_rows(fitted_metric):
    queries = np.array([0, 1e308, -1e308])[:, None] * np.ones(fitted_metric.n_features_in_)
    assert np.isfinite(fitted_metric.transform(queries)).all()


def test_fit_depends_on_the_seed_and_not_on_the_thread_count(input_type):
    X, y = GENERATORS[input_type](150, seed=0)
    metric = LearnedMetric(max_steps=12, n_components=5)
    expected = clone(metric).set_params(n_jobs=1).fit_transform(X, y)
    assert expected.shape == (150, 5)
    np.testing.assert_array_equal(clone(metric).set_params(n_jobs=3).fit_transform(X, y), expected)
    assert not np.array_equal(clone(metric).set_params(random_state=1).fit_transform(X, y), expected)


def test_state_round_trip_is_exact(fitted_metric, input_type):
    X, _ = GENERATORS[input_type](50, seed=3)
    restored = LearnedMetric()
    restored.restore_state(fitted_metric.export_state())
    np.testing.assert_array_equal(restored.transform(X), fitted_metric.transform(X))
    for name in ("n_neighbors_", "temperature_", "validation_score_", "baseline_score_", "is_better_"):
        assert getattr(restored, name) == getattr(fitted_metric, name)


def test_a_saved_pipeline_predicts_as_before_and_checks_column_order(tmp_path):
    X, y = make_table(100, seed=0)
    frame = pd.DataFrame(X).add_prefix("column_")
    model = make_pipeline(nearkin.features.LearnedMetric(max_steps=5), nearkin.KNeighborsClassifier(weights="softmax"))
    nearkin.save(model.fit(frame, y), tmp_path / "model.nearkin")
    loaded = nearkin.load(tmp_path / "model.nearkin")
    np.testing.assert_array_equal(loaded.predict_proba(frame), model.predict_proba(frame))
    with pytest.raises(InputError, match="same order"):
        model.predict(frame.iloc[:, ::-1])


def test_a_corrupt_state_raises(fitted_metric):
    state = fitted_metric.export_state()
    for key, value in state.items():
        invalid_values = ["text"]
        if isinstance(value, np.ndarray) and value.size:
            invalid_values += [None, value[:-1], np.full_like(value, 10**6 if value.dtype.kind == "i" else np.nan)]
        for invalid_value in invalid_values:
            with pytest.raises(CorruptModelError):
                LearnedMetric().restore_state(state | {key: invalid_value})


def test_regression_beats_plain_knn():
    train = make_friedman1(800, 20, noise=0.5, random_state=0)
    test = make_friedman1(500, 20, noise=0.5, random_state=1)
    metric = LearnedMetric().fit(*train)
    r2 = score_with_scikit_learn(metric, train, test, KNeighborsRegressor)
    assert r2 > max(0.88, KNeighborsRegressor(9).fit(*train).score(*test) + 0.2)
    assert metric.validation_score_ == pytest.approx(r2, abs=0.05)


def test_multiclass_accuracy_matches_gradient_boosting():
    X, y = load_digits(return_X_y=True)
    train = X[:900:2], y[:900:2]
    test = X[1:900:2], y[1:900:2]
    with threadpool_limits(1):
        expected = HistGradientBoostingClassifier(max_iter=30).fit(*train).score(*test)
    assert score_with_scikit_learn(LearnedMetric().fit(*train), train, test) >= expected


@pytest.mark.parametrize("passes_groups", [False, True])
def test_validation_does_not_leak_through_duplicates_or_groups(passes_groups):
    rng = np.random.default_rng(0)
    groups = np.arange(120).repeat(4)
    X = rng.normal(size=(120, 6))[groups] + (rng.normal(0, 1e-3, (480, 6)) if passes_groups else 0)
    y = rng.integers(2, size=120)[groups]
    metric = LearnedMetric(max_steps=30).fit(X, y, groups=groups.astype(str) if passes_groups else None)
    assert max(metric.validation_score_, metric.baseline_score_) < 0.7


def test_holdouts_are_disjoint_stratified_and_keep_groups_whole():
    groups = np.arange(200) // 2
    targets = Targets((groups < 20).astype(np.int32), groups, class_count=2)
    folds = create_folds(targets, 5, 0.2, np.random.default_rng(0))
    assert sorted(np.concatenate([fold.holdout_rows for fold in folds])) == list(range(200))
    for training_rows, holdout_rows in folds:
        assert not set(groups[training_rows]) & set(groups[holdout_rows])
        assert targets.values[holdout_rows].sum() == 8


@pytest.mark.parametrize("cosine_scale", [None, 3.0])
@pytest.mark.parametrize("class_count", [0, 3])
def test_gradient_equals_finite_differences_of_the_nca_loss(class_count, cosine_scale):
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(12, 3))
    y = np.arange(12) % 3 if class_count else rng.normal(size=12)
    groups = np.arange(12) // 2

    def compute_loss(points):
        if cosine_scale:
            directions = points / np.linalg.norm(points, axis=1, keepdims=True)
            logits = cosine_scale * directions @ directions.T
        else:
            logits = -np.linalg.norm(points[:, None] - points, axis=2)
        weights = softmax(np.where(groups[:, None] == groups, -np.inf, logits), axis=1)
        if class_count:
            return -np.log((weights * (y[:, None] == y)).sum(axis=1) + PROBABILITY_FLOOR).mean()
        return np.square(weights @ y - y).mean()

    steps = 1e-6 * np.eye(outputs.size).reshape(-1, *outputs.shape)
    expected = [(compute_loss(outputs + step) - compute_loss(outputs - step)) / 2e-6 for step in steps]
    actual = compute_gradient(outputs, Targets(y, groups, class_count), cosine_scale)
    assert actual.ravel() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("score_count", [1, 3])
def test_a_boosting_tree_takes_the_best_root_split(score_count):
    rng = np.random.default_rng(score_count)
    X = np.where(rng.random((300, 4)) < 0.5, 0.0, rng.integers(-3, 4, (300, 4)))
    gradients = rng.normal(size=(300, score_count)).astype(np.float32)
    params = TreeParams(min_leaf_rows=8, l2_penalty=1.0)

    def score_split(split):
        is_left = X[:, split[0]] <= split[1]
        return sum(np.square(gradients[side].sum(axis=0)).sum() / (side.sum() + 1) for side in (is_left, ~is_left))

    binned = bin_rows(X)
    row_stats = np.hstack([gradients, np.ones((300, 2), np.float32)])
    columns = np.empty(SPLIT_COUNT, np.int32)
    thresholds = np.empty(SPLIT_COUNT)
    leaf_scores = np.empty((LEAF_COUNT, score_count), np.float32)
    arguments = (np.ones_like(gradients), np.ones((SPLIT_COUNT, 4), bool), params)
    workspace = allocate_tree_workspace(binned, score_count)
    grow_tree(binned, np.arange(300), row_stats, *arguments, workspace, columns, thresholds, leaf_scores)
    splits = [(column, threshold) for column in range(4) for threshold in np.arange(-2.5, 3)]
    assert (columns[0], thresholds[0]) == max(splits, key=score_split)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0, 2.0]], [0]),
        ([[0], [1], [2]], ["a", "b", "a"]),
        (np.zeros((40, 3)), np.arange(40) % 2),
        (np.arange(40.0)[:, None], np.zeros(40, int)),
        (np.arange(40.0)[:, None], np.arange(40).astype(str)),
        (np.arange(40.0)[:, None] * 1e200, np.arange(40) * 1.5e300),
        (np.arange(40.0)[:, None] * 1e-300, np.arange(40) > 20),
        (np.arange(40 * 64).reshape(40, 8, 8).astype(np.uint8), np.arange(40) % 2),
        (sparse.csr_array((40, 5)), np.arange(40) % 2),
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_training_data_gives_finite_rows(X, y):
    metric = LearnedMetric(max_steps=5).fit(X, y)
    assert np.isfinite(metric.transform(X)).all()
    assert metric.feature_importances_.sum() == pytest.approx(1)
    assert metric.n_neighbors_ <= len(y)


def test_too_few_rows_give_no_validation_score():
    metric = LearnedMetric().fit(*make_table(20, seed=0))
    assert np.isnan(metric.validation_score_)
    assert not metric.is_better_


def test_large_input_is_subsampled(monkeypatch):
    monkeypatch.setattr(estimator, "MAX_TRAINING_ROWS", 100)
    X, _ = make_table(400, seed=0)
    y = np.sort(X[:, 0]) > 0
    metric = LearnedMetric(max_steps=10).fit(X[np.argsort(X[:, 0])], y, groups=np.arange(400))
    assert metric.feature_importances_.argmax() == 0


def test_invalid_input_raises_with_the_cause():
    X, y = make_table(40, seed=0)
    with pytest.raises(NotFittedError):
        LearnedMetric().transform(X)
    for arguments, message in [
        ((X, None), "label"),
        ((X, y[:-1]), "label"),
        ((np.where(X > 2, np.nan, X), y), "NaN"),
        ((X, np.where(y, np.nan, 0.5)), "missing"),
        ((X, y, y[:5]), "groups"),
    ]:
        with pytest.raises(InputError, match=message):
            LearnedMetric().fit(*arguments)
    with pytest.raises(InputError, match="task"):
        LearnedMetric(task="ranking").fit(X, y)
    with pytest.raises(InputError, match="fitted on 20"):
        LearnedMetric(max_steps=1).fit(X, y).transform(X[:, :5])
