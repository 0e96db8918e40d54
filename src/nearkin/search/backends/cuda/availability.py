"""Checking that a search can run on a GPU, with a one-line error if it cannot."""

from importlib.util import find_spec

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.search.distance.metric import COSINE, EUCLIDEAN, INNER_PRODUCT, Metric

REQUIRED_PACKAGES = ("torch", "triton")


def validate_device(name: str) -> None:
    """Raise `InputError` unless the `cuda` extra is installed and `name` is a supported GPU of this machine."""
    if not all(map(find_spec, REQUIRED_PACKAGES)):
        raise InputError(f"{format_parameter('device')} {name} requires PyTorch and Triton. Install nearkin[cuda].")
    from nearkin.search.backends.cuda.device import resolve_device

    resolve_device(name)


def validate_metric(metric: Metric) -> None:
    """Raise `InputError` unless the kernels implement `metric`."""
    if metric not in (EUCLIDEAN, COSINE, INNER_PRODUCT):
        raise InputError(
            f"{format_parameter('device')} cuda supports only the unweighted metrics euclidean, cosine and "
            f"inner_product. Change {format_parameter('metric')}, or use the CPU."
        )
