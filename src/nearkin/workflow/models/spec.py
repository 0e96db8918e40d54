"""`ModelSpec` describes a kind of model, and `ModelConfig` gives each of its hyperparameters one value."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nearkin.workflow.parameters import Grid, Parameter, Value
from nearkin.workflow.search_options import SearchOptions
from nearkin.workflow.type_aliases import Estimator, JsonObject
lazy from nearkin.workflow.models.predictor import Prediction, Predictor, TrainingSet, ValidationSet


@dataclass(frozen=True)
class GridContext:
    """What a model's default hyperparameter values may depend on.

    Attributes
    ----------
    tune : bool
        Whether every hyperparameter is searched, not only those that have no good default.
    is_regression : bool
    row_count : int
        The number of training rows.
    is_text : bool
        Whether the rows are text vectors.
    has_learned_metric : bool
        Whether the last feature step is `LearnedMetric`, which also fits the vote.
    user_grid : Grid
        The values that the user gave. They replace the defaults.
    """

    tune: bool
    is_regression: bool
    row_count: int
    is_text: bool
    has_learned_metric: bool
    user_grid: Grid


class ModelSpec(ABC):
    """A kind of model: its hyperparameters, their default values, and how to fit it.

    Attributes
    ----------
    name : str
        The value of the `model` parameter, which stored metadata and JSON output also use.
    title : str
        The name shown to users.
    aliases : tuple of str
        Other accepted spellings of `name`.
    parameters : tuple of Parameter
    supports_regression : bool
    accepts_raw_tables : bool
        Whether it handles categories and missing values itself, without `TablePreparation`.
    accepts_sparse : bool
    is_instance_based : bool
        Whether it predicts from stored training rows. Such a model supports leave-one-out without refitting.
    """

    name: str
    title: str
    aliases: tuple[str, ...] = ()
    parameters: tuple[Parameter, ...]
    supports_regression = False
    accepts_raw_tables = False
    accepts_sparse = False
    is_instance_based = False

    @property
    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @abstractmethod
    def get_default_grid(self, context: GridContext) -> Grid:
        """Return the values to try. The first of equal scores wins, so each list starts with its simplest value."""

    @abstractmethod
    def fit(self, config: ModelConfig, training: TrainingSet) -> Predictor:
        """Fit the model on preprocessed rows."""

    @abstractmethod
    def import_dependencies(self) -> None:
        """Import the libraries that `fit` needs, so that the reported fitting time excludes importing them."""

    def normalize_config(self, config: ModelConfig) -> ModelConfig:
        """Drop the values that have no effect in `config`, and raise `InputError` for an invalid combination."""
        return config

    def requires_validation(self, config: ModelConfig) -> bool:
        """Return whether `config` lacks a value that only `predict_fold` can choose."""
        return False

    def predict_fold(
        self, configs: Sequence[ModelConfig], training: TrainingSet, validation: ValidationSet
    ) -> Iterator[tuple[ModelConfig, Prediction]]:
        """Yield each config with its prediction for the validation rows. An override can share work among them."""
        for config in configs:
            predictor = self.fit(config, training)
            yield config, predictor.predict(validation.rows, with_probabilities=validation.needs_probabilities)

    def describe_fit(self, config: ModelConfig, predictor: Predictor) -> list[str]:
        """Return notes for the user on how `predictor` was fitted."""
        return []

    def wrap_estimator(self, estimator: Estimator, search: SearchOptions) -> Predictor | None:
        """Return a predictor for a loaded `estimator` of this kind, or None to use the generic one."""
        return None


@dataclass(frozen=True)
class ModelConfig:
    """A model with at most one value for each hyperparameter. An absent hyperparameter takes the model's default."""

    spec: ModelSpec
    is_regression: bool = False
    values: frozendict[str, Value] = frozendict()

    @property
    def model(self) -> str:
        return self.spec.name

    @property
    def title(self) -> str:
        return self.spec.title

    def get(self, name: str, default: Value = None) -> Any:
        return self.values.get(name, default)

    def without(self, *names: str) -> ModelConfig:
        return replace(
            self, values=frozendict({name: value for name, value in self.values.items() if name not in names})
        )

    def with_values(self, values: Mapping[str, Value]) -> ModelConfig:
        """Return a copy with `values` added, apart from None and names that are not parameters of the model."""
        merged = dict(self.values) | dict(values)
        ordered = {name: merged[name] for name in self.spec.parameter_names if merged.get(name) is not None}
        return self.spec.normalize_config(replace(self, values=frozendict(ordered)))

    def select_values(self, **names: str) -> dict[str, Any]:
        """Return constructor arguments. `names` maps each of the constructor's keywords to a hyperparameter."""
        return {keyword: self.values[name] for keyword, name in names.items() if name in self.values}

    def with_defaults(self, defaults: Mapping[str, Value]) -> ModelConfig:
        return self.with_values({**defaults, **self.values})

    def to_json(self) -> JsonObject:
        return {"model": self.model, **self.values}

    def __str__(self) -> str:
        parts = [f"{self.title} regression" if self.is_regression else self.title]
        for name in sorted(self.values, key=lambda name: name != "k"):
            value = self.values[name]
            parts.append(f"{name} = {value}" if len(name) == 1 else f"{name.replace('_', ' ')} {value}")
        return ", ".join(parts)


def group_configs(configs: Iterable[ModelConfig], key: Callable[[ModelConfig], Hashable]) -> list[list[ModelConfig]]:
    """Group `configs` by `key`, in order of first appearance."""
    groups: dict[Hashable, list[ModelConfig]] = {}
    for config in configs:
        groups.setdefault(key(config), []).append(config)
    return list(groups.values())
