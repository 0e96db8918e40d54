"""`nearkin fit`."""

from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.options.data import get_data_source, load_task_with_notices
from nearkin.cli.options.groups import include_options
from nearkin.cli.options.model import get_search_space
from nearkin.cli.options.output import ForceOption, NamesOption, PicturesOption
from nearkin.cli.output.terminal import print_notice
from nearkin.runtime.files import is_stream
from nearkin.workflow.config import DataSource, SearchSpace
from nearkin.workflow.outputs import MODEL_OUTPUT, validate_output
lazy from nearkin.cli.output.summaries import print_model
lazy from nearkin.workflow.fit import fit_model, save_model
lazy from nearkin.workflow.results import FittedModel


def run_fit(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    source: DataSource = include_options(get_data_source),
    space: SearchSpace = include_options(get_search_space),
    pictures: PicturesOption = True,
    names: NamesOption = True,
    force: ForceOption = False,
) -> None:
    """Fit a model on all training rows, and save it."""
    validate_output(output, MODEL_OUTPUT, source.input_paths, force)
    model = fit_model(load_task_with_notices(source, space))
    print_notice(*model.notes)
    save_model_with_notice(model, output, pictures, names)
    if not is_stream(output):  # which may be standard output
        print_model(model)


def save_model_with_notice(model: FittedModel, path: Path, include_images: bool, include_names: bool) -> None:
    save_model(model, path, include_images, include_names)
    print_notice(
        f"Wrote {path}, which holds the training rows" if model.config.spec.is_instance_based else f"Wrote {path}"
    )
