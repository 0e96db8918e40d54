"""Generators of data that is hard to prune correctly. Each takes a random generator and a shape."""

import numpy as np


def make_low_rank_rows(rng, row_count, column_count):
    """Return rows near a 4-dimensional subspace, where bounds are tight and so most likely to be wrong."""
    return rng.normal(size=(row_count, 4)) @ rng.normal(size=(4, column_count)) + rng.normal(
        0, 0.01, (row_count, column_count)
    )


DATA_GENERATORS = {
    "bytes": lambda rng, *shape: (40 * make_low_rank_rows(rng, *shape) + 128).clip(0, 255).astype(np.uint8),
    "signed bytes": lambda rng, *shape: rng.integers(-128, 128, shape),
    "ties": lambda rng, *shape: rng.integers(0, 2, shape) * (rng.random(shape) < 3 / shape[1]),
    "float ties": lambda rng, *shape: rng.integers(0, 3, (20, shape[1]))[rng.integers(20, size=shape[0])] / 7,
    "float32": lambda rng, *shape: make_low_rank_rows(rng, *shape).astype(np.float32),
    "float32 with a no-data value": lambda rng, *shape: np.where(
        rng.random(shape) < np.linspace(0.9, 0, shape[1]), np.finfo("f4").min, make_low_rank_rows(rng, *shape)
    ).astype(np.float32),
    "far offset": lambda rng, *shape: 1.7e9 + make_low_rank_rows(rng, *shape) * 1e-4,
    "heavy tails": lambda rng, *shape: rng.standard_cauchy(shape) ** 3,
    "uneven columns": lambda rng, *shape: make_low_rank_rows(rng, *shape) * 10.0 ** rng.integers(-9, 9, shape[1]),
    "huge": lambda rng, *shape: make_low_rank_rows(rng, *shape) * 1e290,
    "tiny": lambda rng, *shape: make_low_rank_rows(rng, *shape) * 1e-310,
    "mixed magnitudes": lambda rng, *shape: (
        make_low_rank_rows(rng, *shape) * 10.0 ** rng.integers(-250, 250, (shape[0], 1))
    ),
}
