"""Fitting a config on the training rows or on a fold of them. The trainer never receives the test rows."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearkin.data import Dataset
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.config import SearchSpace
from nearkin.workflow.model_selection.folds import Fold, make_holdout, make_leave_one_out
from nearkin.workflow.model_selection.grouping import find_split_keys
from nearkin.workflow.model_selection.splitting import SplitKeys
from nearkin.workflow.models import pipeline
from nearkin.workflow.models.predictor import Prediction, TrainingSet, ValidationSet
from nearkin.workflow.models.spec import ModelConfig, group_configs
from nearkin.workflow.results import FittedModel
from nearkin.workflow.scores import ClassificationScores, RegressionScores, Scores, choose_positive_class
from nearkin.workflow.subsets import take_rows
from nearkin.workflow.type_aliases import Estimator, Matrix, Metadata, Rows

MAX_CALIBRATION_ROWS = 4000
MIN_CALIBRATION_HOLDOUT_ROWS = 10
MIN_CALIBRATION_DENOMINATOR = 4

# A learned metric validates on whole groups. On time-ordered rows, its groups are this many consecutive periods.
TIME_BLOCK_COUNT = 20


def get_preprocessing_key(config: ModelConfig) -> Hashable:
    """Configs with equal keys can share their preprocessed rows, because a PCA contains every smaller one."""
    return config.model, config.get("features"), config.get("scale"), config.get("pca") is None


class Trainer:
    """Training rows, and the work on them that folds and models share.

    Attributes
    ----------
    train : Dataset
    space : SearchSpace
    leak_notes : list of str
        How the rows were grouped, if the trainer had to find that itself.
    """

    def __init__(self, train: Dataset, space: SearchSpace, keys: SplitKeys | None = None) -> None:
        self.train = train
        self.space = space
        self.leak_notes: list[str] = []
        self._keys = keys
        # Each cache holds at most one entry, because an entry can be as large as the data.
        self._stateless_outputs: dict[str, tuple[list[Estimator], Rows]] = {}
        self._model_caches: dict[Hashable, dict[Hashable, Any]] = {}

    @property
    def keys(self) -> SplitKeys:
        """The grouping of the rows. It is found on first use, because fitting one config does not need it."""
        if self._keys is None:
            self._keys, self.leak_notes = find_split_keys(self.train, self.space)
        return self._keys

    @cached_property
    def _targets(self) -> np.ndarray:
        """Regression targets or class indices. Cross-validation compares those faster than text labels."""
        return self.train.y if self.space.is_regression else np.unique(self.train.y, return_inverse=True)[1]

    @cached_property
    def _class_sizes(self) -> np.ndarray:
        return np.bincount(self._targets)

    @property
    def _seed(self) -> int:
        return self.space.seed % 2**32

    def apply_stateless_steps(self, features: str | None) -> tuple[list[Estimator], Rows]:
        """Return the steps of `features` that learn nothing, and the training rows after them."""
        steps = pipeline.set_device(
            pipeline.make_stateless_steps(features, self.train.schema), self.space.search.device
        )
        if (key := repr(steps)) not in self._stateless_outputs:
            self._stateless_outputs.clear()
            self._stateless_outputs[key] = steps, pipeline.fit_transformers(steps, self.train.X)
        return self._stateless_outputs[key]

    def make_trainable_steps(self, config: ModelConfig) -> list[Estimator]:
        steps = pipeline.make_trainable_steps(config, self.train.schema, self._seed)
        return pipeline.set_device(steps, self.space.search.device)

    def fit(self, config: ModelConfig, unsupervised_only: bool = False) -> FittedModel:
        """Fit on all training rows; with `unsupervised_only`, without the steps that learn from labels."""
        stateless_steps, rows = self.apply_stateless_steps(config.get("features"))
        steps = self.make_trainable_steps(config)
        if unsupervised_only:
            steps = pipeline.remove_supervised_steps(steps)
        training = self._build_training_set(config, steps, rows, self.train.y, indices=None)
        fitted_config = config.with_defaults(training.default_values)
        predictor = config.spec.fit(fitted_config, training)
        notes = steps[0].describe() if steps and self.train.kind == "table" else []
        notes += config.spec.describe_fit(fitted_config, predictor)
        can_leave_one_out = config.spec.is_instance_based and not pipeline.has_supervised_step(steps)
        return FittedModel(
            config=fitted_config,
            steps=stateless_steps + steps,
            predictor=predictor,
            train=self.train,
            method_notes=notes,
            leak_notes=self.leak_notes,
            fit_calibration=partial(self._fit_calibration, config, training if can_leave_one_out else None),
        )

    def score_fold(self, configs: Sequence[ModelConfig], fold: Fold) -> Iterator[tuple[ModelConfig, list[float]]]:
        """Yield each config with its score on each part of `fold`. The configs have the same preprocessing key."""
        widest_config = max(configs, key=lambda config: config.get("pca", 0))
        training, validation = self._prepare_fold(widest_config, fold)
        for group in group_configs(configs, lambda config: config.get("pca")):
            group_training = training
            group_validation = validation
            if component_count := group[0].get("pca"):
                group_training = replace(training, rows=training.rows[:, :component_count], cache={})
                group_validation = replace(validation, rows=validation.rows[:, :component_count])
            for config, prediction in widest_config.spec.predict_fold(group, group_training, group_validation):
                scores = self._make_scores(validation.targets, prediction, training.targets)
                yield config, [self.space.scorer.compute(scores.take(part)) for part in fold.parts]

    def _make_scores(self, targets: np.ndarray, prediction: Prediction, training_targets: np.ndarray) -> Scores:
        if self.space.is_regression:
            return RegressionScores(targets, prediction.labels)
        positive_class = choose_positive_class(self._class_sizes)
        positive_scores = None
        if prediction.probabilities is not None:
            # If the fold's training rows lack the positive class, it has no column and every score is 0.
            positive_scores = prediction.probabilities[:, np.unique(training_targets) == positive_class].sum(axis=1)
        classes = np.arange(len(self._class_sizes))
        return ClassificationScores(classes, targets, prediction.labels, positive_class, positive_scores)

    def _prepare_fold(self, config: ModelConfig, fold: Fold) -> tuple[TrainingSet, ValidationSet]:
        memory = self.space.search.memory
        _, rows = self.apply_stateless_steps(config.get("features"))
        steps = self.make_trainable_steps(config)
        if fold.is_train is None:
            training = self._build_training_set(config, steps, rows, self._targets, indices=None)
        else:
            indices = np.flatnonzero(fold.is_train)
            training = self._build_training_set(
                config, steps, take_rows(rows, indices, memory), self._targets[indices], indices
            )
        validation = ValidationSet(
            rows=pipeline.apply_transformers(steps, take_rows(rows, fold.validation_indices, memory)),
            targets=self._targets[fold.validation_indices],
            groups=self.keys.group_indices[fold.validation_indices] if fold.is_train is None else None,
            needs_probabilities=self.space.scorer.needs_probabilities,
        )
        return training, validation

    def _build_training_set(
        self, config: ModelConfig, steps: list[Estimator], rows: Rows, targets: np.ndarray, indices: np.ndarray | None
    ) -> TrainingSet:
        """Fit `steps` on `rows`, which are the training rows at `indices`, or all of them if that is None."""
        validation_groups = self._get_validation_groups(indices) if pipeline.find_learned_metric(steps) else None
        rows = pipeline.fit_transformers(steps, rows, targets, validation_groups, config.get("pca"))
        training = TrainingSet(
            rows=_validate_row_format(pipeline.flatten_rows(rows), config),
            targets=targets,
            is_table=self.train.kind == "table",
            seed=self._seed,
            search=self.space.search,
            default_values=pipeline.get_learned_voting_values(steps),
        )
        if indices is not None:
            return training
        # The index that chose k by leave-one-out also serves the final model.
        if (key := (get_preprocessing_key(config), config.get("pca"), len(steps))) not in self._model_caches:
            self._model_caches = {key: {}}
        groups = None if self._keys is None else self._keys.group_indices
        return replace(training, groups=groups, cache=self._model_caches[key])

    def _get_validation_groups(self, indices: np.ndarray | None) -> np.ndarray | None:
        keys = self.keys if indices is None else self.keys.take(indices)
        if keys.time_ranks is not None:
            return keys.time_ranks.argsort(kind="stable").argsort() * TIME_BLOCK_COUNT // len(keys)
        return keys.group_indices if keys.has_groups else None

    def _fit_calibration(self, config: ModelConfig, training: TrainingSet | None) -> Metadata:
        """Calibrate by leave-one-out on `training` if it is given and unordered; otherwise refit on a holdout split."""
        keys = self.keys
        if keys.group_count < 2:
            return {}
        if training is not None and keys.time_ranks is None:
            indices = make_leave_one_out(keys, MAX_CALIBRATION_ROWS, self.space.seed).folds[0].validation_indices
            training = replace(training, groups=keys.group_indices)
            rows = take_rows(training.rows, indices, self.space.search.memory)
            validation = ValidationSet(rows, training.targets[indices], keys.group_indices[indices])
        else:
            denominator = max(MIN_CALIBRATION_DENOMINATOR, math.ceil(len(keys) / MAX_CALIBRATION_ROWS))
            holdout = make_holdout(keys, denominator, self.space.seed)
            if not self._is_sufficient_holdout(holdout.folds, config):
                return {}
            training, validation = self._prepare_fold(config, holdout.folds[0])
        predictor = config.spec.fit(config.with_defaults(training.default_values), training)
        return predictor.fit_calibration(validation)

    def _is_sufficient_holdout(self, folds: list[Fold], config: ModelConfig) -> bool:
        if not folds or len(folds[0].validation_indices) < MIN_CALIBRATION_HOLDOUT_ROWS:
            return False
        training_targets = self._targets[folds[0].is_train]
        return len(training_targets) > config.get("k", 1) and bool(np.ptp(training_targets))


def _validate_row_format(rows: Matrix, config: ModelConfig) -> Matrix:
    if hasattr(rows, "tocsr") and not config.spec.accepts_sparse:
        raise InputError(
            f"{config.title} needs dense rows, but TF-IDF rows are sparse. "
            f"Pass {format_parameter('pca', 200)}, or {format_parameter('features', 'sentence')}."
        )
    return rows
