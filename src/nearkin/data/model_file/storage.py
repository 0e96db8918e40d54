"""The public functions that save and load a model file."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nearkin.data.model_file.codec import Decoder, Encoder
from nearkin.data.model_file.container import ContainerReader, FilePath, make_corrupt_file_error, write_container
from nearkin.data.model_file.estimators import infer_schema, validate_savable
from nearkin.data.model_file.registry import INDEX_NAME, get_stored_name
from nearkin.data.normalization import attach_input_normalizer
from nearkin.data.schema import Schema
from nearkin.runtime.errors import InputError, format_parameter

_INDEX_OPTION_NAMES = frozenset({"algorithm", "n_jobs", "split", "memory", "device"})
_MAX_MESSAGE_LENGTH = 300
# What rebuilding objects from a description with valid checksums but invalid values can raise.
_DECODING_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, StopIteration)


@dataclass(frozen=True)
class SavedModel:
    """The content of a model file.

    Attributes
    ----------
    model : estimator, Pipeline or Index
    schema : Schema or None
        How to read the model's input. If none was saved, it is inferred from the first step where possible.
    metadata : dict
    """

    model: Any
    schema: Any
    metadata: dict[str, Any]


def save(model: Any, path: FilePath, *, schema: Schema | None = None, metadata: dict[str, Any] | None = None) -> None:
    """Save a fitted model or an index atomically: after a failure, an existing file at `path` is intact.

    Parameters
    ----------
    model : estimator, Pipeline or Index
        Made of nearkin's classes and the scikit-learn classes that docs/model-file.md lists.
    path : path
    schema : Schema, optional
        The schema of the training data, with which `nearkin predict` reads its input.
    metadata : dict, optional
        JSON values and non-object arrays, nested to any depth.

    Raises
    ------
    InputError
        If the model is not fitted, or contains an object that only a pickle could store.
    """
    validate_savable(model)
    encoder = Encoder()
    document = {
        "model": encoder.encode(model, "The model"),
        "schema": schema.to_json() if schema else None,
        "metadata": encoder.encode(metadata or {}, "The metadata"),
    }
    write_container(path, document, encoder.arrays)


def open_model(path: FilePath, *, verify: bool = True, **index_options: Any) -> SavedModel:
    """Load a model with its schema and metadata. The parameters are those of `load`."""
    if unknown_names := index_options.keys() - _INDEX_OPTION_NAMES:
        raise TypeError(f"got an unexpected keyword argument {min(unknown_names)!r}")
    with Path(path).open("rb") as file:
        container = ContainerReader(file, path, verify_mapped=verify)
        try:
            return _decode_saved_model(container, index_options)
        except InputError as error:
            if str(error).startswith(f"{path} "):
                raise
            raise InputError(f"{path}: {textwrap.shorten(str(error), _MAX_MESSAGE_LENGTH)}") from error
        except _DECODING_ERRORS as error:
            raise make_corrupt_file_error(path, "its description is inconsistent") from error


def load(path: FilePath, *, verify: bool = True, **index_options: Any) -> Any:
    """Load a model or an index that `save` or `nearkin fit` wrote.

    Arrays are read into memory, so later changes to the file have no effect. Only an array larger than half of the
    model's `memory` budget (1 GiB by default) is memory-mapped; a search raises if its file has been modified.

    Parameters
    ----------
    path : path
    verify : bool, default=True
        False skips the checksums of memory-mapped arrays, which saves one pass over them. All others are verified.
    **index_options
        For an `Index`: `algorithm`, `n_jobs`, `split`, `memory` and `device`, which never change its results.
        For an estimator: only `memory`, which replaces its saved budget in the choice of the arrays to map.

    Raises
    ------
    InputError
        If the file is truncated, corrupt, not a model file, or in a newer format.
    """
    return open_model(path, verify=verify, **index_options).model


def _decode_saved_model(container: ContainerReader, index_options: dict[str, Any]) -> SavedModel:
    document = container.document
    decoder = Decoder(container, index_options)
    model = decoder.decode(document["model"])
    validate_savable(model)
    index_only_names = index_options.keys() - {"memory"}
    if index_only_names and get_stored_name(model) != INDEX_NAME:
        raise InputError(
            f"It contains an estimator, and {format_parameter(min(index_only_names))} applies only to an Index. "
            "Call set_params after loading."
        )
    metadata = decoder.decode(document["metadata"])
    if not isinstance(metadata, dict):
        raise TypeError("metadata is not a dict")
    if not document["schema"]:
        return SavedModel(model, infer_schema(model), metadata)
    schema = Schema.from_json(document["schema"])
    attach_input_normalizer(model, schema)
    return SavedModel(model, schema, metadata)
