"""Deciding from their names which arrays are rows, which are their labels, and which are the test set.

The names are file names, such as train-images-idx3-ubyte.gz and y_test.npy, or the keys of an NPZ file.
"""

import re
from collections.abc import Callable, Iterable

import numpy as np

from nearkin.data.arrays.reader import ArrayReader, ArrayReaderPair
from nearkin.data.options import Options
from nearkin.data.spelling import TEST_SPLIT_NAMES
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_values

type ArrayLoaders = dict[str, Callable[[], np.ndarray]]
# The words of a name other than its role and its format, such as ("train",). Rows and their labels share them.
type SplitKey = tuple[str, ...]

_ROWS_WORD = re.compile(r"x|images?|imgs?|data|features?|feats|embeddings?|embs?|vectors|inputs")
_LABELS_WORD = re.compile(r"y|labels?|targets?|class|classes")
_FORMAT_WORD = re.compile(r"idx\d?|ubyte|gz|npy")
_IMPLICIT_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=^[XYxy])(?=train|test)")
_POSITIONAL_KEYS = ["arr_0", "arr_1"]  # from numpy.savez(file, X, y)
_MAX_LISTED_NAMES = 8


def find_labels_name(rows_name: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that contains the labels of the array `rows_name`, or None."""
    split_key = _get_split_key(rows_name)
    matches = [name for name in names if name != rows_name and _is_labels(name) and _get_split_key(name) == split_key]
    # Beside an array named "labels", one named "classes" contains the class names.
    return min(matches, key=lambda name: "class" in name.lower(), default=None)


def open_paired_arrays(loaders: ArrayLoaders, source: str, options: Options) -> ArrayReaderPair:
    """Return a reader for the training set and, if there is one, for the test set."""

    def make_reader(rows_name: str, labels_name: str | None) -> ArrayReader:
        return ArrayReader(loaders[rows_name](), loaders[labels_name]() if labels_name else None, source, options)

    explicit_labels_name = str(options.label) if options.label in loaders else None
    training_name, test_name = _find_split_names(loaders, explicit_labels_name, source)
    if training_name is None:
        training_name, labels_name = _pair_by_elimination(loaders, explicit_labels_name, source)
        return make_reader(training_name, labels_name), None
    if explicit_labels_name:
        return make_reader(training_name, explicit_labels_name), None
    test_reader = make_reader(test_name, find_labels_name(test_name, loaders)) if test_name else None
    return make_reader(training_name, find_labels_name(training_name, loaders)), test_reader


def _find_split_names(loaders: ArrayLoaders, labels_name: str | None, source: str) -> tuple[str | None, str | None]:
    """Return the names of the training rows and the test rows, among the names that identify an array as rows."""
    names_by_split: dict[SplitKey, str] = {}
    for name in loaders:
        if name != labels_name and _is_rows(name, loaders):
            first_name = names_by_split.setdefault(_get_split_key(name), name)
            # Equal words mean the same file, once compressed and once not.
            if _split_words(first_name) != _split_words(name):
                raise _make_ambiguity_error(loaders, source)
    test_names = [name for word in TEST_SPLIT_NAMES for split_key, name in names_by_split.items() if word in split_key]
    training_names = [name for name in names_by_split.values() if name not in test_names]
    if len(training_names) > 1:
        raise _make_ambiguity_error(loaders, source)
    test_name = test_names[0] if test_names else None
    return (training_names[0], test_name) if training_names else (test_name, None)


def _pair_by_elimination(loaders: ArrayLoaders, labels_name: str | None, source: str) -> tuple[str, str | None]:
    """Return the names of the rows and the labels where no name identifies the rows."""
    other_names = [name for name in loaders if name != labels_name and not _is_labels(name)]
    if other_names == _POSITIONAL_KEYS:
        return other_names[0], other_names[1]
    if len(other_names) != 1:
        raise _make_ambiguity_error(loaders, source)
    return other_names[0], labels_name or next(filter(_is_labels, loaders), None)


def _make_ambiguity_error(loaders: ArrayLoaders, source: str) -> InputError:
    return InputError(
        f"{source} contains {format_values(loaders, _MAX_LISTED_NAMES)}, and which array has the rows is ambiguous. "
        "Name the arrays X and y, or X_train, y_train, X_test and y_test, or pass the one file that has the rows."
    )


def _split_words(name: str) -> list[str]:
    words = re.split(r"[\W_]+", _IMPLICIT_WORD_BOUNDARY.sub(" ", name).lower())
    return [word for word in words if word and not _FORMAT_WORD.fullmatch(word)]


def _is_labels(name: str) -> bool:
    return any(map(_LABELS_WORD.fullmatch, _split_words(name)))


def _is_rows(name: str, names: Iterable[str]) -> bool:
    if _is_labels(name):
        return False
    return any(map(_ROWS_WORD.fullmatch, _split_words(name))) or find_labels_name(name, names) is not None


def _get_split_key(name: str) -> SplitKey:
    words = (word for word in _split_words(name) if not _ROWS_WORD.fullmatch(word) and not _LABELS_WORD.fullmatch(word))
    return tuple(sorted(words))
