"""Elementwise loops for kernels. Unlike Numba's array expressions, they vectorize and allocate nothing."""

import numpy as np

from nearkin.runtime.jit import jit_inline


@jit_inline
def fill_zeros(values: np.ndarray) -> None:
    for index in range(len(values)):
        values[index] = 0


@jit_inline
def add_scaled(total: np.ndarray, values: np.ndarray, weight: float) -> None:
    """Add `weight * values[: len(total)]` to `total`."""
    for index in range(len(total)):
        total[index] += weight * values[index]
