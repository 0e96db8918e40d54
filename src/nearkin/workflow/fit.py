"""Choosing a config, fitting it and saving the model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nearkin.data import save
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.formatting import format_learned_metric_note
from nearkin.workflow.model_selection.candidates import build_candidates, get_default_learned_config
from nearkin.workflow.model_selection.grid_search import compare_configs
from nearkin.workflow.model_selection.trainer import Trainer
from nearkin.workflow.models.pipeline import find_learned_metric
from nearkin.workflow.models.spec import ModelSpec
from nearkin.workflow.results import FittedModel, StageTimer
from nearkin.workflow.task import Task
from nearkin.workflow.type_aliases import Metadata
lazy from nearkin.data.preparation import TablePreparation
lazy from nearkin.features import Pixels, Standardize, UnitLength
lazy from nearkin.workflow.images.metadata import build_image_metadata
lazy from nearkin.workflow.models.stored_values import encode_values


def make_trainer(task: Task) -> Trainer:
    return Trainer(task.train, task.space, task.train_keys)


def fit_model(task: Task) -> FittedModel:
    """Fit the best config of any of the task's models."""
    return fit_best_config(make_trainer(task), task.space.specs, StageTimer())


def fit_best_config(trainer: Trainer, specs: Sequence[ModelSpec], timer: StageTimer) -> FittedModel:
    """Fit the best config of `specs`. Cross-validation runs only if there is a choice to make."""
    configs = build_candidates(specs, trainer.space, trainer.train)
    notes = []
    learned_config = get_default_learned_config(specs[0], trainer.space, trainer.train)
    if learned_config and len(specs) == 1:
        with timer.measure_stage("choose"):
            model = trainer.fit(learned_config)
        learned_metric = find_learned_metric(model.steps)
        assert learned_metric is not None
        notes.append(format_learned_metric_note(learned_metric, learned_config.is_regression))
        if learned_metric.is_better_:
            return replace(model, method_notes=[*model.method_notes, *notes], seconds=timer)
    features = {config.get("features") for config in configs}
    if len(features) == 1 and features != {None}:
        with timer.measure_stage("features"):
            trainer.apply_stateless_steps(configs[0].get("features"))
    selection = None
    if len(configs) > 1 or configs[0].spec.requires_validation(configs[0]):
        with timer.measure_stage("choose"):
            selection = compare_configs(trainer, configs)
    with timer.measure_stage("fit"):
        model = trainer.fit(selection.best.config if selection else configs[0])
    return replace(model, method_notes=[*model.method_notes, *notes], selection=selection, seconds=timer)


def save_model(model: FittedModel, path: Path, include_images: bool = True, include_names: bool = True) -> None:
    """Save `model` with its calibration, and with what `predict`, `show` and `draw` display.

    Parameters
    ----------
    include_images : bool
        Store thumbnails of the training images beside a k-NN model's features.
    include_names : bool
        Store what identifies a k-NN model's training rows: file names, identifiers and original table values.
    """
    train = model.train
    stores_rows = model.config.spec.is_instance_based
    if stores_rows and not include_images and _are_rows_images(model):
        raise InputError(
            f"{format_parameter('pictures', False)} cannot apply: the rows of a k-NN model on pixels are the images. "
            f"Pass {format_parameter('features')}, such as hog, or another {format_parameter('model')}."
        )
    metadata: Metadata = {
        "description": f"{model.config}, fitted on {len(train):,} rows",
        "recipe": model.config.to_json(),
        "calibration": model.calibration if stores_rows or not model.config.is_regression else {},
    }
    if stores_rows:
        metadata |= _build_row_metadata(model, include_names)
    if train.kind == "images":
        metadata |= build_image_metadata(train, include_images and stores_rows and bool(model.steps))
    save(model.build_pipeline(), path, schema=train.schema, metadata=metadata)


def _are_rows_images(model: FittedModel) -> bool:
    """Return whether the model's rows are the training images' pixels, possibly rescaled."""
    if model.train.kind != "images":
        return False
    return all(isinstance(step, Pixels | Standardize | UnitLength | TablePreparation) for step in model.steps)


def _build_row_metadata(model: FittedModel, include_names: bool) -> Metadata:
    """Return what an explanation shows of each neighbor."""
    train = model.train
    metadata: Metadata = {}
    if not np.array_equal(train.rows, np.arange(len(train))):
        metadata["rows"] = train.rows
    if include_names and train.names is not None:
        metadata["names"] = np.asarray(train.names, str)
    if include_names and train.kind != "images" and (values := encode_values(train)):
        metadata["values"] = values
    return metadata
