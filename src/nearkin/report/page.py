"""Rendering a report as one HTML page that embeds its images and has no script."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import jinja2
import numpy as np

from nearkin import __version__
from nearkin.data import Dataset
from nearkin.report.cards import build_class_samples, build_duplicate_cards, build_overlap_cards, build_suspect_cards
from nearkin.report.model_section import build_model_section, build_region_charts, render_charts
from nearkin.report.rows import RowFormatter
from nearkin.report.tree import build_tree_section
from nearkin.runtime.formatting import format_count
from nearkin.workflow import formatting
from nearkin.workflow.audit import AuditResult
from nearkin.workflow.results import Evaluation, FittedModel
from nearkin.workflow.task import Task


def render_evaluation_report(task: Task, evaluations: Sequence[Evaluation]) -> str:
    """Render the scores and diagnostics of one or more models on the same test rows."""
    has_image_classes = task.train.kind == "images" and not task.is_regression
    return _render_page(
        "evaluation.html",
        task.train,
        **_describe_task(task, [evaluation.model for evaluation in evaluations]),
        comparison=formatting.build_model_table(evaluations) if len(evaluations) > 1 else None,
        sections=[build_model_section(evaluation) for evaluation in evaluations],
        class_samples=build_class_samples(task.train) if has_image_classes else [],
    )


def render_tree_report(task: Task, model: FittedModel) -> str:
    """Render a tree that was fitted on all rows, and so has no test score."""
    assert model.tree is not None
    return _render_page(
        "tree.html",
        task.train,
        **_describe_task(task, [model]),
        model=model,
        tree=build_tree_section(model.tree, model.train),
        charts=render_charts(build_region_charts(model, RowFormatter(model.train, task.is_regression))),
    )


def render_audit_report(result: AuditResult) -> str:
    """Render the test set's overlap, each group of duplicates, and the likely wrong labels."""
    formatter = RowFormatter(result.train, is_regression=result.suspects is None and result.train.task == "regression")
    groups = result.duplicates.list_groups()
    return _render_page(
        "audit.html",
        result.train,
        result=result,
        formatter=formatter,
        group_count=len(groups),
        duplicate_cards=build_duplicate_cards(result, groups, formatter),
        overlap_cards=build_overlap_cards(result, formatter),
        suspect_cards=build_suspect_cards(result, formatter),
        method_notes=_remove_parent_directories(result.notes, result.train, result.test),
    )


def _render_page(template_name: str, train: Dataset, **variables: object) -> str:
    title = Path(train.source).resolve().name if train.source else "Data"
    page = _get_environment().get_template(template_name).render(title=title, version=__version__, **variables)
    return page.encode(errors="replace").decode()  # a file name can hold surrogates, which UTF-8 cannot encode


@cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nearkin.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_integer": "{:,}".format,
        "format_count": format_count,
        "format_percent": formatting.format_percent,
        "format_number": formatting.format_number,
        "format_interval": formatting.format_interval,
        "format_stage_times": formatting.format_stage_times,
        "format_cv_score": formatting.format_cv_score,
        "format_secondary_scores": formatting.format_secondary_scores,
        "format_averaging": formatting.format_averaging,
        "format_baseline_warning": formatting.format_baseline_warning,
    }
    return environment


def _describe_task(task: Task, models: list[FittedModel]) -> dict[str, object]:
    method_notes = [*task.task_notes, *(note for model in models for note in model.method_notes)]
    leak_notes = [*task.leak_notes, *(note for model in models for note in model.leak_notes)]
    return {
        "task": task,
        "class_count": None if task.is_regression else len(np.unique(task.train.y)),
        "leak_notes": _remove_parent_directories(leak_notes, task.train, task.test),
        "column_notes": _remove_parent_directories(task.column_notes, task.train, task.test),
        "method_notes": _remove_parent_directories(method_notes, task.train, task.test),
    }


def _remove_parent_directories(notes: Iterable[str], *datasets: Dataset | None) -> list[str]:
    """Shorten absolute paths in the distinct `notes`. A report is shared, and must not reveal the directory layout."""
    distinct_notes = list(dict.fromkeys(notes))
    for dataset in datasets:
        if dataset is not None and (source := Path(dataset.source)).is_absolute():
            distinct_notes = [note.replace(str(source), source.name) for note in distinct_notes]
    return distinct_notes
