"""Search on a Dask cluster.

Each worker holds an ordinary `Index` for each of its shards, and the shards' results are merged like those of an
index's segments. Transport, scheduling and recovery from a lost worker are left to Dask.
"""

# The imports are lazy, so that neither a command nor a worker has to import scikit-learn.
from nearkin.runtime.errors import import_extra
lazy from nearkin.dask.cluster import connect
lazy from nearkin.dask.estimators import KNeighborsClassifier, KNeighborsClassifierCV
lazy from nearkin.dask.index import DaskIndex

import_extra("distributed", "dask")

__all__ = ["DaskIndex", "KNeighborsClassifier", "KNeighborsClassifierCV", "connect"]
