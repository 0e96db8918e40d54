"""An on-disk cache of embeddings: one SQLite database per network, keyed by a hash of each input."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from nearkin.runtime.files import get_cache_directory

STORED_DTYPE = "<f4"


class EmbeddingCache:
    """The cached embeddings of the network with a given fingerprint, or a disabled cache if that is None.

    Every entry can be recomputed, so an unwritable or corrupt database behaves as an empty one.
    """

    def __init__(self, fingerprint: str | None) -> None:
        self._connection: sqlite3.Connection | None = None
        if fingerprint is None:
            return
        with suppress(OSError, sqlite3.Error):
            directory = get_cache_directory("embeddings")
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(directory / f"{fingerprint}.sqlite")
            self._connection.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, vector BLOB)")

    def read_embeddings(self, keys: Sequence[bytes]) -> dict[bytes, np.ndarray]:
        """Return the embeddings of those `keys` that are cached."""
        if self._connection is not None:
            placeholders = ",".join("?" * len(keys))
            with suppress(sqlite3.Error):
                rows = self._connection.execute(
                    f"SELECT key, vector FROM embeddings WHERE key IN ({placeholders})", keys
                )
                return {key: np.frombuffer(vector, STORED_DTYPE) for key, vector in rows}
        return {}

    def write_embeddings(self, embeddings: Mapping[bytes, np.ndarray]) -> None:
        """Commit `embeddings` immediately, so that an interrupted run can resume."""
        if self._connection is not None:
            rows = [(key, vector.astype(STORED_DTYPE).tobytes()) for key, vector in embeddings.items()]
            with suppress(sqlite3.Error), self._connection:
                self._connection.executemany("REPLACE INTO embeddings VALUES (?, ?)", rows)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
