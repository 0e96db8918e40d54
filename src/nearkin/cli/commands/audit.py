"""`nearkin audit`."""

from dataclasses import replace
from typing import Annotated

import typer

from nearkin.cli.options.data import get_data_source, load_task_with_notices
from nearkin.cli.options.groups import include_options
from nearkin.cli.options.model import DuplicateThresholdOption, RegressionOption, make_grid_options
from nearkin.cli.options.output import ForceOption, JsonOption, ReportOption
from nearkin.cli.options.search import get_search_options
from nearkin.cli.output.terminal import print_json, print_notice
from nearkin.workflow.config import DataSource, SearchOptions, SearchSpace
from nearkin.workflow.models.knn import DISTANCE_PARAMETERS
from nearkin.workflow.outputs import REPORT_OUTPUT, validate_output
from nearkin.workflow.parameters import PREPROCESSING_PARAMETERS, Grid
lazy from nearkin.cli.output.findings import print_findings
lazy from nearkin.cli.output.reports import write_audit_report
lazy from nearkin.workflow.audit import audit_task

DEFAULT_TOP_COUNT = 20

_get_audit_values = make_grid_options([*PREPROCESSING_PARAMETERS, *DISTANCE_PARAMETERS])


def run_audit(
    source: DataSource = include_options(get_data_source),
    k: Annotated[int, typer.Option("-k", metavar="N", min=1, help="The number of neighbors that vote.")] = 10,
    top: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help=f"List N of each finding. Default: {DEFAULT_TOP_COUNT}, or all as JSON."),
    ] = None,
    report: ReportOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
    values: Grid = include_options(_get_audit_values),
    regression: RegressionOption = None,
    duplicate_threshold: DuplicateThresholdOption = None,
    search: SearchOptions = include_options(get_search_options),
) -> None:
    """Find likely wrong labels, duplicates, and test rows that duplicate training rows. Labels are optional."""
    validate_output(report, REPORT_OUTPUT, source.input_paths, force)
    space = SearchSpace(values=values, is_regression=regression, duplicate_threshold=duplicate_threshold, search=search)
    task = load_task_with_notices(source, space, requires_labels=False)
    result = audit_task(task, k)
    print_notice(*result.notes)
    if as_json:
        print_json({key: value[:top] if isinstance(value, list) else value for key, value in result.to_json().items()})
    else:
        print_findings(result, top or DEFAULT_TOP_COUNT)
    if report:
        write_audit_report(replace(result, notes=[*task.notes, *result.notes]), report)
