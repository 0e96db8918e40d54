"""What the user requests: a data source, and a space of models and hyperparameter values to search."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.model_selection.scorers import SCORERS, SCORING, Scorer
from nearkin.workflow.models.registry import MODEL, MODELS, PARAMETERS
from nearkin.workflow.models.spec import ModelConfig as ModelConfig
from nearkin.workflow.models.spec import ModelSpec
from nearkin.workflow.parameters import Grid
from nearkin.workflow.search_options import SearchOptions

DEFAULT_TEST_FRACTION = 0.2
SPLIT_STRATEGIES = ("auto", "random")


@dataclass(frozen=True, eq=False)
class DataSource:
    """The arguments of `nearkin.read`, and limits on the number of rows to use."""

    data: Any
    read_options: Mapping[str, Any] = field(default_factory=dict)
    limit_train: int | None = None
    limit_test: int | None = None
    train_per_class: int | None = None
    test_per_class: int | None = None

    def __post_init__(self) -> None:
        for name in ("limit_train", "limit_test", "train_per_class", "test_per_class"):
            validate_minimum(name, getattr(self, name), 1)

    @property
    def input_paths(self) -> list[str | os.PathLike[str]]:
        """The arguments that may name an input file."""
        arguments = [self.data, self.read_options.get("test"), self.read_options.get("label")]
        return [argument for argument in arguments if isinstance(argument, str | os.PathLike)]

    @property
    def is_own_test_set(self) -> bool:
        test = self.read_options.get("test")
        if isinstance(self.data, str | os.PathLike) and isinstance(test, str | os.PathLike):
            return Path(test).resolve() == Path(self.data).resolve()
        return test is self.data


@dataclass(frozen=True)
class SearchSpace:
    """The models and hyperparameter values to try, and how cross-validation chooses among them.

    Attributes
    ----------
    models : sequence of str
        Names in the model registry.
    values : Grid
        The values that the user gave. Other hyperparameters take the model's defaults.
    tune : bool
        Search the default grid of every other hyperparameter, not only of k.
    is_regression : bool or None
        None infers the task from the labels.
    fold_count : int or None
        None selects a cross-validation strategy that suits the data.
    seed : int
        For the test split, the folds and the models.
    scoring : str or None
        A name in `SCORERS`. None selects one that suits the task.
    split : {"auto", "random"}
        "auto" keeps duplicates and groups together and respects time order. "random" treats rows as independent.
    duplicate_threshold : float or None
        See `find_duplicate_groups`.
    search : SearchOptions
    """

    models: Sequence[str] = ("knn",)
    values: Grid = field(default_factory=dict)
    tune: bool = False
    is_regression: bool | None = None
    fold_count: int | None = None
    seed: int = 0
    scoring: str | None = None
    split: Literal["auto", "random"] = "auto"
    duplicate_threshold: float | None = None
    search: SearchOptions = field(default_factory=SearchOptions)

    def __post_init__(self) -> None:
        validate_minimum("folds", self.fold_count, 2)
        validate_minimum("seed", self.seed, 0)
        if self.split not in SPLIT_STRATEGIES:
            raise InputError(f'{format_parameter("split")} must be auto or random, got "{self.split}".')
        for name in self.values:
            if not any(name in spec.parameter_names for spec in self.specs):
                model_names = ", ".join(spec.name for spec in MODELS.values() if name in spec.parameter_names)
                raise InputError(
                    f"{format_parameter(name)} is a parameter of {model_names}. "
                    f"Omit it, or change {format_parameter('model')}."
                )

    @property
    def specs(self) -> list[ModelSpec]:
        return [MODELS[name] for name in self.models]

    @property
    def scorer(self) -> Scorer:
        if self.scoring:
            return SCORERS[self.scoring]
        if self.is_regression:
            return SCORERS["rmse"]
        # Optimizing accuracy would undo the class weights, by preferring the k that favors the largest class.
        return SCORERS["balanced_accuracy" if "balanced" in self.values.get("class_weight", ()) else "accuracy"]


def validate_minimum(name: str, value: int | None, minimum: int) -> None:
    if value is not None and not (hasattr(value, "__index__") and value >= minimum):
        raise InputError(f"{format_parameter(name)} must be an integer >= {minimum}, got {value!r}.")


def parse_grid(texts: Mapping[str, Sequence[str] | None]) -> Grid:
    """Parse the text of each hyperparameter's values. Omit those that have none, or only "auto"."""
    grid = {name: PARAMETERS[name].parse_values(words) for name, words in texts.items() if words}
    return {name: values for name, values in grid.items() if values}


def parse_models(texts: Sequence[str]) -> list[str]:
    return [str(name) for name in MODEL.parse_values(texts)]


def parse_scoring(text: str | None) -> str | None:
    return None if text is None else str(SCORING.parse_values([text])[0])
