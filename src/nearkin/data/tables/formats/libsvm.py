"""LIBSVM and SVMlight text, parsed by scikit-learn. An absent feature is 0."""

import io
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
lazy from sklearn.datasets import load_svmlight_file

from nearkin.data.schema import Schema
from nearkin.data.streams import translate_errors
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.formats.text import iterate_chunks, resolve_encoding
from nearkin.data.tables.inference.layout import MAX_COLUMN_COUNT
from nearkin.data.tables.parsing.lists import split_into_columns
from nearkin.data.tables.raw_table import ColumnMetadata, RawTable, ReadRequest
from nearkin.runtime.errors import InputError

SUFFIXES = (".libsvm", ".svm", ".svmlight")
MAX_CELL_COUNT = 2**28

_LINE = re.compile(rb"\s*[-+]?[0-9.,e]+([ \t]+qid:\d+)?(?P<pairs>([ \t]+\d+:[-+0-9.eE]+)*)[ \t]*(#.*)?")
_TIMES_OF_DAY = re.compile(rb"([ \t]+\d\d?:\d\d)?")
_FEATURE_NAME = re.compile(r"feature ([0-9]{1,6})")


def is_libsvm(file: TableFile, prefix: bytes) -> bool:
    """Return whether each line is a number followed by index:value pairs."""
    if file.name.suffix in SUFFIXES:
        return True
    lines = prefix.removeprefix(b"\xef\xbb\xbf").splitlines()
    if not prefix.endswith(b"\n"):  # the last line may be cut off
        lines = lines[:-1] or [prefix.rpartition(b" ")[0]]
    matches = [_LINE.fullmatch(line) for line in lines if line.strip() and not line.startswith(b"#")]
    return all(matches) and any(match and not _TIMES_OF_DAY.fullmatch(match["pairs"]) for match in matches)


def read_libsvm(file: TableFile, request: ReadRequest) -> Iterator[RawTable]:
    encoding, _ = resolve_encoding(file, request.options)
    content = "".join(text for text, _ in iterate_chunks(file, encoding)).encode()
    with translate_errors(
        (ValueError, OverflowError), f"{file} is not valid LIBSVM text", "Fix it, or save it as CSV."
    ):
        matrix, labels = load_svmlight_file(io.BytesIO(content), zero_based=True)
    if request.schema is None:
        feature_numbers = range(0 if 0 in matrix.indices else 1, matrix.shape[1])
    else:
        feature_numbers = _get_training_feature_numbers(request.schema, is_zero_based=0 in matrix.indices)
    _validate_dense_size(file, row_count=len(labels), feature_count=len(feature_numbers))
    names = [f"feature {number}" for number in feature_numbers]
    if request.schema is not None and not _has_numbered_features(request.schema):  # trained on another format
        names = [column.name for column in request.schema.features] or names
        if matrix.shape[1] > feature_numbers.stop:
            raise InputError(
                f"{file} has feature {matrix.shape[1] - 1:,}, but the training data has {len(names):,} features."
            )
    matrix.resize(len(labels), feature_numbers.stop)
    label_name = request.schema.label if request.schema and request.schema.label else "label"
    yield RawTable(
        source=str(file),
        header=[label_name, *names],
        columns=[pa.chunked_array([labels]), *split_into_columns(matrix[:, feature_numbers.start :].toarray())],
        line_numbers=np.arange(1, len(labels) + 1),
        metadata={0: ColumnMetadata(is_label=True)},
    )


def _validate_dense_size(file: TableFile, row_count: int, feature_count: int) -> None:
    if feature_count > MAX_COLUMN_COUNT or row_count * feature_count > MAX_CELL_COUNT:
        raise InputError(
            f"{file} has {row_count:,} rows of {feature_count:,} features. The limits are "
            f"{MAX_COLUMN_COUNT:,} features and {MAX_CELL_COUNT:,} values. "
            "Pass it to an estimator as a sparse matrix instead."
        )


def _has_numbered_features(schema: Schema) -> bool:
    return bool(schema.features) and all(_FEATURE_NAME.fullmatch(column.name) for column in schema.features)


def _get_training_feature_numbers(schema: Schema, is_zero_based: bool) -> range:
    """Return the features that the training data has. This file may lack the last ones, or have more."""
    if _has_numbered_features(schema):
        return range(max(int(column.name.split()[1]) for column in schema.features) + 1)
    first = 0 if is_zero_based else 1
    return range(first, first + (len(schema.features) or int(np.prod(schema.shape))))
