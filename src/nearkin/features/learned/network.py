"""The trained network, and a matrix product whose result for a row does not depend on the other rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from nearkin.base.serializable import State, get_stored_array
from nearkin.base.validation import Matrix
from nearkin.runtime.jit import kernel, single_signature

type Multiply = Callable[[Matrix, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Network:
    """`features @ linear + relu(features @ hidden + bias) @ output`, in float32. The hidden layer may have width 0."""

    linear: np.ndarray
    hidden: np.ndarray
    bias: np.ndarray
    output: np.ndarray

    @classmethod
    def from_linear(cls, linear: np.ndarray) -> Self:
        return cls(linear, linear[:, :0], np.empty(0, np.float32), linear[:0])

    @classmethod
    def from_members(cls, members: Sequence[Network], projection: np.ndarray) -> Self:
        """Return one network that computes the members' concatenated outputs times `projection`."""
        linear = np.hstack([member.linear for member in members]) @ projection
        hidden = np.hstack([member.hidden for member in members])
        output = block_diag(*(member.output for member in members)) @ projection
        return cls(linear, hidden, np.concatenate([member.bias for member in members]), output)

    @classmethod
    def from_state(cls, state: State, feature_count: int) -> Self:
        linear = get_stored_array(state, "linear", "f", (feature_count, None))
        hidden = get_stored_array(state, "hidden", "f", (feature_count, None))
        bias = get_stored_array(state, "bias", "f", (hidden.shape[1],))
        output = get_stored_array(state, "output", "f", (hidden.shape[1], linear.shape[1]))
        return cls(*(np.array(array, np.float32, order="C") for array in (linear, hidden, bias, output)))

    def export_state(self) -> State:
        return {"linear": self.linear, "hidden": self.hidden, "bias": self.bias, "output": self.output}

    def scale_outputs(self, factor: float) -> Network:
        return Network(self.linear * factor, self.hidden, self.bias, self.output * factor)

    def compute_outputs(self, features: Matrix, multiply: Multiply = lambda left, right: left @ right) -> np.ndarray:
        outputs = multiply(features, self.linear)
        if self.bias.size:
            outputs += multiply(np.maximum(multiply(features, self.hidden) + self.bias, 0), self.output)
        return outputs


def multiply_row_by_row(rows: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return the float32 product `rows @ weights`, summed in a fixed order. BLAS's order depends on the batch size."""
    if sparse.issparse(rows):
        return rows @ weights  # SciPy adds one stored element at a time
    product = np.zeros((rows.shape[0], weights.shape[1]), np.float32)
    _add_product(np.ascontiguousarray(rows, np.float32), np.ascontiguousarray(weights, np.float32), product)
    return product


@single_signature
@kernel
def _add_product(rows: np.ndarray, weights: np.ndarray, product: np.ndarray) -> None:
    """The inner loop runs over the outputs, so it vectorizes without reordering a sum. Inputs are unrolled by four."""
    input_count, output_count = weights.shape
    unrolled_count = input_count - input_count % 4
    for row_index in range(len(rows)):
        row = rows[row_index]
        sums = product[row_index]
        for index in range(0, unrolled_count, 4):
            x0, x1, x2, x3 = row[index], row[index + 1], row[index + 2], row[index + 3]
            w0, w1, w2, w3 = weights[index], weights[index + 1], weights[index + 2], weights[index + 3]
            for output in range(output_count):
                sums[output] += (x0 * w0[output] + x1 * w1[output]) + (x2 * w2[output] + x3 * w3[output])
        for index in range(unrolled_count, input_count):
            value = row[index]
            for output in range(output_count):
                sums[output] += value * weights[index, output]
