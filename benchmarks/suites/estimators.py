"""The estimators: choosing k, single predictions, a graph of all digits, sparse rows and the label audit."""

import os
from functools import partial
from importlib import import_module

import numpy as np
lazy from scipy.sparse import csr_matrix
lazy from sklearn.model_selection import GridSearchCV, StratifiedKFold
lazy from sklearn.neighbors import KNeighborsClassifier
lazy from sparse_dot_topn import sp_matmul_topn

from benchmarks import contenders
from benchmarks.contenders import DEFAULT_K
from benchmarks.datasets import generate_tfidf, load_labeled_pixels
from benchmarks.definitions import Benchmark, TimedCall
from benchmarks.synthetic import RowsAndQueries
lazy import nearkin
lazy from nearkin.neighbors.audit import audit

K_VALUES = [1, 3, 5, 8, 10, 12, 15, 20, 50, 100]
FOLD_COUNT = 5
SINGLE_QUERY_COUNT = 100
SPARSE_LOADERS = {
    "20,000 documents, 4,000 queries": partial(generate_tfidf, 20_000, 4_000, 150),
    "the same without stop words": partial(generate_tfidf, 20_000, 4_000, 150, stop_word_count=100),
    "200,000 titles, 1,000 queries": partial(generate_tfidf, 200_000, 1_000, 12, stop_word_count=30),
}


def load_training_digits(row_count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    X, y, _ = load_labeled_pixels("mnist")
    return X[:row_count], y[:row_count]


def load_single_queries() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    X, y, Q = load_labeled_pixels("mnist")
    return X, y, Q[:SINGLE_QUERY_COUNT]


def load_all_digits() -> RowsAndQueries:
    X, _, Q = load_labeled_pixels("mnist")
    points = np.vstack([X, Q])
    return points, points


def prepare_cross_validation(X: np.ndarray, y: np.ndarray) -> TimedCall:
    return partial(nearkin.KNeighborsClassifierCV(K_VALUES, cv=FOLD_COUNT).fit, X, y)


def prepare_grid_search(X: np.ndarray, y: np.ndarray, n_jobs: int | None = None) -> TimedCall:
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": K_VALUES}, cv=FOLD_COUNT, n_jobs=n_jobs)
    return partial(search.fit, X.astype(np.float32), y)


def check_first_fold(model: nearkin.KNeighborsClassifierCV, X: np.ndarray, y: np.ndarray) -> None:
    train, test = next(StratifiedKFold(FOLD_COUNT).split(X, y))
    expected = KNeighborsClassifier(5).fit(X[train].astype(float), y[train]).score(X[test], y[test])
    assert model.cv_results_["split0_test_score"][K_VALUES.index(5)] == expected


def prepare_single_predictions(X: np.ndarray, y: np.ndarray, Q: np.ndarray, package: str) -> TimedCall:
    if package != "nearkin":
        X, Q = contenders.convert_to_float32(X, Q)
    model = import_module(f"{package}.neighbors").KNeighborsClassifier(DEFAULT_K).fit(X, y)
    return contenders.search_one_by_one(model.predict, Q)


def prepare_faiss_predictions(X: np.ndarray, y: np.ndarray, Q: np.ndarray) -> TimedCall:
    search_all = contenders.prepare_faiss_single(X, Q)
    return lambda: [np.bincount(y[indices[0]]).argmax() for _, indices in search_all()]


def check_predictions(predictions: list[np.ndarray], X: np.ndarray, y: np.ndarray, Q: np.ndarray) -> None:
    neighbor_indices = np.argsort(contenders.compute_reference_distances(Q[:3], X), kind="stable")[:, :DEFAULT_K]
    assert np.ravel(predictions[:3]).tolist() == [np.bincount(y[indices]).argmax() for indices in neighbor_indices]


def prepare_graph(X: np.ndarray, _Q: np.ndarray) -> TimedCall:
    # The transformer adds one neighbor, since each row finds itself.
    return partial(nearkin.KNeighborsTransformer(n_neighbors=DEFAULT_K - 1).fit_transform, X)


def check_graph(graph: csr_matrix, X: np.ndarray, Q: np.ndarray) -> None:
    contenders.check_neighbors((graph.data.reshape(-1, DEFAULT_K), graph.indices.reshape(-1, DEFAULT_K)), X, Q)


def prepare_sparse_cosine(X: csr_matrix, Q: csr_matrix, package: str) -> TimedCall:
    if package != "nearkin":
        X = X.astype(np.float32)
        Q = Q.astype(np.float32)
    model = import_module(f"{package}.neighbors").NearestNeighbors(n_neighbors=DEFAULT_K, metric="cosine", n_jobs=-1)
    return lambda: model.fit(X).kneighbors(Q)


def prepare_sparse_dot_topn(X: csr_matrix, Q: csr_matrix) -> TimedCall:
    X = X.astype(np.float32)
    multiply = partial(sp_matmul_topn, Q.astype(np.float32), top_n=DEFAULT_K, sort=True, n_threads=os.cpu_count())
    return lambda: multiply(X.T.tocsr())


def check_sparse_cosine(result: tuple[np.ndarray, np.ndarray], X: csr_matrix, Q: csr_matrix) -> None:
    expected = np.sort(1 - (Q[:20] @ X.T).toarray())[:, :DEFAULT_K]
    np.testing.assert_allclose(result[0][:20], expected, atol=1e-12)


def prepare_audit(X: np.ndarray, y: np.ndarray) -> TimedCall:
    return lambda: audit(nearkin.Index(X), y)


BENCHMARKS = [
    Benchmark(
        "10 values of k × 5 folds, 10,000 MNIST rows",
        nearkin=prepare_cross_validation,
        load_inputs=partial(load_training_digits, 10_000),
        peers={
            "GridSearchCV": prepare_grid_search,
            "GridSearchCV in processes": partial(prepare_grid_search, n_jobs=-1),
        },
        check_result=check_first_fold,
    ),
    Benchmark(
        f"{SINGLE_QUERY_COUNT} MNIST predictions, one at a time",
        nearkin=partial(prepare_single_predictions, package="nearkin"),
        load_inputs=load_single_queries,
        peers={
            "scikit-learn": partial(prepare_single_predictions, package="sklearn"),
            "FAISS, 8-bit": prepare_faiss_predictions,
        },
        check_result=check_predictions,
    ),
    Benchmark(
        "Graph of 70,000 digits",
        nearkin=prepare_graph,
        load_inputs=load_all_digits,
        peers=contenders.get_scan_peers(query_fraction=0.07),
        check_result=check_graph,
    ),
    *(
        Benchmark(
            f"Sparse cosine, {name}",
            nearkin=partial(prepare_sparse_cosine, package="nearkin"),
            load_inputs=loader,
            peers={
                "scikit-learn": partial(prepare_sparse_cosine, package="sklearn"),
                "sparse_dot_topn": prepare_sparse_dot_topn,
            },
            check_result=check_sparse_cosine,
        )
        for name, loader in SPARSE_LOADERS.items()
    ),
    Benchmark("Audit of MNIST's training set", nearkin=prepare_audit, load_inputs=load_training_digits),
]
