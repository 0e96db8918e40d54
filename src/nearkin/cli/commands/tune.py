"""`nearkin tune`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.commands.fit import save_model_with_notice
from nearkin.cli.options.data import get_data_source, load_task_with_notices
from nearkin.cli.options.groups import include_options
from nearkin.cli.options.model import get_search_space
from nearkin.cli.options.output import ForceOption, JsonOption, NamesOption, PicturesOption
from nearkin.cli.output.flags import format_config_flags
from nearkin.cli.output.terminal import print_json, print_line, print_notice
from nearkin.workflow.config import DataSource, SearchSpace
from nearkin.workflow.outputs import MODEL_OUTPUT, validate_output
lazy from nearkin.cli.output.summaries import print_comparison
lazy from nearkin.workflow.fit import make_trainer
lazy from nearkin.workflow.model_selection.candidates import build_candidates
lazy from nearkin.workflow.model_selection.grid_search import compare_configs


def run_tune(
    source: DataSource = include_options(get_data_source),
    space: SearchSpace = include_options(get_search_space),
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="MODEL", help="Save the best model.")] = None,
    pictures: PicturesOption = True,
    names: NamesOption = True,
    force: ForceOption = False,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="The number of best results to list.")] = 10,
    as_json: JsonOption = False,
) -> None:
    """Compare hyperparameters by cross-validation on the training rows.

    It tries default values of k, the weights, the tie rule, the metric, the scaling, the PCA size and the features, or
    of a tree's size. An option fixes its hyperparameter, or gives other values to try.
    """
    validate_output(output, MODEL_OUTPUT, source.input_paths, force)
    task = load_task_with_notices(source, replace(space, tune=True))
    trainer = make_trainer(task)
    comparison = compare_configs(trainer, build_candidates(task.space.specs, task.space, task.train))
    print_notice(*trainer.leak_notes)
    if output:
        model = trainer.fit(comparison.best.config)
        print_notice(*model.method_notes)
        save_model_with_notice(model, output, pictures, names)
    if as_json:
        print_json(comparison.to_json())
        return
    print_comparison(task.train.source, comparison, top)
    print_line()
    print_line(f"Best: {format_config_flags(comparison.best.config)}")
