"""Build plus search in many dimensions, k = 10, against the libraries that scan every row."""

from collections.abc import Callable
from functools import partial

from benchmarks import contenders
from benchmarks.datasets import load_hog_features, load_pixels, load_resized_pixels, load_standardized_pixels
from benchmarks.definitions import Benchmark
from benchmarks.synthetic import RowsAndQueries, generate_gaussian

TITLES_BY_DATASET = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}


def make_benchmark(
    name: str,
    load_inputs: Callable[[], RowsAndQueries],
    metric: str = "euclidean",
    algorithm: str = "auto",
    peer_query_fraction: float = 0.25,
) -> Benchmark:
    peers = contenders.get_scan_peers(metric=metric, query_fraction=peer_query_fraction)
    if metric == "manhattan":  # it is about ten times slower than the other peers there
        peers["scikit-learn"] = partial(peers["scikit-learn"], query_fraction=peer_query_fraction / 8)
    return Benchmark(
        name,
        nearkin=partial(contenders.prepare_nearkin, metric=metric, algorithm=algorithm),
        load_inputs=load_inputs,
        peers=peers,
        check_result=partial(contenders.check_neighbors, metric=metric),
    )


def make_dataset_benchmarks(dataset: str, title: str) -> list[Benchmark]:
    load_inputs = partial(load_pixels, dataset)
    return [
        make_benchmark(title, load_inputs, peer_query_fraction=1),
        make_benchmark(f"{title}, unpruned", load_inputs, algorithm="brute"),
        make_benchmark(f"{title}, Manhattan", load_inputs, "manhattan", peer_query_fraction=0.05),
        make_benchmark(f"{title}, standardized float32", partial(load_standardized_pixels, dataset)),
    ]


BENCHMARKS = [
    *(benchmark for item in TITLES_BY_DATASET.items() for benchmark in make_dataset_benchmarks(*item)),
    make_benchmark("MNIST, cosine", partial(load_pixels, "mnist"), "cosine"),
    make_benchmark("CIFAR-10 in grayscale", partial(load_resized_pixels, "cifar10", 32, 50_000, 10_000)),
    make_benchmark("CIFAR-10 at 16 × 16 × 3", partial(load_resized_pixels, "cifar10", 16, 50_000, 10_000, "RGB")),
    make_benchmark(
        "Fashion-MNIST at 48 × 48, 20,000 rows, 5,000 queries",
        partial(load_resized_pixels, "fashion-mnist", 48, 20_000, 5000),
    ),
    make_benchmark("MNIST at 16 × 16", partial(load_resized_pixels, "mnist", 16, 60_000, 10_000)),
    make_benchmark("HOG of MNIST", partial(load_hog_features, "mnist")),
    *(
        make_benchmark(
            f"Gaussian float32, 200,000 × 128, {metric}",
            partial(generate_gaussian, 200_000, 128, 10_000),
            metric,
            peer_query_fraction=1,
        )
        for metric in ("euclidean", "cosine")
    ),
]
