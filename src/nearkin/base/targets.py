"""Immutable, encoded training targets: class labels or regression values, with one or more outputs."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
lazy from sklearn.exceptions import DataConversionWarning

from nearkin.base.serializable import State, export_labels, get_stored_array, make_corrupt_state_error, restore_labels
from nearkin.runtime.errors import InputError

type ClassWeight = str | dict[Any, float] | list[dict[Any, float]] | None
type RowSelection = np.ndarray | slice

ALL_ROWS = slice(None)


@dataclass(frozen=True)
class ClassTargets:
    """Class labels, encoded as indices into the sorted classes of each output."""

    classes: list[np.ndarray]
    codes: np.ndarray  # int64, of shape (outputs, rows)

    @classmethod
    def from_array(cls, y: np.ndarray) -> Self:
        """Encode labels of shape (rows,) or (rows, outputs)."""
        if y.ndim == 2 and y.shape[1] == 1:
            message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
        classes, codes = zip(*map(_encode_labels, y.reshape(len(y), -1).T), strict=True)
        return cls(list(classes), np.array(codes, np.int64))

    @classmethod
    def from_state(cls, state: State, row_count: int) -> Self:
        """Restore the result of `export_state`."""
        codes = get_stored_array(state, "codes", "iu", (None, row_count)).astype(np.int64, order="C")
        classes = [restore_labels(state.get(f"classes_{output}")) for output in range(len(codes))]
        class_counts = [len(output_classes) for output_classes in classes]
        if not classes or codes.min() < 0 or (codes.max(axis=1) >= class_counts).any():
            raise make_corrupt_state_error("codes")
        return cls(classes, codes)

    @property
    def output_count(self) -> int:
        return len(self.classes)

    def export_state(self) -> State:
        classes = {f"classes_{output}": export_labels(labels) for output, labels in enumerate(self.classes)}
        return {"codes": self.codes.astype(np.min_scalar_type(self.codes.max())), **classes}

    def concatenate(self, other: Self) -> Self:
        """Return these rows followed by those of `other`, encoded with the union of the classes."""
        _validate_output_count(self.output_count, other.output_count)
        row_count = self.codes.shape[1]
        classes = []
        codes = np.empty((self.output_count, row_count + other.codes.shape[1]), np.int64)
        for output, (old_classes, new_classes) in enumerate(zip(self.classes, other.classes, strict=True)):
            merged_classes, old_code_map = _merge_classes(old_classes, new_classes)
            classes.append(merged_classes)
            old_codes = self.codes[output]
            codes[output, :row_count] = old_codes if old_code_map is None else old_code_map.take(old_codes)
            codes[output, row_count:] = merged_classes.searchsorted(new_classes).take(other.codes[output])
        return type(self)(classes, codes)

    def add_classes(self, classes: Any) -> Self:
        """Return the same rows with additional classes: one sequence, or one per output."""
        classes_by_output = classes if self.output_count > 1 else [classes]
        sorted_classes = [_encode_labels(np.asarray(labels))[0] for labels in classes_by_output]
        return self.concatenate(type(self)(sorted_classes, np.empty((len(sorted_classes), 0), np.int64)))

    def select_rows(self, rows: RowSelection) -> Self:
        """Return the selected rows, without the classes that no longer occur."""
        classes = []
        codes = []
        for output_classes, output_codes in zip(self.classes, self.codes, strict=True):
            selected_codes = output_codes[rows]
            is_present = np.zeros(len(output_classes), bool)
            is_present[selected_codes] = True
            classes.append(output_classes[is_present])
            codes.append((is_present.cumsum() - 1).take(selected_codes))
        return type(self)(classes, np.array(codes, np.int64))

    def decode_rows(self, rows: Any) -> np.ndarray:
        """Return the original labels of the rows. Multiple outputs form the last axis."""
        columns = [classes[codes[rows]] for classes, codes in zip(self.classes, self.codes, strict=True)]
        return np.stack(columns, axis=-1) if len(columns) > 1 else columns[0]

    def compute_row_weights(
        self, sample_weight: np.ndarray | None, class_weight: ClassWeight, training_rows: RowSelection = ALL_ROWS
    ) -> list[np.ndarray | None]:
        """Return, per output, each row's sample weight times its class weight, or None if both are absent.

        `class_weight="balanced"` equalizes the total weights of the classes among `training_rows`.
        """
        if class_weight is None:
            return [sample_weight] * self.output_count
        by_output = class_weight if isinstance(class_weight, list) else [class_weight] * self.output_count
        is_valid = all(isinstance(weights, dict) or weights == "balanced" for weights in by_output)
        if len(by_output) != self.output_count or not is_valid:
            raise InputError(
                f"A class_weight list must have one dict for each of the {self.output_count} columns of y, "
                f"got {class_weight!r}."
            )
        training_weight = None if sample_weight is None else sample_weight[training_rows]
        row_weights: list[np.ndarray | None] = []
        for classes, codes, weights in zip(self.classes, self.codes, by_output, strict=True):
            if isinstance(weights, dict):
                class_weights = _look_up_class_weights(weights, classes)
            else:
                class_weights = compute_balanced_class_weights(codes[training_rows], len(classes), training_weight)
            row_weights.append(class_weights[codes] * (1 if sample_weight is None else sample_weight))
        return row_weights


@dataclass(frozen=True)
class RegressionTargets:
    """Regression targets."""

    values: np.ndarray  # float64, of shape (rows, outputs)
    is_1d: bool  # whether y was 1-D, in which case predictions are too

    @classmethod
    def from_array(cls, y: np.ndarray) -> Self:
        """Copy targets of shape (rows,) or (rows, outputs)."""
        try:
            values = np.array(y, np.float64, order="C").reshape(len(y), -1)
        except (TypeError, ValueError) as error:
            raise InputError(f"y must be numeric for a regressor ({error}). Use a classifier.") from error
        if not np.isfinite(values).all():
            raise InputError(f"y has NaN or infinity in row {np.argwhere(~np.isfinite(values))[0, 0]}.")
        return cls(values, y.ndim == 1)

    @classmethod
    def from_state(cls, state: State, row_count: int) -> Self:
        """Restore the result of `export_state`."""
        is_1d = bool(state.get("flat"))
        values = get_stored_array(state, "targets", "f", (row_count, 1 if is_1d else None))
        return replace(cls.from_array(values), is_1d=is_1d)

    @property
    def output_count(self) -> int:
        return self.values.shape[1]

    def export_state(self) -> State:
        return {"targets": self.values, "flat": self.is_1d}

    def concatenate(self, other: Self) -> Self:
        """Return these rows followed by those of `other`."""
        _validate_output_count(self.output_count, other.output_count)
        return replace(self, values=np.concatenate([self.values, other.values]))

    def select_rows(self, rows: RowSelection) -> Self:
        return replace(self, values=self.values[rows])

    def decode_rows(self, rows: Any) -> np.ndarray:
        """Return a copy of the targets of the rows."""
        return self.restore_shape(self.values[rows]).copy()

    def restore_shape(self, values: np.ndarray) -> np.ndarray:
        """Drop the output axis of `values` if y had none."""
        return values[..., 0] if self.is_1d else values


def compute_balanced_class_weights(
    codes: np.ndarray, class_count: int, sample_weight: np.ndarray | None = None
) -> np.ndarray:
    """Return the weight of each class that gives all classes the same total. An absent class gets 0."""
    class_totals = np.bincount(codes, sample_weight, class_count)
    mean_total = class_totals.sum() / np.count_nonzero(class_totals)
    return mean_total / np.where(class_totals > 0, class_totals, np.inf)


def _look_up_class_weights(class_weight: dict[Any, float], classes: np.ndarray) -> np.ndarray:
    labels = classes.tolist()
    unknown_labels = class_weight.keys() - set(labels)
    # As in scikit-learn, extra keys are accepted if every class has a weight: a fold may lack some classes.
    if unknown_labels and not class_weight.keys() >= set(labels):
        raise InputError(f"class_weight has the key {unknown_labels.pop()!r}, which is not a label in y.")
    weights = np.array([class_weight.get(label, 1) for label in labels], np.float64)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError(f"class_weight values must be finite and >= 0, got {class_weight!r}.")
    return weights


def _encode_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `np.unique(labels, return_inverse=True)`, but faster, because only the distinct labels are sorted."""
    try:
        if labels.dtype == object:
            code_by_label = {label: code for code, label in enumerate(sorted(set(labels)))}
            classes = np.fromiter(code_by_label, object, len(code_by_label))
            codes = np.fromiter(map(code_by_label.get, labels), np.int64, len(labels))
        else:
            classes = np.unique(labels)
            codes = classes.searchsorted(labels)
    except TypeError as error:
        raise _make_unsortable_labels_error(error) from error
    if classes.dtype.kind in "fO" and any(isinstance(label, float | np.floating) and label % 1 for label in classes):
        raise InputError("Unknown label type: continuous. Use a regressor, or convert the labels to strings.")
    return classes, codes


def _merge_classes(old_classes: np.ndarray, new_classes: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Merge two sorted arrays of classes in linear time.

    Returns the union and the new code of each old class, or None if no class was inserted.
    """
    try:
        # NumPy would promote numbers to strings. As objects, comparing the two raises TypeError instead.
        is_mixed = (old_classes.dtype.kind == "U") != (new_classes.dtype.kind == "U")
        dtype = np.dtype(object) if is_mixed else np.result_type(old_classes, new_classes)
        old_classes = old_classes.astype(dtype, copy=False)
        new_classes = new_classes.astype(dtype, copy=False)
        positions = old_classes.searchsorted(new_classes)
    except TypeError as error:
        raise _make_unsortable_labels_error(error) from error
    is_inserted = old_classes.take(positions, mode="clip") != new_classes
    if not is_inserted.any():
        return old_classes, None
    positions = positions[is_inserted]
    old_code_map = np.delete(np.arange(len(old_classes) + len(positions)), positions + np.arange(len(positions)))
    return np.insert(old_classes, positions, new_classes[is_inserted]), old_code_map


def _make_unsortable_labels_error(cause: TypeError) -> InputError:
    return InputError(f"The labels can't be sorted ({cause}). Make them all strings or all numbers.")


def _validate_output_count(fitted_count: int, input_count: int) -> None:
    if fitted_count != input_count:
        raise InputError(f"y has {input_count} columns, but the estimator was fitted with {fitted_count}.")
