"""`nearkin show`."""

from pathlib import Path
from typing import Annotated

import typer

from nearkin.cli.options.output import DepthOption, TreeFormatOption
from nearkin.cli.output.terminal import print_field, print_line, print_lines
from nearkin.runtime.errors import InputError
from nearkin.runtime.formatting import format_values
lazy from nearkin.data import SavedModel, open_model
lazy from nearkin.data.normalization import INPUT_STEP_NAME
lazy from nearkin.workflow.formatting import format_column_importances, format_input_schema, format_tree_size
lazy from nearkin.workflow.models.named_tree import NamedTree
lazy from nearkin.workflow.models.pipeline import compute_column_importances, split_pipeline
lazy from nearkin.workflow.naming import get_class_name

MAX_LISTED_VALUES = 30


def run_show(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file written by fit or tune.")],
    tree_format: TreeFormatOption = "text",
    depth: DepthOption = None,
) -> None:
    """Describe a saved model and its input. Print it if it is a tree."""
    saved = open_model(model)
    steps, estimator = split_pipeline(saved.model)
    tree = None if saved.schema is None else NamedTree.from_estimator(estimator, steps, saved.schema)
    if tree_format == "text":
        _print_description(saved)
        if tree:
            print_field("Tree", format_tree_size(estimator))
            print_line()
    elif tree is None:
        raise InputError(
            f"--format {tree_format} prints a tree, and {model} is not one. Fit one with --model id3, c45 or cart."
        )
    if tree:
        print_lines(tree.export(tree_format, depth))


def _print_description(saved: SavedModel) -> None:
    steps, estimator = split_pipeline(saved.model)
    print_field("Model", saved.metadata.get("description", type(estimator).__name__))
    input_step = getattr(saved.model, "named_steps", {}).get(INPUT_STEP_NAME)  # added in loading, and not stored
    if step_names := [type(step).__name__ for step in steps if step is not input_step]:
        print_field("Steps", ", ".join(step_names))
    if (schema := saved.schema) is None:
        return
    print_field("Input", format_input_schema(schema, MAX_LISTED_VALUES))
    if importances := compute_column_importances(steps, schema):
        print_field("Columns", format_column_importances(importances))
    classes = getattr(estimator, "classes_", None)
    if classes is not None and not isinstance(classes, list):  # a list has the classes of several outputs
        print_field("Classes", format_values([get_class_name(label, schema) for label in classes], MAX_LISTED_VALUES))
