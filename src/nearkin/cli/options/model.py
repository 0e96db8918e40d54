"""The options that define a search space. Those for hyperparameters are generated from the model registry."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Annotated, Literal

from nearkin.cli.options.groups import include_options, make_option, set_signature
from nearkin.cli.options.search import get_search_options
from nearkin.cli.output.flags import get_flag
from nearkin.workflow.config import SearchOptions, SearchSpace, parse_grid, parse_models, parse_scoring
from nearkin.workflow.model_selection.scorers import SCORING
from nearkin.workflow.models.registry import MODEL, PARAMETERS
from nearkin.workflow.parameters import MODEL_SECTION, Grid, Parameter

VALIDATION = "Validation"

RegressionOption = Annotated[
    bool | None,
    make_option(MODEL_SECTION, "", "The task. Default: inferred from the labels.", "--regression/--classification"),
]
DuplicateThresholdOption = Annotated[
    float | None,
    make_option(VALIDATION, "X", "From 0 (only identical rows are duplicates) to below 1. Default: from the data."),
]


def make_grid_options(parameters: Iterable[Parameter]) -> Callable[..., Grid]:
    """Create an option group with a repeatable option for each of `parameters`."""

    def get_grid(**texts: list[str] | None) -> Grid:
        return parse_grid(texts)

    options = [
        inspect.Parameter(
            parameter.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                list[str] | None,
                make_option(parameter.section, parameter.metavar, parameter.help, get_flag(parameter.name)),
            ],
        )
        for parameter in parameters
    ]
    set_signature(get_grid, options)
    return get_grid


def get_validation_options(
    regression: RegressionOption = None,
    folds: Annotated[int | None, make_option(VALIDATION, "N", "Cross-validate on N folds.", min=2)] = None,
    scoring: Annotated[str | None, make_option(VALIDATION, SCORING.metavar, SCORING.help)] = None,
    split: Annotated[
        Literal["auto", "random"],
        make_option(VALIDATION, "NAME", "auto respects duplicates, groups and time; random ignores them."),
    ] = "auto",
    duplicate_threshold: DuplicateThresholdOption = None,
    seed: Annotated[int, make_option(VALIDATION, "N", "The seed of the split and the folds.", min=0)] = 0,
) -> SearchSpace:
    """Return a search space without models or values."""
    return SearchSpace(
        models=(),
        is_regression=regression,
        fold_count=folds,
        scoring=parse_scoring(scoring),
        split=split,
        duplicate_threshold=duplicate_threshold,
        seed=seed,
    )


_get_all_values = make_grid_options(PARAMETERS.values())


def get_search_space(
    model: Annotated[list[str] | None, make_option(MODEL.section, MODEL.metavar, MODEL.help)] = None,
    values: Grid = include_options(_get_all_values),
    validation: SearchSpace = include_options(get_validation_options),
    search: SearchOptions = include_options(get_search_options),
) -> SearchSpace:
    return replace(validation, models=parse_models(model or ["knn"]), values=values, search=search)
