"""The public reading functions: `read` for labeled data, `read_batches` for input to predict on."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.data.dataset import Dataset
from nearkin.data.images import ImageReader, is_image_path
from nearkin.data.labels import align_test_labels, has_placeholder_labels
from nearkin.data.normalization import is_dataframe
from nearkin.data.options import ColumnReference, Mode, Options, Reader
from nearkin.data.schema import Kind, Schema
from nearkin.data.sources import Source, open_source
from nearkin.data.task import infer_task
from nearkin.runtime.errors import InputError, format_parameter


def read(
    source: Source,
    label: ColumnReference | None = None,
    *,
    test: Source | None = None,
    ignore: Sequence[ColumnReference] | int = (),
    keep: Sequence[ColumnReference] | int = (),
    categorical: Sequence[ColumnReference] | int = (),
    group: ColumnReference | None = None,
    time: ColumnReference | None = None,
    na_values: Sequence[str | float] | float = (),
    kind: Kind | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    size: tuple[int, int] | int | None = None,
    mode: Mode | None = None,
    memory: int | None = None,
    requires_labels: bool = True,
) -> Dataset:
    """Read labeled data from a file, a directory, a named data set or a DataFrame.

    Parameters
    ----------
    source : path, str, DataFrame or (X, y)
        A table, arrays, a directory of images with one subdirectory per class, or one of "digits", "mnist",
        "fashion-mnist" and "cifar10". A DataFrame may be pandas', Polars' or Arrow's.
    label : str or int, optional
        The label column: a name, or a zero-based position, with -1 for the last. For arrays, also the file or the key
        that holds the labels.
    test : path, str, DataFrame or (X, y), optional
        A test set, read in the same way. It replaces any test set that `source` includes.
    ignore, keep, categorical : sequence of str or int
        Columns to leave out; to use as features although they look like identifiers, subjects or dates; to read as
        categories, exactly as spelled.
    group : str or int, optional
        The column that identifies each row's subject. Inferred by default.
    time : str or int, optional
        The column that orders the rows in time. Inferred by default.
    na_values : sequence of str or number
        Additional spellings of a missing value in a table.
    kind : {"images", "vectors", "table", "text"}, optional
        What the rows are. Inferred by default.
    header, separator, decimal, encoding, sheet : optional
        The format of a table. Inferred by default.
    size : (height, width) or int, optional
        The shape that images are scaled to fit. With one number, image files keep their aspect ratios and are returned
        as a list, each downscaled until its shorter side is at most `size`.
    mode : {"gray", "color"}, optional
        By default, color if any image has color. "grey" and "colour" are accepted too.
    memory : int, optional
        The memory budget in bytes. An array file that does not fit in half of it is memory-mapped.
    requires_labels : bool, default=True
        If False, data without evident labels is read with `y=None`.

    Returns
    -------
    Dataset
        With `X`, `y`, `test`, and `notes` that say what was skipped or inferred.

    Raises
    ------
    InputError
        If the data is corrupt or ambiguous. The message names the location and the cause.
    """
    options = Options(
        label=label,
        ignore=_convert_to_tuple(ignore),
        keep=_convert_to_tuple(keep),
        categorical=_convert_to_tuple(categorical),
        group=group,
        time=time,
        na_values=tuple(map(str, _convert_to_tuple(na_values))),
        kind=kind,
        header=header,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
        size=size,
        mode=mode,
        memory=memory,
        requires_labels=requires_labels,
    )
    training_reader, test_reader = open_source(source, options)
    training = training_reader.read_training()
    _validate_table_options(training, options)
    if training.y is not None and training.task is None:
        training = replace(training, task=infer_task(training.y))
    if test is not None:
        test_reader = _open_test_source(test, training.schema, options)
    if test_reader is None:
        return training
    test_data = test_reader.read_test(training.schema)
    return _attach_test_set(training, test_data, options, is_explicit=test is not None)


def read_batches(
    sources: Source | Sequence[Source],
    schema: Schema,
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    na_values: Sequence[str | float] | float = (),
    memory: int | None = None,
) -> Iterator[Dataset]:
    """Read input for prediction as the training data was read, in batches of bounded size.

    Parameters
    ----------
    sources : source, or sequence of sources
        Anything that `read` takes, and image files. Labels are ignored. If a source has a test set, that is read.
    schema : Schema
        The training data's schema.
    header, separator, decimal, encoding, sheet, na_values, memory : optional
        As for `read`.
    """
    options = Options(
        header=header,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        sheet=sheet,
        na_values=tuple(map(str, _convert_to_tuple(na_values))),
        memory=memory,
    )
    if isinstance(sources, str | os.PathLike) or is_dataframe(sources):
        sources = [sources]
    for are_image_files, consecutive_sources in groupby(sources, _is_image_file):
        if are_image_files:
            paths = list(map(str, consecutive_sources))
            yield from ImageReader.from_files(paths, options).iterate_batches(schema)
            continue
        for source in consecutive_sources:
            training_reader, test_reader = open_source(source, options, is_for_prediction=True)
            yield from (test_reader or training_reader).iterate_batches(schema)


def _convert_to_tuple(values: Any) -> tuple[Any, ...]:
    return (values,) if np.isscalar(values) else tuple(values)


def _is_image_file(source: Source) -> bool:
    return isinstance(source, str | os.PathLike) and is_image_path(source) and Path(source).is_file()


def _validate_table_options(training: Dataset, options: Options) -> None:
    """Raise if the reader could not apply `group` or `time`, since the split would silently ignore them."""
    for name, column, values in (("group", options.group, training.groups), ("time", options.time, training.times)):
        if column is not None and values is None:
            raise InputError(
                f"{format_parameter(name)} names a column of a table, but {training.source} is not a table."
            )


def _open_test_source(test: Source, schema: Schema, options: Options) -> Reader:
    is_label_file = isinstance(options.label, str) and not schema.columns and Path(options.label).suffix
    if is_label_file:  # it holds the training labels only
        options = replace(options, label=None)
    reader, nested_test_reader = open_source(test, options)
    return nested_test_reader or reader


def _attach_test_set(training: Dataset, test: Dataset, options: Options, is_explicit: bool) -> Dataset:
    if training.y is None or test.y is None or has_placeholder_labels(test, training):
        if not options.requires_labels:
            return replace(training, test=replace(test, y=None))
        if is_explicit:
            raise InputError(f"{test.source} has no labels, so it cannot be a test set. Label it with nearkin predict.")
        note = f"Left out the test rows in {test.source}: they have no labels."
        return replace(training, notes=(*training.notes, note))
    test = replace(align_test_labels(test, training), task=training.task)
    return replace(training, test=test, notes=tuple(dict.fromkeys([*training.notes, *test.notes])))
