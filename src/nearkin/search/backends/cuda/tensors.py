"""Validating tensors without copying them to the host. Unusual values take the host's path, and so get its errors."""

import math
from typing import Any

import torch

from nearkin.search.backends.cuda.device import copy_to_device
from nearkin.search.conversion import MAX_COLUMN_COUNT, MAX_EXACT_INTEGER, convert_to_matrix
from nearkin.search.distance.metric import (
    INNER_PRODUCT,
    MAX_INNER_PRODUCT_MAGNITUDE,
    MIN_INNER_PRODUCT_MAGNITUDE,
    Metric,
)
from nearkin.search.validation import MAX_MAGNITUDE, convert_for_metric

KERNEL_DTYPES = (torch.uint8, torch.int8, torch.float16, torch.bfloat16, torch.float32, torch.float64)


def is_device_tensor(data: Any, device: torch.device) -> bool:
    """Return whether `data` is a dense tensor on `device`, or on another device of its type."""
    return isinstance(data, torch.Tensor) and data.device.type == device.type and data.layout == torch.strided


def reshape_tensor(tensor: torch.Tensor, name: str, column_count: int | None = None) -> torch.Tensor:
    """As `convert_to_matrix`: a vector of length `column_count` is one row, and images are flattened."""
    tensor = tensor.detach()
    if tensor.shape == (column_count,):
        tensor = tensor[None]
    if tensor.ndim < 2 or tensor.is_complex() or not 1 <= math.prod(tensor.shape[1:]) <= MAX_COLUMN_COUNT:
        return copy_to_device(convert_to_matrix(tensor, name), tensor.device)
    return tensor.flatten(1)


def convert_tensor(
    matrix: torch.Tensor, name: str, metric: Metric, device: torch.device, *, copy: bool
) -> torch.Tensor:
    """As `convert_for_metric`: return contiguous, validated rows on `device`, in one of `KERNEL_DTYPES`."""
    dtype = matrix.dtype
    if dtype not in KERNEL_DTYPES:
        dtype = torch.uint8 if dtype == torch.bool else torch.float32 if dtype.itemsize <= 2 else torch.float64
    rows = matrix.to(device, dtype, copy=copy, memory_format=torch.contiguous_format).contiguous()
    max_magnitude = MAX_MAGNITUDE if matrix.is_floating_point() else MAX_EXACT_INTEGER
    if dtype.itemsize > 1 and len(rows) and not _are_values_ordinary(rows, metric, max_magnitude):
        host_rows = convert_for_metric(convert_to_matrix(matrix, name), name, metric, n_jobs=None, copy=False)
        return copy_to_device(host_rows, device)
    return rows


def _are_values_ordinary(rows: torch.Tensor, metric: Metric, max_magnitude: float) -> bool:
    """Return whether the host's validation would certainly accept `rows`. Every comparison with NaN is false."""
    if metric is INNER_PRODUCT and rows.dtype == torch.float64:
        magnitudes = torch.linalg.vector_norm(rows, math.inf, dim=1)
        is_large_enough = (magnitudes == 0) | (magnitudes >= MIN_INNER_PRODUCT_MAGNITUDE)
        return bool((is_large_enough & (magnitudes < min(max_magnitude, MAX_INNER_PRODUCT_MAGNITUDE))).all())
    return float(torch.linalg.vector_norm(rows, math.inf)) < max_magnitude
