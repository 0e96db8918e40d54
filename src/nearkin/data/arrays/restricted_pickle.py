"""Unpickling builtin containers and NumPy integer arrays without running code.

Every global that such a pickle names resolves to a substitute defined here. NumPy's own reconstruction functions are
never called, because they trust their arguments. Arrays are built afterward by `np.frombuffer`, which checks sizes.
"""

import io
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

_INTEGER_TYPE_CODES = frozenset({"i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"})
_MAX_REPORTED_NAME_LENGTH = 80
_UNPICKLING_ERRORS = (
    pickle.UnpicklingError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    MemoryError,
    RecursionError,
    DeprecationWarning,
)


class InvalidPickleError(ValueError):
    """A pickle is corrupt, or contains more than builtin containers and integer arrays."""


class _PickledDtype:
    """The substitute for `np.dtype`."""

    def __init__(self, type_code: str | bytes, *_: object) -> None:
        self.type_code = type_code.decode("ascii") if isinstance(type_code, bytes) else type_code
        self.is_big_endian = False

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.is_big_endian = state[1] in (">", b">")

    def build_dtype(self) -> np.dtype:
        if not isinstance(self.type_code, str) or self.type_code not in _INTEGER_TYPE_CODES:
            raise TypeError("not an integer dtype")
        return np.dtype(self.type_code).newbyteorder(">" if self.is_big_endian else "<")


class _PickledArray:
    """The substitute for `np.ndarray`. The constructor's parameters are those that pickle protocol 5 passes."""

    def __init__(self, content: Any = b"", dtype: Any = None, shape: Any = (), order: Any = "C", *_: object) -> None:
        self.content = content
        self.dtype = dtype
        self.shape = shape
        self.order = order

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, self.shape, self.dtype, is_fortran_order, self.content = state
        self.order = "F" if is_fortran_order else "C"

    def build_array(self) -> np.ndarray:
        return np.frombuffer(self.content, self.dtype.build_dtype()).reshape(self.shape, order=self.order)


# Keyed by (top-level package, name), because NumPy has renamed its internal modules.
_SUBSTITUTES: dict[tuple[str, str], Callable[..., object]] = {
    ("numpy", "dtype"): _PickledDtype,
    ("numpy", "ndarray"): lambda *_: _PickledArray(),
    ("numpy", "_reconstruct"): lambda *_: _PickledArray(),
    ("numpy", "_frombuffer"): _PickledArray,
    ("numpy", "scalar"): lambda dtype, content: _PickledArray(content, dtype).build_array().item(),
    # Protocols 0 to 2 store bytes as a call that encodes a Latin-1 string.
    ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module_name: str, global_name: str, /) -> Callable[..., object]:
        substitute = _SUBSTITUTES.get((module_name.partition(".")[0], global_name))
        if substitute is None:
            name = f"{module_name}.{global_name}"[:_MAX_REPORTED_NAME_LENGTH]
            raise InvalidPickleError(f"it references {name!a}, and no file may run code")
        # A pickle can set attributes on what this returns, so each reference gets a function of its own.
        return lambda *arguments: substitute(*arguments)


def load_restricted_pickle(content: bytes) -> object:
    """Unpickle `content`. Python 2 strings become bytes. Pass array values to `convert_to_integer_array`."""
    try:
        return _RestrictedUnpickler(io.BytesIO(content), encoding="bytes").load()
    except InvalidPickleError:
        raise
    except _UNPICKLING_ERRORS as error:
        raise InvalidPickleError("it is corrupt or truncated") from error


def convert_to_integer_array(value: object) -> np.ndarray:
    """Convert an unpickled list of integers, or the substitute for an integer array, to an array."""
    try:
        if isinstance(value, _PickledArray):
            return value.build_array()
        if isinstance(value, list) and all(isinstance(item, int) for item in value):
            return np.array(value, np.int64)
        raise TypeError("not an array")
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InvalidPickleError("its data or labels are not an integer array") from error
