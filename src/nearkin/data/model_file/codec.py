"""Conversion between Python values and JSON, in which every object is a tag that names a non-JSON type."""

import math
from typing import Any

import numpy as np

from nearkin.base.serializable import export_labels, restore_labels
from nearkin.data.model_file.container import ContainerReader, is_storable_dtype
from nearkin.data.model_file.estimators import deserialize_estimator, serialize_estimator
from nearkin.data.model_file.registry import INDEX_NAME, NEARKIN_CLASSES, get_stored_name
from nearkin.runtime.errors import InputError
lazy from nearkin.search.memory_budget import parse_memory_size

type JsonValue = bool | int | float | str | list[JsonValue] | dict[str, JsonValue] | None

_MAX_RANGE_LENGTH = 10**6


class Encoder:
    """Encodes values as JSON, and collects in `arrays` the arrays that the JSON refers to by index."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._array_indices: dict[int, int] = {}

    def encode(self, value: object, location: str) -> Any:
        """Return the JSON form of `value`. `location` names it in error messages."""
        match value:
            case np.bool_() | np.number() | np.str_() if is_storable_dtype(value.dtype):
                return self.encode(value.item(), location)
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return self._encode_items(value, location)
            case tuple():
                return {"tuple": self._encode_items(value, location)}
            case range() if len(value) <= _MAX_RANGE_LENGTH:
                return {"range": [value.start, value.stop, value.step]}
            case dict():
                return {"dict": [self._encode_items(pair, location) for pair in value.items()]}
            case np.dtype() if is_storable_dtype(value):
                return {"dtype": value.name}
            case np.ndarray():
                return self._encode_array(value, location)
        return self._encode_estimator(value, location)

    def _encode_items(self, items: list[object] | tuple[object, ...], location: str) -> list[JsonValue]:
        # Long lists are mostly row names, which need no call each.
        return [item if type(item) is str else self.encode(item, location) for item in items]

    def _encode_array(self, array: np.ndarray, location: str) -> dict[str, object]:
        if array.dtype.kind in "OT" and array.ndim == 1:
            return {"objects": export_labels(list(array))}
        if not is_storable_dtype(array.dtype):
            raise _make_unsupported_value_error(location, f"an array of {array.dtype}")
        # `arrays` keeps each array alive, so that its id stays unique.
        if id(array) not in self._array_indices:
            self._array_indices[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return {"array": self._array_indices[id(array)]}

    def _encode_estimator(self, estimator: object, location: str) -> dict[str, object]:
        class_name = type(estimator).__name__
        stored_name = get_stored_name(estimator)
        if stored_name is None:
            raise _make_unsupported_value_error(location, f"a {class_name}")
        parameters, state = serialize_estimator(stored_name, estimator)
        return {
            "step": stored_name,
            "parameters": self._encode_attributes(parameters, class_name),
            "state": self._encode_attributes(state, class_name),
        }

    def _encode_attributes(self, attributes: dict[str, object], class_name: str) -> dict[str, JsonValue]:
        return {name: self.encode(value, f'"{name}" of {class_name}') for name, value in attributes.items()}


def _make_unsupported_value_error(location: str, description: str) -> InputError:
    return InputError(
        f"{location} contains {description}, which can't be saved without a pickle. "
        "Use plain values and the classes that docs/model-file.md lists."
    )


class Decoder:
    """Decodes the untrusted JSON of a model file, reading each array when it is first referred to."""

    def __init__(self, container: ContainerReader, index_options: dict[str, Any]) -> None:
        self._container = container
        self._index_options = index_options

    def decode(self, value: JsonValue, memory: int | None = None) -> Any:
        """Invert `Encoder.encode`. Arrays too large for the budget `memory` are mapped."""
        if isinstance(value, list):
            return [self.decode(item, memory) for item in value]
        return self._decode_tag(value, memory) if isinstance(value, dict) else value

    def _decode_tag(self, tag: dict[str, JsonValue], memory: int | None) -> Any:
        match tag:
            case {"float": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode(items, memory))
            case {"range": [int(start), int(stop), int(step)]} if len(range(start, stop, step)) <= _MAX_RANGE_LENGTH:
                return range(start, stop, step)
            case {"dict": list(pairs)}:
                return dict(self.decode(pairs, memory))
            case {"dtype": str(name)} if name.isalnum() and is_storable_dtype(np.dtype(name)):
                return np.dtype(name)
            case {"objects": list(labels)}:
                return restore_labels(labels)
            case {"array": int(index)}:
                return self._container.get_array(index, memory)
            case {"step": str(stored_name), "parameters": dict(parameters), "state": dict(state)}:
                return self._decode_estimator(stored_name, parameters, state)
        raise ValueError("unknown tag")

    def _decode_estimator(self, stored_name: str, parameters: dict[str, JsonValue], state: dict[str, JsonValue]) -> Any:
        # An index stores no parameters. Its caller supplies them, since they describe the machine.
        arguments = self._index_options if stored_name == INDEX_NAME else self._decode_attributes(parameters, None)
        saved_budget = arguments.get("memory") if stored_name in NEARKIN_CLASSES else None
        budget = self._index_options.get("memory") or saved_budget
        memory = None if budget is None else parse_memory_size(budget)
        return deserialize_estimator(stored_name, arguments, self._decode_attributes(state, memory))

    def _decode_attributes(self, attributes: dict[str, JsonValue], memory: int | None) -> dict[str, Any]:
        return {name: self.decode(value, memory) for name, value in attributes.items()}
