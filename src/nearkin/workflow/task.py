"""Reading a data source and splitting it into training rows and test rows."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearkin.data import Dataset, read
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value
from nearkin.workflow.config import DataSource, SearchSpace
from nearkin.workflow.model_selection.grouping import find_split_keys, find_test_overlap
from nearkin.workflow.model_selection.splitting import SplitKeys, select_first_rows, split_train_test
from nearkin.workflow.results import StageTimer
from nearkin.workflow.subsets import take_rows
lazy from nearkin.features import get_decode_size
lazy from nearkin.search.memory_budget import parse_memory_size

# Numeric labels with more distinct values than this could be a regression target, so a note names the task.
MAX_OBVIOUS_CLASS_COUNT = 10


@dataclass(frozen=True, eq=False)
class Task:
    """Training rows, optional test rows, and what was done to obtain them.

    Attributes
    ----------
    train, test : Dataset
    space : SearchSpace
        With `is_regression` resolved.
    column_notes, task_notes, leak_notes : list of str
        Sentences for the user: from the reader; on the task and the split; on duplicates, subjects, time and overlap.
    train_keys : SplitKeys or None
        The grouping of the training rows, if the test split has already found it.
    test_group_ids : ndarray of int or None
        Each test row's group, if any group has several. Such rows are not independent evidence.
    overlap_mask : ndarray of bool or None
        For a given test set, the rows that duplicate a training row or share its subject.
    unsplit : (Dataset, SplitKeys) or None
        All rows, if the test rows were held out and the user also asked for a cross-validated score.
    seconds : StageTimer
        The time of reading, and of the "split" with its checks for leakage.
    """

    train: Dataset
    test: Dataset | None
    space: SearchSpace
    column_notes: list[str] = field(default_factory=list)
    task_notes: list[str] = field(default_factory=list)
    leak_notes: list[str] = field(default_factory=list)
    train_keys: SplitKeys | None = None
    test_group_ids: np.ndarray | None = None
    overlap_mask: np.ndarray | None = None
    unsplit: tuple[Dataset, SplitKeys] | None = None
    seconds: StageTimer = field(default_factory=StageTimer)

    @property
    def is_regression(self) -> bool:
        return bool(self.space.is_regression)

    @property
    def notes(self) -> list[str]:
        return [*self.column_notes, *self.leak_notes, *self.task_notes]


def load_task(
    source: DataSource, space: SearchSpace, test_fraction: float | None = None, requires_labels: bool = True
) -> Task:
    """Read `source`.

    With `test_fraction`, the task is for evaluation: that fraction is held out if the source has no test set, and a
    given test set is checked for overlap. Without `requires_labels`, the labels may be absent or all equal.
    """
    if test_fraction is not None and not 0 < test_fraction < 1:
        raise InputError(f"{format_parameter('test_share')} must be between 0 and 1, got {test_fraction:g}.")
    timer = StageTimer()
    with timer.measure_stage("read"):
        data = _read_source(source, space, requires_labels)
    is_regression = data.task == "regression" if space.is_regression is None else space.is_regression
    task_notes = _describe_inferred_task(data) if space.is_regression is None else []
    space = replace(space, is_regression=is_regression)
    train = _convert_labels(replace(data, test=None), is_regression)
    test = None if data.test is None else _convert_labels(data.test, is_regression, train)
    _validate_task(train, source, space, requires_labels)
    task = Task(train, test, space, list(data.notes), task_notes, seconds=timer)
    if test_fraction:
        for spec in space.specs:  # outside every stage, so that no model's time includes importing its libraries
            spec.import_dependencies()
    with timer.measure_stage("split"):
        if test is None and test_fraction:
            return _hold_out_test_rows(task, source, test_fraction)
        task = _select_rows(task, source, np.arange(len(train)), None if test is None else np.arange(len(test)))
        return _check_overlap(task, task.test, source) if task.test is not None and test_fraction else task


def _read_source(source: DataSource, space: SearchSpace, requires_labels: bool) -> Dataset:
    options = _get_read_options(source, space)
    explicit_keys = [name for name in ("group", "time") if options.get(name) is not None]
    if explicit_keys and space.split == "random":
        raise InputError(
            f"{format_parameter('split', 'random')} ignores {format_parameter(explicit_keys[0])}. Omit one of the two."
        )
    key_arrays = {name: np.asarray(options.pop(name)) for name in explicit_keys if np.ndim(options[name])}
    data = _attach_key_arrays(read(source.data, requires_labels=requires_labels, **options), key_arrays)
    if explicit_keys == ["group"]:  # an explicit column overrides the inferred split
        data = replace(data, times=None, time_column=None)
    elif explicit_keys == ["time"]:
        data = replace(data, groups=None, group_column=None)
    if all(spec.accepts_sparse for spec in space.specs) or space.values.keys() & {"features", "pca"}:
        return data
    return data.drop_text_columns()


def _attach_key_arrays(data: Dataset, key_arrays: dict[str, np.ndarray]) -> Dataset:
    """Set the groups or the times from arrays that have a value for each row."""
    for name, values in key_arrays.items():
        if values.shape != (len(data),):
            raise InputError(f"{format_parameter(name)} must have {len(data):,} values, got the shape {values.shape}.")
        if name == "group":
            data = replace(data, groups=values.astype(str), group_column=name)
        elif values.dtype.kind in "iufM":
            data = replace(data, times=values, time_column=name)
        else:
            raise InputError(f"{format_parameter(name)} must hold numbers or datetime64 values, got {values.dtype}.")
    return data


def _get_read_options(source: DataSource, space: SearchSpace) -> dict[str, Any]:
    options = dict(source.read_options)
    if space.search.memory:
        options["memory"] = parse_memory_size(space.search.memory)
    if "features" in space.values and "size" not in options:
        # Images keep their own shapes only if every feature expression accepts that.
        sizes = [get_decode_size(str(features or "pixels")) or 0 for features in space.values["features"]]
        if all(sizes):
            options["size"] = max(sizes)
    return options


def _describe_inferred_task(data: Dataset) -> list[str]:
    if data.task == "regression":
        return [f"The task is regression. If the labels are classes, pass {format_parameter('regression', False)}."]
    is_numeric_column = data.schema.label and data.y is not None and data.y.dtype.kind in "iuf"
    if is_numeric_column and len(np.unique(data.y)) > MAX_OBVIOUS_CLASS_COUNT:
        return [f"The task is classification. If the labels are amounts, pass {format_parameter('regression', True)}."]
    return []


def _convert_labels(data: Dataset, is_regression: bool, train: Dataset | None = None) -> Dataset:
    """Convert class labels that are not integers to text. Test labels follow those of `train`."""
    if data.y is None:
        return data
    is_numeric = data.y.dtype.kind in "iuf"
    if is_regression and not is_numeric:
        raise InputError(
            f"Regression needs numeric labels, but {data.source} has {format_value(data.y[0])}. "
            f"Check {format_parameter('label')}."
        )
    if is_regression or not is_numeric:
        return data
    if train is not None and train.y is not None:
        needs_text = train.y.dtype.kind in "UO"
    else:
        needs_text = data.y.dtype.kind == "f" and bool((data.y % 1).any())
    if not needs_text:
        return data
    return replace(data, y=np.array([np.format_float_positional(label, trim="-") for label in data.y]))


def _validate_task(train: Dataset, source: DataSource, space: SearchSpace, requires_labels: bool) -> None:
    if (space.is_regression or train.y is None) and (source.train_per_class or source.test_per_class):
        raise InputError(
            f"{train.source} has no classes to take rows from. "
            f"Use {format_parameter('limit_train')} and {format_parameter('limit_test')}."
        )
    if not requires_labels:
        return
    if train.y is None:
        raise InputError(f"{train.source} has no labels. Name their column with {format_parameter('label')}.")
    if space.scorer.is_regression != space.is_regression:
        task_name = "regression" if space.is_regression else "classification"
        raise InputError(f"{format_parameter('scoring', space.scorer.name)} does not apply to {task_name}.")
    if space.is_regression:
        if any(space.values.get("class_weight", ())):
            raise InputError(f"{format_parameter('class_weight')} does not apply to regression. Omit it.")
        return
    class_count = len(np.unique(train.y))
    if class_count < 2:
        raise InputError(
            f"Classification needs at least 2 classes, but every row of {train.source} has the label "
            f"{format_value(train.y[0])}. Check {format_parameter('label')}, or the directory's layout."
        )
    if space.scorer.needs_probabilities and class_count > 2:
        raise InputError(f"{format_parameter('scoring', space.scorer.name)} needs 2 classes, got {class_count:,}.")


def _hold_out_test_rows(task: Task, source: DataSource, test_fraction: float) -> Task:
    data = task.train
    keys, leak_notes = find_split_keys(data, task.space)
    train_indices, test_indices = split_train_test(keys, test_fraction, task.space.seed)
    if not len(train_indices) or not len(test_indices):
        is_constrained = keys.has_groups or keys.time_ranks is not None
        unit = "distinct groups or times" if is_constrained else "rows per class"
        remedy = format_parameter("split", "random") if is_constrained else f"another {format_parameter('label')}"
        raise InputError(
            f"{data.source} has too few {unit} to hold out a test set. "
            f"Pass one with {format_parameter('test')}, or pass {remedy}."
        )
    is_limited = source.limit_train or source.limit_test or source.train_per_class or source.test_per_class
    split_note = _describe_split(keys, len(train_indices), len(test_indices), task.space.seed)
    task = replace(
        task,
        test=data,
        task_notes=[*task.task_notes, split_note],
        leak_notes=leak_notes,
        unsplit=(data, keys) if task.space.fold_count and not is_limited else None,
    )
    return _select_rows(task, source, train_indices, test_indices, keys)


def _describe_split(keys: SplitKeys, train_count: int, test_count: int, seed: int) -> str:
    if keys.time_ranks is None:
        method = "stratified by group" if keys.has_groups else "stratified"
        return f"Held out {test_count:,} of the {len(keys):,} rows for testing ({method}, seed {seed})."
    note = f"Held out {test_count:,} of the {len(keys):,} rows for testing (chronological)."
    if unused_count := len(keys) - train_count - test_count:
        note += f" Left out {unused_count:,} rows, so that no group is on both sides."
    return note


def _select_rows(
    task: Task,
    source: DataSource,
    train_indices: np.ndarray,
    test_indices: np.ndarray | None,
    keys: SplitKeys | None = None,
) -> Task:
    """Apply the source's limits to the indices, then copy only the rows that remain.

    `keys` describes all rows, if both sets of indices refer to one data set.
    """
    memory = task.space.search.memory
    limited_indices = _apply_limits(task.train, train_indices, source.limit_train, source.train_per_class)
    train = _take_dataset(task.train, limited_indices, memory)
    test = None
    if task.test is not None and test_indices is not None:
        test_indices = _apply_limits(task.test, test_indices, source.limit_test, source.test_per_class)
        test = _take_dataset(task.test, test_indices, memory)
    task_notes = list(task.task_notes)
    if len(limited_indices) < len(train_indices) and train.y is not None and not task.is_regression:
        kept_count = len(np.unique(train.y))
        class_count = len(np.unique(task.train.y))
        if kept_count < class_count:
            task_notes.append(
                f"The first rows contain only {kept_count} of the {class_count} classes. "
                f"{format_parameter('train_per_class')} takes rows from each."
            )
    task = replace(task, train=train, test=test, task_notes=task_notes)
    if keys is None or test_indices is None:
        return task
    test_keys = keys.take(test_indices)
    test_group_ids = test_keys.group_indices if test_keys.has_groups else None
    return replace(task, train_keys=keys.take(limited_indices), test_group_ids=test_group_ids)


def _apply_limits(data: Dataset, indices: np.ndarray, limit: int | None, per_class: int | None) -> np.ndarray:
    if per_class is None:
        return indices[:limit]
    return indices[select_first_rows(data.y[indices], limit, per_class)]


def _take_dataset(data: Dataset, indices: np.ndarray, memory: str | None) -> Dataset:
    """Like `Dataset.take`, but within the budget `memory` for memory-mapped rows."""
    subset = replace(data, X=np.arange(len(data))).take(indices)
    return replace(subset, X=take_rows(data.X, indices, memory))


def _check_overlap(task: Task, test: Dataset, source: DataSource) -> Task:
    if source.is_own_test_set and np.isin(test.rows, task.train.rows).all():
        note = "The test set is the training set, so the scores say little about new rows."
        return replace(task, leak_notes=[note], overlap_mask=np.ones(len(test), bool))
    overlap_mask, leak_notes = find_test_overlap(task.train, test, task.space)
    test_group_ids = None if test.groups is None else np.unique(test.groups, return_inverse=True)[1]
    return replace(task, leak_notes=leak_notes, overlap_mask=overlap_mask, test_group_ids=test_group_ids)
