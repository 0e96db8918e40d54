"""Build plus search in few dimensions, k = 10, against the kd-tree libraries."""

from functools import partial

from benchmarks import contenders, datasets
from benchmarks.definitions import Benchmark
from benchmarks.synthetic import generate_clustered, generate_uniform

LOADERS = {
    "Uniform, 1,000,000 × 3": partial(generate_uniform, 1_000_000, 3, 1_000_000),
    "Uniform, 200,000 × 8, 50,000 queries": partial(generate_uniform, 200_000, 8, 50_000),
    "Places, 234,908 × 2": datasets.load_places,
    "Bunny, 35,947 × 3": datasets.load_bunny,
    **{
        f"Clustered, 200,000 × {column_count}, 100,000 queries": partial(
            generate_clustered, 200_000, column_count, 100_000
        )
        for column_count in (2, 5, 10)
    },
}
BENCHMARKS = [
    Benchmark(
        name, contenders.prepare_nearkin, loader, contenders.get_tree_peers(), check_result=contenders.check_neighbors
    )
    for name, loader in LOADERS.items()
]
