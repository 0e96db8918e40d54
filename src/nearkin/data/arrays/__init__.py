"""Readers for arrays: NPY, NPZ, IDX, the vector formats of ANN benchmarks, and CIFAR-10's batches."""

from nearkin.data.arrays.opening import open_array_directory, open_array_file
from nearkin.data.arrays.reader import ArrayReader

__all__ = ["ArrayReader", "open_array_directory", "open_array_file"]
