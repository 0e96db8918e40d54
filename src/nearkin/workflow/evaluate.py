"""Fitting each model of a task, and scoring it on the test rows."""

from dataclasses import replace

import numpy as np

from nearkin.data import Dataset
from nearkin.workflow.fit import fit_best_config, make_trainer
from nearkin.workflow.model_selection.candidates import build_candidates, get_default_learned_config
from nearkin.workflow.model_selection.grid_search import compare_configs
from nearkin.workflow.model_selection.trainer import Trainer
from nearkin.workflow.results import Evaluation, FittedModel, GridSearchResult, StageTimer
from nearkin.workflow.scores import ClassificationScores, RegressionScores, Scores, choose_positive_class
from nearkin.workflow.task import Task
from nearkin.workflow.type_aliases import JsonObject

MIN_TOP5_CLASS_COUNT = 11


def evaluate_models(task: Task) -> list[Evaluation]:
    """Return an evaluation of each of the task's models, all on the same split."""
    assert task.test is not None
    trainer = make_trainer(task)
    for spec in task.space.specs:  # reject an invalid config before any model runs
        trainer.make_trainable_steps(build_candidates([spec], task.space, task.train)[-1])
    evaluations = []
    for spec in task.space.specs:
        model = fit_best_config(trainer, [spec], StageTimer(task.seconds))
        cross_validation = model.selection
        if cross_validation is None and task.space.fold_count:
            with model.seconds.measure_stage("folds"):
                cross_validation = _cross_validate(model, task, trainer)
            model = replace(model, leak_notes=trainer.leak_notes)
        with model.seconds.measure_stage("predict"):
            predictions, scores = _score_model(model, task.test)
        scores = replace(scores, group_ids=task.test_group_ids)
        evaluations.append(
            Evaluation(model, task.test, predictions, scores, task.space.scorer, task.overlap_mask, cross_validation)
        )
    return evaluations


def convert_evaluations_to_json(evaluations: list[Evaluation]) -> JsonObject:
    """Return the first model's object and, if there are several models, all of their objects under "models"."""
    documents = [evaluation.to_json() for evaluation in evaluations]
    return documents[0] | ({"models": documents} if len(documents) > 1 else {})


def _cross_validate(model: FittedModel, task: Task, trainer: Trainer) -> GridSearchResult:
    """Cross-validate a model for which no config was chosen, so that the held-out rows can take part too."""
    spec = model.config.spec
    # These configs lack the values that a learned metric chose, which each fold must choose for itself.
    config = get_default_learned_config(spec, task.space, task.train)
    config = config or build_candidates([spec], task.space, task.train)[0]
    if task.unsplit:
        data, keys = task.unsplit
        trainer = Trainer(data, task.space, keys)
    return compare_configs(trainer, [config])


def _score_model(model: FittedModel, test: Dataset) -> tuple[np.ndarray, Scores]:
    rows = model.transform(test.X)
    if model.classes is None:
        predictions = model.predictor.predict(rows).labels
        return predictions, RegressionScores(test.y, predictions)
    positive_class = choose_positive_class(np.unique(model.train.y, return_counts=True)[1])
    prediction = model.predictor.predict(
        rows, with_probabilities=positive_class is not None, with_ranking=len(model.classes) >= MIN_TOP5_CLASS_COUNT
    )
    scores = ClassificationScores.from_labels(test.y, prediction.labels)
    if positive_class is not None and prediction.probabilities is not None:
        scores = replace(
            scores,
            positive_label=model.classes.tolist()[positive_class],
            positive_scores=prediction.probabilities[:, positive_class],
        )
    if (top_classes := prediction.top_classes) is not None:
        is_match = (model.classes[top_classes] == test.y[:, None]) & (top_classes >= 0)
        scores = replace(scores, is_in_top5=is_match.any(axis=1))
    return prediction.labels, scores
