"""One query at a time on a built index, k = 10. Each time is for 200 queries."""

from collections.abc import Callable
from functools import partial

from benchmarks import contenders, datasets
from benchmarks.definitions import Benchmark, Contender, OnPeerPython
from benchmarks.synthetic import RowsAndQueries

QUERY_COUNT = 200
BYTE_PEERS = {"FAISS, 8-bit": contenders.prepare_faiss_single}
TREE_PEERS = {"pykdtree": OnPeerPython(contenders.prepare_pykdtree_single), "SciPy": contenders.prepare_scipy_single}


def make_benchmark(name: str, load_data: Callable[[], RowsAndQueries], peers: dict[str, Contender]) -> Benchmark:
    def load_inputs() -> RowsAndQueries:
        X, Q = load_data()
        return X, Q[:QUERY_COUNT]

    return Benchmark(
        name, contenders.prepare_nearkin_single, load_inputs, peers, check_result=contenders.check_single_results
    )


BENCHMARKS = [
    make_benchmark("MNIST", partial(datasets.load_pixels, "mnist"), BYTE_PEERS),
    make_benchmark("CIFAR-10", partial(datasets.load_pixels, "cifar10"), BYTE_PEERS),
    make_benchmark("Places", datasets.load_places, TREE_PEERS),
]
