"""`nearkin evaluate`."""

from dataclasses import replace
from typing import Annotated

import typer

from nearkin.cli.options.data import get_data_source, load_task_with_notices
from nearkin.cli.options.groups import include_options, make_flag
from nearkin.cli.options.model import get_search_space
from nearkin.cli.options.output import ForceOption, JsonOption, ReportOption
from nearkin.cli.output.terminal import print_json, print_notice
from nearkin.workflow.config import DEFAULT_TEST_FRACTION, DataSource, SearchSpace
from nearkin.workflow.outputs import REPORT_OUTPUT, validate_output
lazy from nearkin.cli.output.reports import write_evaluation_report
lazy from nearkin.cli.output.summaries import print_evaluation, print_evaluations
lazy from nearkin.workflow.evaluate import convert_evaluations_to_json, evaluate_models


def run_evaluate(
    source: DataSource = include_options(get_data_source),
    space: SearchSpace = include_options(get_search_space),
    test_share: Annotated[
        float, typer.Option(metavar="X", help="The fraction to hold out if there is no test set.")
    ] = DEFAULT_TEST_FRACTION,
    tune: Annotated[bool, make_flag("--tune", "Choose every hyperparameter as tune does.")] = False,
    report: ReportOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit on the training rows, and score on the test rows."""
    validate_output(report, REPORT_OUTPUT, source.input_paths, force)
    task = load_task_with_notices(source, replace(space, tune=tune), test_share)
    evaluations = evaluate_models(task)
    print_notice(*dict.fromkeys(note for evaluation in evaluations for note in evaluation.model.notes))
    if as_json:
        print_json(convert_evaluations_to_json(evaluations))
    elif len(evaluations) > 1:
        print_evaluations(evaluations)
    else:
        print_evaluation(evaluations[0])
    if report:
        write_evaluation_report(task, evaluations, report)
