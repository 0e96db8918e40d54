"""Whether a table's features are separate measurements, text, the pixels of an image or the components of a vector."""

import math
import re
from collections import Counter

import numpy as np

from nearkin.data.schema import Kind
from nearkin.data.shapes import MNIST_PIXEL_COUNT
from nearkin.data.spelling import get_natural_sort_key
from nearkin.data.tables.inference.names import get_name_stem
from nearkin.data.tables.inference.roles import ColumnRoles, Exclusion

MIN_VECTOR_LENGTH = 32
SAMPLE_SIZE = 2000
# A few components of an embedding may vary much more than the rest. Measurements in their own units differ more.
OUTLIER_PERCENTILE = 98
MAX_STD_RATIO = 8

_PIXEL_STEM = re.compile(r"(pixel|pix|px)[\W_]*")
_EMBEDDING_STEM = re.compile(r".*\[\]|emb(ed|edding)?s?[\W_]*")


def isolate_vector(roles: ColumnRoles) -> list[int]:
    """If the table has pixels or an embedding, exclude all other features.

    Return the order of all columns that sorts those components by their numbers: pixel2 before pixel10.
    """
    table = roles.table
    order = list(range(len(table.columns)))
    stems = {index: get_name_stem(column.name) for index, column in roles.features.items() if column.role == "number"}
    [(stem, count)] = Counter(stems.values()).most_common(1) or [(None, 0)]
    if not table.header or stem is None or count < MIN_VECTOR_LENGTH:
        return order
    if not (_are_pixels(stem, count) or _EMBEDDING_STEM.fullmatch(stem)):
        return order
    components = sorted(index for index in stems if stems[index] == stem)
    for index in roles.features.keys() - set(components):
        roles.exclude_column(index, Exclusion.BESIDE_VECTOR)
    sorted_components = sorted(components, key=lambda index: get_natural_sort_key(table.names[index]))
    for position, index in zip(components, sorted_components, strict=True):
        order[position] = index
    return order


def infer_kind(roles: ColumnRoles) -> Kind:
    features = roles.features
    feature_roles = {column.role for column in features.values()}
    if feature_roles == {"text"}:
        return "text"
    stems = {get_name_stem(column.name) for column in features.values()}
    stem = next(iter(stems))
    if feature_roles != {"number"} or len(stems) > 1 or stem is None:
        return "table"
    if _are_pixels(stem, len(features)):
        return "images"
    return "vectors" if _are_vector_components(roles, stem) else "table"


def _are_vector_components(roles: ColumnRoles, stem: str) -> bool:
    """Return whether the features, which are numeric and named `stem` plus a number, form one vector."""
    columns = [roles.table.get_numbers(index) for index in roles.features]
    if any(column.valid_count < len(roles.table) for column in columns):
        return False
    if _EMBEDDING_STEM.fullmatch(stem) or _PIXEL_STEM.fullmatch(stem):
        return True
    return len(columns) >= MIN_VECTOR_LENGTH and _have_common_scale([column.values for column in columns])


def _are_pixels(stem: str, count: int) -> bool:
    is_square = any(math.isqrt(count // channel_count) ** 2 * channel_count == count for channel_count in (1, 3))
    return count == MNIST_PIXEL_COUNT or (is_square and _PIXEL_STEM.fullmatch(stem) is not None)


def _have_common_scale(columns: list[np.ndarray]) -> bool:
    """Return whether the standard deviations are alike, and no column outweighs all the others in a distance."""
    sample = np.array([values[:: 1 + len(values) // SAMPLE_SIZE] for values in columns], np.float64)
    variances = (sample / (np.abs(sample).max() or 1)).var(axis=1)
    median, high = np.percentile(np.sqrt(variances), [50, OUTLIER_PERCENTILE])
    return bool(high <= MAX_STD_RATIO * median and 2 * variances.max() <= variances.sum())
