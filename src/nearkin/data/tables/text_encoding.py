"""The text columns of a mixed table: their encoder, and their weight against the other columns."""

import math
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from nearkin.base.serializable import State, make_corrupt_state_error
from nearkin.data.task import infer_task
from nearkin.features import make_steps
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value

type Rows = np.ndarray | sparse.csr_array

CANDIDATE_WEIGHTS = (2.0, 1.0, 4.0, 0.5, 8.0, 16.0, 32.0, 0.25)  # a tie goes to the earlier one
SAMPLE_SIZE = 1500
MIN_SAMPLE_SIZE = 50
NEIGHBOR_COUNT = 5
STATE_PREFIX = "text_encoder_"


class TextEncoding:
    """Appends the weighted, unit-norm encoding of the text columns to the encoding of the other columns."""

    weight: float
    width: int

    def __init__(self, expression: str) -> None:
        steps = make_steps(expression, "text")
        if len(steps) != 1 or not hasattr(steps[0], "export_state"):
            raise InputError(
                f'{format_parameter("text_features")} must be "tfidf" or "sentence[:MODEL]" for a table that has other '
                f"columns too, got {format_value(expression)}."
            )
        [self._encoder] = steps

    @classmethod
    def from_state(cls, expression: str, state: State) -> Self:
        encoding = cls(expression)
        weight = state.get("text_weight")
        width = state.get("text_width")
        if not (isinstance(weight, float) and 0 < weight < math.inf and isinstance(width, int) and width >= 0):
            raise make_corrupt_state_error("text_weight")
        encoding.weight = weight
        encoding.width = width
        encoding._encoder.restore_state(
            {key.removeprefix(STATE_PREFIX): value for key, value in state.items() if key.startswith(STATE_PREFIX)}
        )
        return encoding

    def export_state(self) -> State:
        encoder_state = {STATE_PREFIX + key: value for key, value in self._encoder.export_state().items()}
        return {"text_weight": self.weight, "text_width": self.width} | encoder_state

    def fit_transform(
        self, texts: pd.DataFrame, other_rows: np.ndarray, y: ArrayLike | None, device: str | None
    ) -> Rows:
        self._set_device(device)
        text_rows = self._encoder.fit_transform(texts)
        self.width = int(text_rows.shape[1])
        self.weight = choose_text_weight(text_rows, other_rows, y)
        return self._concatenate_columns(other_rows, text_rows)

    def transform(self, texts: pd.DataFrame, other_rows: np.ndarray, device: str | None) -> Rows:
        self._set_device(device)
        return self._concatenate_columns(other_rows, self._encoder.transform(texts))

    def get_terms(self) -> list[str]:
        if getattr(self._encoder, "returns_sparse", False):
            return list(self._encoder.get_feature_names_out())
        return [str(index) for index in range(self.width)]

    def _set_device(self, device: str | None) -> None:
        if device is not None and getattr(self._encoder, "supports_device", False):
            self._encoder.set_params(device=device)

    def _concatenate_columns(self, other_rows: np.ndarray, text_rows: Rows) -> Rows:
        parts = [other_rows.astype(np.float32), text_rows * np.float32(self.weight)]
        if sparse.issparse(text_rows):
            return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")
        return np.hstack(parts)


def choose_text_weight(text_rows: Rows, other_rows: np.ndarray, y: ArrayLike | None) -> float:
    """Return the factor for the text under which a sample's nearest neighbors agree best with their labels.

    Either part may be noise: a comment beside measurements, or metadata beside a message. Without labels, the text
    gets the variance of all other columns together.
    """
    if y is None or np.ndim(y) != 1 or len(other_rows) < MIN_SAMPLE_SIZE or not other_rows.shape[1]:
        return math.sqrt(max(1.0, float(other_rows.var(axis=0).sum())))
    y = np.asarray(y)
    is_regression = infer_task(y, table_features=other_rows[:, :1]) == "regression"
    sample = np.random.default_rng(0).permutation(len(y))[:SAMPLE_SIZE]
    y = y[sample]
    text_distances = euclidean_distances(text_rows[sample], squared=True)
    other_distances = euclidean_distances(other_rows[sample], squared=True)
    np.fill_diagonal(other_distances, np.inf)

    def compute_loss(weight: float) -> float:
        neighbors = np.argpartition(other_distances + weight**2 * text_distances, NEIGHBOR_COUNT)[:, :NEIGHBOR_COUNT]
        if is_regression:
            return float(np.abs(y[neighbors].mean(axis=1) - y).mean())
        return float(np.mean(y[neighbors] != y[:, np.newaxis]))

    return min(CANDIDATE_WEIGHTS, key=compute_loss)
