"""AdamW (Loshchilov and Hutter), with lazy updates for the rows of a matrix that a sparse batch touches."""

import numpy as np

from nearkin.runtime.jit import kernel, single_signature

FIRST_MOMENT_DECAY = 0.9
SECOND_MOMENT_DECAY = 0.95
EPSILON = 1e-8


class Parameter:
    """A float32 matrix and its optimizer state."""

    def __init__(self, values: np.ndarray, *, learning_rate: float, weight_decay: float) -> None:
        self.values = np.array(values, np.float32, order="C")
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._moments = np.zeros((len(values), 2, values.shape[1]), np.float32)
        self._all_rows = np.arange(len(values))
        self._step_count = 0

    def apply_gradient(self, gradient: np.ndarray, rate_factor: float, row_indices: np.ndarray | None = None) -> None:
        """Take one step at `rate_factor` times the learning rate. `gradient` covers `row_indices`, or all rows."""
        self._step_count += 1
        rate = self._learning_rate * rate_factor
        bias_correction = (1 - SECOND_MOMENT_DECAY**self._step_count) ** 0.5 / (
            1 - FIRST_MOMENT_DECAY**self._step_count
        )
        _update_rows(
            self.values,
            self._moments,
            np.ascontiguousarray(gradient, np.float32),
            self._all_rows if row_indices is None else row_indices,
            np.float32(rate * bias_correction),
            np.float32(1 - rate * self._weight_decay),
        )

    def shrink_toward_zero(self, strength: float, rate_factor: float) -> None:
        """Apply the proximal step of an L1 penalty."""
        threshold = self._learning_rate * rate_factor * strength
        self.values -= self.values.clip(-threshold, threshold)


@single_signature
@kernel
def _update_rows(
    values: np.ndarray,
    moments: np.ndarray,
    gradient: np.ndarray,
    row_indices: np.ndarray,
    step_size: float,
    decay_factor: float,
) -> None:
    first_rate = np.float32(1 - FIRST_MOMENT_DECAY)
    second_rate = np.float32(1 - SECOND_MOMENT_DECAY)
    epsilon = np.float32(EPSILON)
    for position in range(len(row_indices)):
        row = values[row_indices[position]]
        first = moments[row_indices[position], 0]
        second = moments[row_indices[position], 1]
        slopes = gradient[position]
        for column in range(len(row)):
            slope = slopes[column] + epsilon * epsilon  # the offset keeps the moments from decaying to denormals
            first[column] += first_rate * (slope - first[column])
            second[column] += second_rate * (slope * slope - second[column])
            row[column] = row[column] * decay_factor - step_size * first[column] / (np.sqrt(second[column]) + epsilon)
