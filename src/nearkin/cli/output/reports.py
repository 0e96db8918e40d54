"""Writing HTML reports, with the notes' parameter references spelled as flags."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nearkin.cli.output.flags import spell_as_flags
from nearkin.cli.output.terminal import print_notice
from nearkin.report import page
from nearkin.workflow.outputs import write_report_file
from nearkin.workflow.results import Evaluation, FittedModel
from nearkin.workflow.task import Task
lazy from nearkin.workflow.audit import AuditResult


def write_evaluation_report(task: Task, evaluations: Sequence[Evaluation], path: Path) -> None:
    evaluations = [replace(evaluation, model=_respell_model(evaluation.model)) for evaluation in evaluations]
    _write_report(page.render_evaluation_report(_respell_task(task), evaluations), path)


def write_tree_report(task: Task, model: FittedModel, path: Path) -> None:
    _write_report(page.render_tree_report(_respell_task(task), _respell_model(model)), path)


def write_audit_report(result: AuditResult, path: Path) -> None:
    _write_report(page.render_audit_report(replace(result, notes=_respell_notes(result.notes))), path)


def _write_report(html: str, path: Path) -> None:
    write_report_file(path, html)
    print_notice(f"Wrote {path}")


def _respell_task(task: Task) -> Task:
    return replace(
        task,
        column_notes=_respell_notes(task.column_notes),
        task_notes=_respell_notes(task.task_notes),
        leak_notes=_respell_notes(task.leak_notes),
    )


def _respell_model(model: FittedModel) -> FittedModel:
    return replace(model, method_notes=_respell_notes(model.method_notes), leak_notes=_respell_notes(model.leak_notes))


def _respell_notes(notes: list[str]) -> list[str]:
    return list(map(spell_as_flags, notes))
