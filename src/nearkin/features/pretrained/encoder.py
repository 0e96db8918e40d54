"""The base class of the transformers that run a pretrained network."""

from abc import abstractmethod
from collections.abc import Iterable
from contextlib import closing
from itertools import batched
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.base.serializable import State, make_corrupt_state_error
from nearkin.features.base import StatelessTransformer
from nearkin.features.pretrained.cache import EmbeddingCache
from nearkin.features.pretrained.network import Network
from nearkin.runtime.errors import InputError
from nearkin.runtime.progress import track_progress

GPU_BATCH_SIZE_FACTOR = 8


class PretrainedEncoder[Input](StatelessTransformer):
    """Embeds samples in cached batches. A model file stores the network's name and fingerprint, not its weights."""

    supports_device = True
    cpu_batch_size: ClassVar[int]
    model: str
    cache: bool
    device: str | None
    fingerprint_: str | None = None

    @abstractmethod
    def _load_network(self) -> Network[Input]:
        """Return the network `self.model` on `self.device`."""

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Record the network's fingerprint, so that `transform` can reject different weights under the same name."""
        self.fingerprint_ = self._load_network().fingerprint
        return super().fit(X, y)

    def _validate_fingerprint(self, network: Network[Input]) -> None:
        if self.fingerprint_ not in (None, network.fingerprint):
            raise InputError(f'"{self.model}" has other weights than when these features were fitted. Fit them again.')

    def _embed_inputs(self, network: Network[Input], inputs: Iterable[Input], input_count: int) -> np.ndarray:
        """Return one row for each of at least 1 `inputs`. Only inputs that are not cached go through the network."""
        self._validate_fingerprint(network)
        batch_size = self.cpu_batch_size * (1 if self.device in (None, "cpu") else GPU_BATCH_SIZE_FACTOR)
        rows: list[np.ndarray] = []
        with (
            closing(EmbeddingCache(network.fingerprint if self.cache else None)) as cache,
            track_progress("Embedding", input_count) as progress,
        ):
            for batch in batched(inputs, batch_size, strict=False):
                rows += _embed_batch(network, batch, cache)
                progress.advance(len(batch))
        return np.array(rows)

    def export_state(self) -> State:
        return {"fingerprint": self.fingerprint_}

    def restore_state(self, state: State) -> None:
        if "fingerprint" not in state or not isinstance(state["fingerprint"], str | None):
            raise make_corrupt_state_error("fingerprint")
        self.fingerprint_ = state["fingerprint"]


def _embed_batch[Input](network: Network[Input], inputs: tuple[Input, ...], cache: EmbeddingCache) -> list[np.ndarray]:
    keys = [network.get_cache_key(network_input) for network_input in inputs]
    embeddings = cache.read_embeddings(keys)
    uncached = {key: network_input for key, network_input in zip(keys, inputs, strict=True) if key not in embeddings}
    if uncached:
        new_embeddings = dict(zip(uncached, network.embed_batch(list(uncached.values())), strict=True))
        cache.write_embeddings(new_embeddings)
        embeddings |= new_embeddings
    return [embeddings[key] for key in keys]
