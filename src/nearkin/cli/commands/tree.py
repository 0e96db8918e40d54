"""`nearkin tree`."""

from dataclasses import replace
from typing import Annotated

import typer

from nearkin.cli.options.data import get_data_source, load_task_with_notices
from nearkin.cli.options.groups import include_options, make_flag, make_option
from nearkin.cli.options.model import get_validation_options, make_grid_options
from nearkin.cli.options.output import DepthOption, ForceOption, ReportOption, TreeFormatOption
from nearkin.cli.output.terminal import print_lines, print_notice
from nearkin.runtime.errors import InputError
from nearkin.workflow.config import DataSource, SearchSpace, parse_models
from nearkin.workflow.models.registry import MODELS
from nearkin.workflow.models.trees import TreeSpec
from nearkin.workflow.outputs import REPORT_OUTPUT, validate_output
from nearkin.workflow.parameters import MODEL_SECTION, SCALE, Grid, join_alternatives
lazy from nearkin.cli.output.reports import write_tree_report
lazy from nearkin.workflow.fit import fit_model
lazy from nearkin.workflow.formatting import format_tree_size

TREE_MODELS = [name for name, spec in MODELS.items() if isinstance(spec, TreeSpec)]
MODEL_HELP = f"{join_alternatives(TREE_MODELS)}. Default: c45, or cart for regression."

_get_tree_values = make_grid_options(
    dict.fromkeys(parameter for name in TREE_MODELS for parameter in (*MODELS[name].parameters, SCALE))
)


def run_tree(
    source: DataSource = include_options(get_data_source),
    model: Annotated[str | None, make_option(MODEL_SECTION, "NAME", MODEL_HELP)] = None,
    values: Grid = include_options(_get_tree_values),
    validation: SearchSpace = include_options(get_validation_options),
    tree_format: TreeFormatOption = "text",
    depth: DepthOption = None,
    gains: Annotated[bool, make_flag("--gains", "Add each column's entropy, gain and Gini impurity.")] = False,
    node: Annotated[
        list[int] | None, typer.Option(metavar="N", min=0, help="The node for --gains. Default: 0, the root.")
    ] = None,
    report: ReportOption = None,
    force: ForceOption = False,
) -> None:
    """Fit a decision tree on all training rows, and print it."""
    node_indices = node or ([0] if gains else [])
    if node_indices and tree_format != "text":
        raise InputError(f"--gains needs the text format, which numbers the nodes. Omit --format {tree_format}.")
    models = parse_models([model]) if model else TREE_MODELS
    if not set(models) <= set(TREE_MODELS):
        raise InputError(f'--model must be {join_alternatives(TREE_MODELS)}, got "{model}".')
    validate_output(report, REPORT_OUTPUT, source.input_paths, force)
    task = load_task_with_notices(source, replace(validation, models=models, values=values))
    if not model:
        task = replace(task, space=replace(task.space, models=["cart" if task.is_regression else "c45"]))
    fitted_model = fit_model(task)
    tree = fitted_model.tree
    assert tree is not None
    gain_tables = {node_index: tree.compute_gains(task.train, node_index) for node_index in node_indices}
    print_notice(*fitted_model.notes, f"{fitted_model.config}: {format_tree_size(tree.estimator)}")
    print_lines(tree.export(tree_format, depth, numbered=bool(node_indices)))
    for node_index, table in gain_tables.items():
        print_lines(f"\nNode {node_index}\n{table}")
    if report:
        write_tree_report(task, fitted_model, report)
