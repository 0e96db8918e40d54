"""Comparing configs by cross-validation on the training rows."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.progress import track_progress
from nearkin.workflow.model_selection.folds import CvStrategy, choose_cv_strategy, make_holdout, sample_rows
from nearkin.workflow.model_selection.trainer import Trainer, get_preprocessing_key
from nearkin.workflow.models.knn import VOTING_PARAMETER_NAMES
from nearkin.workflow.models.spec import ModelConfig, group_configs
from nearkin.workflow.results import CvResult, GridSearchResult

# Features differ in score far more than other hyperparameters do. So above the first row count, they are compared on
# one holdout split of a sample of at most the second.
MIN_SAMPLED_ROUND_ROWS = 3000
MAX_FIRST_ROUND_ROWS = 10_000
FIRST_ROUND_DENOMINATOR = 3

logger = logging.getLogger("nearkin")


def compare_configs(trainer: Trainer, configs: Sequence[ModelConfig]) -> GridSearchResult:
    """Score `configs` on the same folds. In tuning, only the best features are tried with every other value."""
    space = trainer.space
    if not space.tune or len({config.get("features") for config in configs}) == 1:
        return _score_configs(trainer, configs, _choose_strategy(trainer, configs))
    first_configs = _select_first_round_configs(trainer, configs)
    if space.fold_count is None and len(trainer.train) > MIN_SAMPLED_ROUND_ROWS:
        indices = sample_rows(trainer.keys, MAX_FIRST_ROUND_ROWS, space.seed)
        sample_trainer = Trainer(trainer.train.take(indices), space, trainer.keys.take(indices))
        holdout = make_holdout(sample_trainer.keys, FIRST_ROUND_DENOMINATOR, space.seed)
        first_round = _score_configs(sample_trainer, first_configs, holdout)
        finalists = _filter_by_best_features(configs, first_round)
        return replace(
            _score_configs(trainer, finalists, _choose_strategy(trainer, finalists)), first_round=first_round
        )
    strategy = _choose_strategy(trainer, configs)
    first_round = _score_configs(trainer, first_configs, strategy)
    remaining = [config for config in _filter_by_best_features(configs, first_round) if config not in first_configs]
    if not remaining:
        return first_round
    return replace(first_round, results=first_round.results + _score_configs(trainer, remaining, strategy).results)


def _select_first_round_configs(trainer: Trainer, configs: Sequence[ModelConfig]) -> list[ModelConfig]:
    """Select, for each model and features, the configs of the first search.

    Fitting trainable features costs more than searching, so for those, select every config that shares that fit.
    """
    selected = []
    for group in group_configs(configs, lambda config: (config.model, config.get("features"))):
        if trainer.make_trainable_steps(group[0].without("scale", "pca")):
            selected += group_configs(group, get_preprocessing_key)[0]
        else:
            selected += group_configs(group, lambda config: config.without(*VOTING_PARAMETER_NAMES))[0]
    return selected


def _filter_by_best_features(configs: Sequence[ModelConfig], comparison: GridSearchResult) -> list[ModelConfig]:
    best_features = {result.config.model: result.config.get("features") for result in reversed(comparison.ranked)}
    return [config for config in configs if config.get("features") == best_features[config.model]]


def _choose_strategy(trainer: Trainer, configs: Sequence[ModelConfig]) -> CvStrategy:
    allow_leave_one_out = all(
        group[0].spec.is_instance_based and not trainer.make_trainable_steps(group[0])
        for group in group_configs(configs, get_preprocessing_key)
    )
    return choose_cv_strategy(
        trainer.keys,
        column_count=math.prod(trainer.train.schema.shape),
        fold_count=trainer.space.fold_count,
        seed=trainer.space.seed,
        allow_leave_one_out=allow_leave_one_out,
    )


def _score_configs(trainer: Trainer, configs: Sequence[ModelConfig], strategy: CvStrategy) -> GridSearchResult:
    feasible_configs = _filter_feasible_configs(configs, strategy, report_skipped="k" in trainer.space.values)
    groups = group_configs(feasible_configs, get_preprocessing_key)
    scores: dict[ModelConfig, list[float]] = defaultdict(list)
    with track_progress("Cross-validating", len(feasible_configs) * len(strategy.folds)) as progress:
        # In order of features, so that the trainer computes each stateless output once.
        for group in sorted(groups, key=lambda group: group[0].get("features", "")):
            fold_configs = group
            for fold in strategy.folds:
                fold_scores = dict(trainer.score_fold(fold_configs, fold))
                for config, part_scores in fold_scores.items():
                    scores[config] += part_scores
                fold_configs = list(fold_scores)  # the first fold fills in values that depend on the data
                progress.advance(len(group))
    # Restore the order of the candidates, in which the simplest of equally good configs comes first.
    group_positions = {get_preprocessing_key(group[0]): position for position, group in enumerate(groups)}
    ordered_configs = sorted(scores, key=lambda config: group_positions[get_preprocessing_key(config)])
    results = [CvResult(config, np.array(scores[config])) for config in ordered_configs]
    return GridSearchResult(results, strategy.description, trainer.space.scorer)


def _filter_feasible_configs(
    configs: Sequence[ModelConfig], strategy: CvStrategy, report_skipped: bool
) -> list[ModelConfig]:
    if not strategy.folds:
        raise InputError(
            "The training rows have too few distinct times or groups for cross-validation. "
            f"Give each parameter one value, or pass {format_parameter('split', 'random')}."
        )
    feasible_configs = [config for config in configs if config.get("k", 0) <= strategy.min_training_rows]
    reason = f"Cross-validation leaves only {strategy.min_training_rows:,} training rows"
    if not feasible_configs:
        raise InputError(f"{reason}. Pass a smaller {format_parameter('k')}.")
    if report_skipped and len(feasible_configs) < len(configs):
        logger.info(f"{reason}, so no larger k was tried.")
    return feasible_configs
