"""Conversion between one estimator or index and its stored parameters and state."""

import inspect
import re
import warnings
from typing import Any

import numpy as np
lazy from sklearn.exceptions import NotFittedError
lazy from sklearn.utils.validation import check_is_fitted

from nearkin.data.model_file.registry import INDEX_NAME, SKLEARN_CLASSES, get_stored_name, resolve_class
from nearkin.data.schema import Column, Schema, is_image_shape
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_value

type Attributes = dict[str, Any]

# `device` describes the machine, not the model.
_UNSTORED_PARAMETERS = frozenset({"device"})
# A Pipeline's `memory` names a directory from which it would load pickles.
_UNSTORED_SKLEARN_PARAMETERS = frozenset({"memory"})
# A random number generator, which only fitting uses.
_UNSTORED_SKLEARN_ATTRIBUTES = frozenset({"random_state_"})
# For each composite estimator, the attribute that lists its (name, estimator) pairs.
_CHILDREN_ATTRIBUTES = {"sklearn.Pipeline": "steps", "sklearn.FeatureUnion": "transformer_list"}
_ATTRIBUTE_NAME = re.compile(r"_?[a-z][a-z0-9_]*")
_MAX_FEATURE_COUNT = 2**24


def validate_savable(model: Any) -> None:
    """Raise `InputError` unless `model` is an index or a fitted estimator of a registered class."""
    stored_name = get_stored_name(model)
    if stored_name == INDEX_NAME:
        return
    model_class = type(model)
    if stored_name is None or not hasattr(model, "fit"):
        raise InputError(
            f"A {model_class.__module__}.{model_class.__name__} can't be saved. "
            "Save an Index, one of nearkin's estimators, or a Pipeline of the classes that docs/model-file.md lists."
        )
    try:
        check_is_fitted(model)
    except NotFittedError as error:
        raise InputError(f"The {model_class.__name__} is not fitted. Call fit before saving it.") from error


def serialize_estimator(stored_name: str, estimator: Any) -> tuple[Attributes, Attributes]:
    """Return the constructor parameters and the fitted state of `estimator`."""
    if stored_name == INDEX_NAME:
        return {}, estimator.export_state()
    if hasattr(estimator, "fit"):
        validate_savable(estimator)
    parameter_names = inspect.signature(type(estimator)).parameters
    is_sklearn = stored_name in SKLEARN_CLASSES
    unstored_names = _UNSTORED_SKLEARN_PARAMETERS if is_sklearn else _UNSTORED_PARAMETERS
    parameters = {name: getattr(estimator, name) for name in parameter_names if name not in unstored_names}
    state = _select_sklearn_state(type(estimator), vars(estimator)) if is_sklearn else estimator.export_state()
    return parameters, state


def deserialize_estimator(stored_name: str, parameters: Attributes, state: Attributes) -> Any:
    """Rebuild an estimator from untrusted values. A parameter that the file lacks takes its default."""
    estimator_class: Any = resolve_class(stored_name)
    if estimator_class is None:
        raise InputError(f"It contains the unknown class {format_value(stored_name)}. Upgrade nearkin.")
    if stored_name == INDEX_NAME:
        return estimator_class.from_state(state, **parameters)
    if stored_name in SKLEARN_CLASSES:
        return _deserialize_sklearn_estimator(stored_name, estimator_class, parameters, state)
    known_names = inspect.signature(estimator_class).parameters.keys() - _UNSTORED_PARAMETERS
    if unknown_names := parameters.keys() - known_names:
        raise InputError(
            f"Its {stored_name} has the unknown parameter {format_value(min(unknown_names))}. Upgrade nearkin."
        )
    estimator = estimator_class(**parameters)
    estimator.restore_state(state)
    return estimator


def _deserialize_sklearn_estimator(
    stored_name: str, estimator_class: type, parameters: Attributes, state: Attributes
) -> Any:
    # Unknown parameters are dropped, because scikit-learn removes deprecated ones.
    known_names = inspect.signature(estimator_class).parameters.keys() - _UNSTORED_SKLEARN_PARAMETERS
    estimator = estimator_class(**{name: value for name, value in parameters.items() if name in known_names})
    for name, value in _select_sklearn_state(estimator_class, state).items():
        setattr(estimator, name, value)
    if stored_name in _CHILDREN_ATTRIBUTES:
        for _, child in getattr(estimator, _CHILDREN_ATTRIBUTES[stored_name]):
            if not hasattr(child, "fit") and child not in (None, "passthrough", "drop"):
                raise TypeError("a step is not an estimator")
    elif hasattr(estimator, "n_features_in_"):
        _run_smoke_test(estimator)
    return estimator


def _select_sklearn_state(estimator_class: type, attributes: Attributes) -> Attributes:
    """Keep the fitted attributes (`name_` and `_name`) that shadow no parameter, method or property."""
    excluded_names = inspect.signature(estimator_class).parameters.keys() | _UNSTORED_SKLEARN_ATTRIBUTES
    return {
        name: value
        for name, value in attributes.items()
        if _ATTRIBUTE_NAME.fullmatch(name)
        and (name.startswith("_") or name.endswith("_"))
        and name not in excluded_names
        and not hasattr(estimator_class, name)
    }


def _run_smoke_test(estimator: Any) -> None:
    """Pass one row through a scikit-learn estimator, so that an invalid state fails on loading rather than in use."""
    if not 0 < estimator.n_features_in_ <= _MAX_FEATURE_COUNT:
        raise ValueError("n_features_in_ is out of range")
    row = np.zeros((1, estimator.n_features_in_))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        # LinearDiscriminantAnalysis cannot transform with the lsqr solver.
        if hasattr(estimator, "transform") and getattr(estimator, "solver", None) != "lsqr":
            estimator.transform(row)
        if hasattr(estimator, "predict"):
            estimator.predict(row)


def infer_schema(model: Any) -> Schema | None:
    """Infer the input schema from the fitted attributes of the model's first step, if they suffice."""
    step = _get_first_step(model)
    image_shape = tuple(getattr(step, "image_shape_", ()))
    if is_image_shape(image_shape) and step.index_.data.dtype == np.uint8:
        return Schema("images", image_shape)
    if hasattr(step, "columns_"):
        return _make_table_schema(step.columns_, step.categories_, getattr(step, "text_columns_", []))
    if hasattr(step, "feature_names_in_"):
        column_names = list(step.feature_names_in_)
        return _make_table_schema(column_names, getattr(step, "categories_", [None] * len(column_names)), [])
    return Schema("vectors", (step.n_features_in_,)) if hasattr(step, "n_features_in_") else None


def _get_first_step(model: Any) -> Any:
    while children_attribute := _CHILDREN_ATTRIBUTES.get(get_stored_name(model) or ""):
        estimators = [child for _, child in getattr(model, children_attribute) if hasattr(child, "fit")]
        model = estimators[0] if estimators else None
    return model


def _make_table_schema(column_names: list[str], categories_by_column: list[Any], text_columns: list[str]) -> Schema:
    columns = []
    for name, categories in zip(column_names, categories_by_column, strict=True):
        if name in text_columns:
            columns.append(Column(name, "text"))
        elif categories is None:
            columns.append(Column(name, "number"))
        else:
            columns.append(Column(name, "category", tuple(filter(None, map(str, categories)))))
    # The columns of an array are named by position.
    has_header = column_names[0] != "0"
    return Schema("table", (len(columns),), columns=tuple(columns), has_header=has_header)
