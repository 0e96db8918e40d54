"""The interface between estimators and the model file: fitted state as plain arrays and JSON values."""

import datetime
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
lazy from sklearn.base import BaseEstimator

from nearkin.runtime.errors import InputError

State = dict[str, Any]


class CorruptModelError(InputError):
    """The stored state of a model is incomplete or inconsistent."""


class Serializable(ABC):
    """An estimator or transformer that a model file can hold.

    The names of the constructor's parameters and the keys of the state are part of the file format, so they never
    change. Parameter values must be JSON values or arrays.
    """

    @abstractmethod
    def export_state(self) -> State:
        """Return the fitted state as a flat dict of non-object arrays and JSON values."""

    @abstractmethod
    def restore_state(self, state: State) -> None:
        """Restore the fitted state. `state` is untrusted: raise `InputError` if it is invalid."""


class LabelCodec(NamedTuple):
    """Conversion to and from text for a label type that JSON lacks."""

    label_type: type
    encode: Callable[[Any], str]
    decode: Callable[[str], object]


# Such a label is stored as [tag, text]. datetime is a subclass of date, so it must come first.
LABEL_CODECS = {
    "float": LabelCodec(float, repr, float),
    "bytes": LabelCodec(bytes, bytes.hex, bytes.fromhex),
    "decimal": LabelCodec(Decimal, str, Decimal),
    "datetime": LabelCodec(datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": LabelCodec(datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": LabelCodec(datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}


def get_stored_array(state: State, name: str, dtype_kinds: str, shape: tuple[int | None, ...]) -> np.ndarray:
    """Return `state[name]` after validating its `dtype.kind` and its shape, in which None matches any length."""
    array = state.get(name)
    if not (
        isinstance(array, np.ndarray)
        and array.dtype.kind in dtype_kinds
        and array.ndim == len(shape)
        and all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True))
    ):
        raise make_corrupt_state_error(name)
    return array


def make_corrupt_state_error(name: str) -> CorruptModelError:
    """Create the error for an invalid entry of a stored state."""
    return CorruptModelError(f'The stored model is corrupt: its "{name}" is missing or invalid. Fit it again.')


def export_input_schema(estimator: BaseEstimator) -> State:
    """Return the column names and the image shape that `estimator` was fitted with, if any."""
    state: State = {}
    if hasattr(estimator, "feature_names_in_"):
        state["feature_names"] = export_labels(estimator.feature_names_in_)
    if hasattr(estimator, "image_shape_"):
        state["image_shape"] = np.array(estimator.image_shape_, np.int64)
    return state


def restore_input_schema(estimator: BaseEstimator, state: State) -> None:
    """Restore the result of `export_input_schema` on an estimator whose `n_features_in_` is set."""
    if "feature_names" in state:
        estimator.feature_names_in_ = restore_labels(state["feature_names"])
        if len(estimator.feature_names_in_) != estimator.n_features_in_:
            raise make_corrupt_state_error("feature_names")
    if "image_shape" in state:
        estimator.image_shape_ = tuple(get_stored_array(state, "image_shape", "i", (None,)).tolist())


def export_labels(labels: Iterable[object]) -> np.ndarray | list[object]:
    """Convert labels, categories or column names to a JSON list. A non-object array is returned unchanged."""
    if isinstance(labels, np.ndarray) and not labels.dtype.hasobject:
        return labels
    return [_encode_label(label) for label in labels]


def restore_labels(stored_labels: object) -> np.ndarray:
    """Convert the result of `export_labels` back to a 1-D array."""
    if isinstance(stored_labels, np.ndarray) and stored_labels.ndim == 1:
        return stored_labels
    if not isinstance(stored_labels, list):
        raise make_corrupt_state_error("labels")
    try:
        labels = [_decode_label(label) for label in stored_labels]
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise make_corrupt_state_error("labels") from error
    return np.array(labels, dtype=object)


def _encode_label(label: object) -> object:
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, str | int | None) or (isinstance(label, float) and math.isfinite(label)):
        return label
    for tag, codec in LABEL_CODECS.items():
        if isinstance(label, codec.label_type):
            return [tag, codec.encode(label)]
    raise InputError(f"A label of type {type(label).__name__} can't be saved. Use strings, numbers or dates.")


def _decode_label(stored_label: str | float | list[str] | None) -> object:
    if isinstance(stored_label, str | int | float | None):
        return stored_label
    tag, text = stored_label
    return LABEL_CODECS[tag].decode(text)
