"""`nearkin.evaluate`: the `evaluate` command as a Python function."""

import html
import inspect
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from nearkin.data import read
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.config import (
    DEFAULT_TEST_FRACTION,
    DataSource,
    SearchOptions,
    SearchSpace,
    parse_grid,
    parse_models,
    parse_scoring,
)
from nearkin.workflow.evaluate import convert_evaluations_to_json, evaluate_models
from nearkin.workflow.formatting import format_baseline, format_baseline_warning, format_main_score
from nearkin.workflow.models.registry import PARAMETERS
from nearkin.workflow.outputs import REPORT_OUTPUT, validate_output, write_report_file
from nearkin.workflow.results import Evaluation
from nearkin.workflow.scores import Scores
from nearkin.workflow.task import Task, load_task
from nearkin.workflow.type_aliases import Estimator, JsonObject
lazy from nearkin.report.page import render_evaluation_report

LIMIT_NAMES = ("limit_train", "limit_test", "train_per_class", "test_per_class")
NOTEBOOK_FRAME_STYLE = "width: 100%; height: 80vh; min-height: 600px; border: 0"


@dataclass(frozen=True, eq=False, repr=False)
class EvaluationResult:
    """The result of `evaluate`. A notebook displays it as the HTML report.

    With several models, `evaluations` has one entry for each, and the properties describe the first.
    """

    task: Task
    evaluations: list[Evaluation]
    _input_paths: Sequence[str | os.PathLike[str]] = ()

    @property
    def scores(self) -> Scores:
        """The test scores, with attributes such as `accuracy`, `f1`, `roc_auc`, `rmse` and `r2`."""
        return self.evaluations[0].scores

    @property
    def notes(self) -> list[str]:
        """What was left out, inferred, grouped and chosen."""
        model_notes = [note for evaluation in self.evaluations for note in evaluation.model.notes]
        return list(dict.fromkeys([*self.task.notes, *model_notes]))

    @cached_property
    def model(self) -> Estimator:
        """The model, fitted on the training rows, as a scikit-learn `Pipeline`."""
        return self.evaluations[0].model.build_pipeline()

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The test rows' `y_true` and `y_pred`, and `name` if they have one, indexed by position in their source."""
        evaluation = self.evaluations[0]
        test = evaluation.test
        names = {} if test.names is None else {"name": test.names}
        return pd.DataFrame(names | {"y_true": test.y, "y_pred": evaluation.predictions}, index=self._test_index)

    @cached_property
    def probabilities(self) -> pd.DataFrame | None:
        """The test rows' calibrated probabilities, with a column for each class. None in regression."""
        evaluation = self.evaluations[0]
        if evaluation.probabilities is None:
            return None
        return pd.DataFrame(evaluation.probabilities, index=self._test_index, columns=evaluation.model.classes)

    @property
    def _test_index(self) -> pd.Index:
        return pd.Index(self.evaluations[0].test.rows, name="row")

    def to_dict(self) -> JsonObject:
        """Return the object that `nearkin evaluate --json` prints."""
        return convert_evaluations_to_json(self.evaluations)

    def to_html(self) -> str:
        """Return the report as a self-contained HTML page."""
        return render_evaluation_report(self.task, self.evaluations)

    def write_report(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the report. Without `force`, it replaces no file other than an earlier report."""
        validate_output(Path(path), REPORT_OUTPUT, self._input_paths, force)
        write_report_file(Path(path), self.to_html())

    def _repr_html_(self) -> str:
        # A frame keeps the report's style sheet out of the notebook's page.
        return f'<iframe sandbox style="{NOTEBOOK_FRAME_STYLE}" srcdoc="{html.escape(self.to_html())}"></iframe>'

    def __repr__(self) -> str:
        lines = [*self.notes, f"Baseline: {format_baseline(self.evaluations[0])}"]
        for evaluation in self.evaluations:
            lines.append(f"{evaluation.model.config}: {' '.join(format_main_score(evaluation.scores))}")
            if clean_scores := evaluation.scores_without_overlap:
                lines.append(f"Without overlap: {' '.join(format_main_score(clean_scores))}")
            if warning := format_baseline_warning(evaluation):
                lines.append(warning)
        return "\n".join(lines)


def evaluate(
    data: object,
    label: str | int | ArrayLike | None = None,
    *,
    model: str | Sequence[str] = "knn",
    test_share: float = DEFAULT_TEST_FRACTION,
    tune: bool = False,
    regression: bool | None = None,
    folds: int | None = None,
    scoring: str | None = None,
    split: Literal["auto", "random"] = "auto",
    duplicate_threshold: float | None = None,
    seed: int = 0,
    report: str | os.PathLike[str] | None = None,
    force: bool = False,
    **options: Any,
) -> EvaluationResult:
    """Fit a model on the training rows and score it on the test rows, as `nearkin evaluate` does.

    Parameters
    ----------
    data : path, data set name, DataFrame or (X, y)
        X is an array, a DataFrame or a list of strings.
    label : str, int or array-like, optional
        The label column or, if `data` is X alone, y.
    model, test_share, tune, regression, folds, scoring, split, duplicate_threshold, seed, report, force
        As the command's options of the same names.
    **options
        The command's other options, with "_" for "-": those of `nearkin.read`, such as `test`, `ignore`, `group` and
        `time`; hyperparameters, such as `k`, `metric` and `features`, each one value or a list to choose from; row
        limits; and search options. `test` may also be (X, y), and `group` and `time` an array with a value per row.

    Returns
    -------
    EvaluationResult

    Examples
    --------
    >>> evaluate("digits", k=3).scores.row_count
    359
    """
    values = {name: _convert_to_texts(options.pop(name)) for name in PARAMETERS if name in options}
    space = SearchSpace(
        models=parse_models(_convert_to_texts(model)),
        values=parse_grid(values),
        tune=tune,
        is_regression=regression,
        fold_count=folds,
        seed=seed,
        scoring=parse_scoring(scoring),
        split=split,
        duplicate_threshold=duplicate_threshold,
        search=_pop_search_options(options),
    )
    source = _build_source(data, label, options)
    validate_output(None if report is None else Path(report), REPORT_OUTPUT, source.input_paths, force)
    task = load_task(source, space, test_share)
    result = EvaluationResult(task, evaluate_models(task), source.input_paths)
    if report is not None:
        result.write_report(report, force=force)
    return result


def _convert_to_texts(value: object) -> list[str]:
    """Return a hyperparameter's values as the command line would receive them. A single None selects the default."""
    if isinstance(value, list | tuple | range | np.ndarray):
        return list(map(str, value))
    return [] if value is None else [str(value)]


def _pop_search_options(options: dict[str, Any]) -> SearchOptions:
    if "jobs" in options:
        options["n_jobs"] = options.pop("jobs")
    return SearchOptions(**{field.name: options.pop(field.name, None) for field in fields(SearchOptions)})


def _build_source(data: object, label: str | int | ArrayLike | None, options: dict[str, Any]) -> DataSource:
    limits = {name: options.pop(name, None) for name in LIMIT_NAMES}
    if unknown_names := options.keys() - inspect.signature(read).parameters.keys():
        raise TypeError(f"evaluate() got an unexpected keyword argument {min(unknown_names)!r}")
    if label is not None and np.ndim(label):
        data, label = (data, label), None
    if isinstance(data, tuple):
        data, label = _convert_pair(data)
    elif isinstance(data, np.ndarray):
        raise InputError(f"An array has no labels. Pass (X, y) as {format_parameter('data')}.")
    if isinstance(options.get("test"), tuple):
        options["test"], _ = _convert_pair(options["test"], label)
    return DataSource(data, {"label": label, **options}, **limits)


def _convert_pair(pair: tuple[Any, ...], label_name: object = None) -> tuple[object, str | None]:
    """Convert (X, y) to a source for `nearkin.read` and the name of its label column, if it is a table."""
    if len(pair) != 2:
        raise InputError(f"Expected a pair (X, y), got a tuple of length {len(pair)}.")
    X, y = pair
    if hasattr(X, "tocsr"):
        raise InputError("X is a sparse matrix. Pass the texts themselves or a dense array, or use the estimators.")
    labels = np.asarray(y)
    if labels.shape not in ((len(X),), (len(X), 1)):
        raise InputError(f"X has {len(X):,} rows, but y has the shape {labels.shape}.")
    if hasattr(X, "columns"):
        table = X.to_pandas() if hasattr(X, "to_pandas") else X.copy(deep=False)
    else:
        # NumPy would pad a list of strings to the length of the longest.
        rows = np.asarray(X, object if isinstance(next(iter(X), None), str) else None)
        if rows.dtype.kind in "biuf":
            return (rows, labels.ravel()), None
        table = pd.DataFrame(rows).infer_objects().rename(columns=lambda index: f"column {index}")
    name = str(label_name or getattr(y, "name", None) or "label")
    while name in table.columns:
        name += "_"
    table[name] = labels.ravel()
    return table, name
