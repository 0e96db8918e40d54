"""The named data sets: their published files, where local copies are looked for, and how they are downloaded."""

from nearkin.data.datasets.cache import fetch_dataset, is_cached
from nearkin.data.datasets.catalog import DATASET_NAMES, REMOTE_DATASETS
from nearkin.data.datasets.opening import open_dataset

__all__ = ["DATASET_NAMES", "REMOTE_DATASETS", "fetch_dataset", "is_cached", "open_dataset"]
