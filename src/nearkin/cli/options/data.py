"""The options that say what to read."""

import re
from typing import Annotated, Any, Literal

import typer

from nearkin.cli.options.groups import drop_none_values, include_options, make_option
from nearkin.cli.output.terminal import print_notice
from nearkin.runtime.errors import InputError
from nearkin.workflow.config import DataSource, SearchSpace
lazy from nearkin.workflow.task import Task, load_task

READING = "Reading"
LIMITS = "Row limits"
SIZE_PATTERN = re.compile(r"\s*(?P<height>\d+)\s*(?:[xX×]\s*(?P<width>\d+)\s*)?")

DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="A file, a directory, or digits, mnist, fashion-mnist or cifar10.")
]
TextList = list[str] | None


def get_table_format(
    header: Annotated[
        bool | None, make_option(READING, "", "Whether the first line names the columns.", "--header/--no-header")
    ] = None,
    separator: Annotated[str | None, make_option(READING, "CHAR", "The field separator.")] = None,
    decimal: Annotated[str | None, make_option(READING, "CHAR", "The decimal separator.")] = None,
    encoding: Annotated[str | None, make_option(READING, "NAME", "The text encoding, such as utf-8 or gbk.")] = None,
    sheet: Annotated[str | None, make_option(READING, "NAME", "The sheet of a workbook.")] = None,
    na_values: Annotated[TextList, make_option(READING, "TEXT", "Text that means a missing value. Repeatable.")] = None,
) -> dict[str, Any]:
    return drop_none_values(
        header=header, separator=separator, decimal=decimal, encoding=encoding, sheet=sheet, na_values=na_values
    )


def _parse_image_size(text: str) -> tuple[int, int]:
    if not (match := SIZE_PATTERN.fullmatch(text)):
        raise InputError(f'--size must be a height and a width, such as 32x32, got "{text}".')
    return int(match["height"]), int(match["width"] or match["height"])


def get_column_options(
    label: Annotated[
        str | None, make_option(READING, "COLUMN", "The label column's name, or its index from 0; -1 is the last.")
    ] = None,
    ignore: Annotated[TextList, make_option(READING, "COLUMNS", "Leave out columns, such as Age,Fare.")] = None,
    keep: Annotated[TextList, make_option(READING, "COLUMNS", "Use columns that would be left out.")] = None,
    categorical: Annotated[TextList, make_option(READING, "COLUMNS", "Read columns as categories.")] = None,
    kind: Annotated[
        Literal["images", "vectors", "table", "text"] | None,
        make_option(READING, "NAME", "images, vectors, table or text."),
    ] = None,
    size: Annotated[str | None, make_option(READING, "HxW", "The shape that images are resized to fit.")] = None,
    mode: Annotated[
        Literal["gray", "grey", "color", "colour"] | None, make_option(READING, "NAME", "gray or color.")
    ] = None,
) -> dict[str, Any]:
    return drop_none_values(
        label=label,
        ignore=ignore,
        keep=keep,
        categorical=categorical,
        kind=kind,
        size=None if size is None else _parse_image_size(size),
        mode=mode,
    )


def _get_split_options(
    test: Annotated[str | None, make_option(READING, "DATA", "A test set.")] = None,
    group: Annotated[
        str | None, make_option(READING, "COLUMN", "Rows with the same value stay on one side of every split.")
    ] = None,
    time: Annotated[str | None, make_option(READING, "COLUMN", "Split chronologically by this column.")] = None,
) -> dict[str, Any]:
    return drop_none_values(test=test, group=group, time=time)


def get_data_source(
    data: DataArgument,
    column_options: dict[str, Any] = include_options(get_column_options),
    split_options: dict[str, Any] = include_options(_get_split_options),
    table_format: dict[str, Any] = include_options(get_table_format),
    limit_train: Annotated[int | None, make_option(LIMITS, "N", "Use the first N training rows.", min=1)] = None,
    limit_test: Annotated[int | None, make_option(LIMITS, "N", "Use the first N test rows.", min=1)] = None,
    train_per_class: Annotated[
        int | None, make_option(LIMITS, "N", "Use the first N training rows of each class.", min=1)
    ] = None,
    test_per_class: Annotated[
        int | None, make_option(LIMITS, "N", "Use the first N test rows of each class.", min=1)
    ] = None,
) -> DataSource:
    read_options = column_options | split_options | table_format
    return DataSource(data, read_options, limit_train, limit_test, train_per_class, test_per_class)


def load_task_with_notices(
    source: DataSource, space: SearchSpace, test_fraction: float | None = None, requires_labels: bool = True
) -> Task:
    """Call `load_task`, and print its notes."""
    task = load_task(source, space, test_fraction, requires_labels)
    print_notice(*task.notes)
    train = task.train
    uses_raw_pixels = train.kind == "images" and not (space.tune or "features" in space.values)
    if uses_raw_pixels and train.names is not None and train.y is not None:
        print_notice("Using raw pixels. Far better: --features handwriting for writing, patches or dinov2 for photos.")
    return task
