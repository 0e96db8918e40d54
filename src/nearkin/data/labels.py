"""Conversion of labels to integers, floats or strings, with the same spelling in training and test data."""

import re
from dataclasses import replace

import numpy as np

from nearkin.data.dataset import Dataset
from nearkin.data.spelling import NO_MATCH, match_spellings
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_shape, format_values

_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
MAX_EXACT_INTEGER = 2.0**53
UNLABELED = -1  # the label of every row in a Hugging Face test split whose labels are withheld


def convert_text_labels(labels: list[str]) -> np.ndarray:
    """Return int64 labels if every string is an integer in canonical form. Otherwise return the strings."""
    array = np.array(labels)
    return array.astype(np.int64) if all(map(_CANONICAL_INTEGER.fullmatch, labels)) else array


def convert_numeric_labels(labels: np.ndarray) -> np.ndarray:
    """Return the labels as int64 if that is exact, otherwise as float64."""
    if labels.dtype.kind != "f":
        return labels.astype(np.int64)
    labels = labels.astype(np.float64)
    are_integers = np.all((labels == np.rint(labels)) & (np.abs(labels) < MAX_EXACT_INTEGER))
    return labels.astype(np.int64) if are_integers else labels


def convert_array_labels(y: np.ndarray, row_count: int, source: str) -> np.ndarray:
    """Return one label for each of `row_count` rows, from a vector or from one-hot rows."""
    y = np.asarray(y)
    if y.shape in ((row_count, 1), (1, row_count)):
        y = y.reshape(-1)
    elif _is_one_hot(y):
        y = y.argmax(axis=1)
    if y.shape != (row_count,):
        raise InputError(f"{source} has {row_count:,} rows, but {format_shape(y.shape)} labels. Each row needs one.")
    if y.dtype.kind in "SU":
        return np.char.decode(y.astype(np.bytes_), "utf-8", "replace") if y.dtype.kind == "S" else y
    if not np.isfinite(y).all():
        raise InputError(f"{source}: the label of row {np.argmin(np.isfinite(y))} is not a finite number.")
    return convert_numeric_labels(y)


def _is_one_hot(y: np.ndarray) -> bool:
    return y.ndim == 2 and y.dtype.kind in "biuf" and bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def has_placeholder_labels(test: Dataset, training: Dataset) -> bool:
    """Return whether every test label is -1 although no training label is."""
    if test.y.dtype.kind != "i" or not (test.y == UNLABELED).all():
        return False
    return not (training.y.astype(str) == str(UNLABELED)).any()


def align_test_labels(test: Dataset, training: Dataset) -> Dataset:
    """Return the test set with its labels spelled as in the training set."""
    if test.y.dtype.kind in "if" and training.y.dtype.kind in "if":
        return test
    test_classes, codes = np.unique(test.y, return_inverse=True)
    spellings = [str(label) for label in test_classes]
    classes = np.unique(training.y)
    indices = match_spellings(spellings, [str(label) for label in classes])
    if training.schema.class_names and NO_MATCH in indices:
        classes = np.arange(len(training.schema.class_names))
        indices = match_spellings(spellings, training.schema.class_names)
    unknown = test_classes[np.array(indices) == NO_MATCH]
    if len(unknown) == len(test_classes) or (len(unknown) and classes.dtype.kind != "U"):
        raise InputError(
            f"The labels {format_values(unknown)} in {test.source} do not match those in {training.source}, "
            f"which are {format_values(classes)}. Spell them in the same way."
        )
    aligned = np.array(
        [spelling if index == NO_MATCH else classes[index] for index, spelling in zip(indices, spellings, strict=True)]
    )
    changed = [spelling for spelling, label in zip(spellings, aligned, strict=True) if spelling != str(label)]
    return replace(test, y=aligned[codes], notes=(*test.notes, *_describe_alignment(changed, unknown.tolist())))


def _describe_alignment(changed: list[str], unknown: list[str]) -> list[str]:
    notes = []
    if changed:
        notes.append(f"Matched the test labels {format_values(changed)} to their spelling in training.")
    if unknown:
        notes.append(f"No training row has the test labels {format_values(unknown)}, so their rows count as errors.")
    return notes
