"""The fitted map from input rows to embedded rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.base.serializable import State, get_stored_array, make_corrupt_state_error
from nearkin.base.validation import Matrix
from nearkin.features.learned.encoders import ENCODERS, Encoder
from nearkin.features.learned.forest import Forest
from nearkin.features.learned.losses import normalize_rows
from nearkin.features.learned.network import Network, multiply_row_by_row
from nearkin.runtime.threads import parallel_for

ROWS_PER_BLOCK = 512


@dataclass(frozen=True)
class Embedding:
    """The network's output plus the forest's coordinates times `forest_weights`, optionally scaled to unit length."""

    input_type: str
    encoder: Encoder
    network: Network
    forest: Forest | None
    forest_weights: np.ndarray  # of shape (forest scores, components)
    is_normalized: bool

    @classmethod
    def from_state(cls, state: State, column_count: int) -> Self:
        input_type = state.get("input_type")
        if not (isinstance(input_type, str) and input_type in ENCODERS):
            raise make_corrupt_state_error("input_type")
        for key, value in state.items():
            is_float_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
            if is_float_array and not (np.isfinite(value) | (key == "tree_thresholds" and value == np.inf)).all():
                raise make_corrupt_state_error(key)
        encoder = ENCODERS[input_type].from_state(state, column_count)
        network = Network.from_state(state, encoder.feature_count)
        forest = Forest.from_state(state, column_count) if "tree_columns" in state and input_type == "table" else None
        weights_shape = (forest.score_count if forest else 0, network.linear.shape[1])
        forest_weights = get_stored_array(state, "forest_weights", "f", weights_shape)
        is_normalized = state.get("is_normalized")
        if not isinstance(is_normalized, bool):
            raise make_corrupt_state_error("is_normalized")
        return cls(input_type, encoder, network, forest, forest_weights, is_normalized)

    @property
    def component_count(self) -> int:
        return self.network.linear.shape[1]

    def export_state(self) -> State:
        return {
            "input_type": self.input_type,
            "is_normalized": self.is_normalized,
            "forest_weights": self.forest_weights,
            **self.encoder.export_state(),
            **self.network.export_state(),
            **(self.forest.export_state() if self.forest else {}),
        }

    def embed_rows(self, rows: Matrix, n_jobs: int | None = None, progress_label: str | None = None) -> np.ndarray:
        """Return float32 rows. A row's result is the same bit for bit in any batch."""
        embedded = np.empty((rows.shape[0], self.component_count), np.float32)

        def embed_block(start: int, stop: int) -> None:
            block = rows[start:stop]
            if not isinstance(block, np.ndarray) and self.input_type != "sparse":
                block = block.toarray()
            outputs = self.network.compute_outputs(self.encoder.encode(block), multiply_row_by_row)
            if self.forest:
                outputs += multiply_row_by_row(self.forest.compute_coordinates(block), self.forest_weights)
            embedded[start:stop] = normalize_rows(outputs)[0] if self.is_normalized else outputs

        parallel_for(embed_block, len(embedded), ROWS_PER_BLOCK, n_jobs, progress_label)
        return embedded
