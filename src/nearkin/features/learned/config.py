"""Training hyperparameters for each type of input, as functions of the data's size."""

import math
from dataclasses import dataclass

SMALL_TABLE_ROWS = 2500
SMALL_TABLE_VALUES = 100_000
MEDIUM_TABLE_ROWS = 12_000
SMALL_VECTOR_SET_ROWS = 1000
FEW_CLASSES = 12  # with more, a batch must be larger to hold enough rows of each class
MANY_CLASSES = 32  # the forest's time and size grow with the number of classes
BASE_STEP_ROWS = 20_000


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of one ensemble."""

    member_count: int
    holdout_fraction: float  # of each member
    component_count: int  # of the merged embedding, at most
    output_width: int  # of each network
    hidden_width: int
    batch_size: int
    step_count: int
    learning_rate: float
    weight_decay: float
    input_dropout: float
    hidden_dropout: float = 0.0
    gate_penalty: float | None = None  # the L1 penalty on a learned scale per feature; None for no such scales
    cosine_scale: float | None = None  # the inverse softmax temperature on the unit sphere; None for Euclidean outputs
    initial_scale: float = 1.0  # of the random linear layer
    uses_forest: bool = False


def select_config(input_type: str, row_count: int, column_count: int, class_count: int) -> TrainingConfig:
    """Return the hyperparameters for "table", "embedding" or "sparse" input. `class_count` is 0 in regression."""
    if input_type == "table":
        return _select_table_config(row_count, column_count, class_count)
    return _select_vector_config(row_count, class_count, is_sparse=input_type == "sparse")


def _select_table_config(row_count: int, column_count: int, class_count: int) -> TrainingConfig:
    # Small tables gain the most from an ensemble, and need every fold for a reliable validation score.
    if row_count <= SMALL_TABLE_ROWS and row_count * column_count <= SMALL_TABLE_VALUES:
        member_count, holdout_fraction = 5, 0.2
    elif row_count <= MEDIUM_TABLE_ROWS:
        member_count, holdout_fraction = 3, 0.15
    else:
        member_count, holdout_fraction = 1, 0.1
    batch_size = min(256 if class_count <= FEW_CLASSES else 384, max(2, row_count // 3))
    return TrainingConfig(
        member_count=member_count,
        holdout_fraction=holdout_fraction,
        component_count=48,
        output_width=32,
        hidden_width=64,
        batch_size=batch_size,
        step_count=_count_steps(row_count, batch_size, max_epochs=30, base_steps=400),
        learning_rate=0.06,
        weight_decay=min(1.0, 300 / row_count),  # a prior's weight falls with the number of rows
        input_dropout=0.05,
        hidden_dropout=0.1,
        gate_penalty=min(0.2, 400 / row_count),
        uses_forest=class_count <= MANY_CLASSES,
    )


def _select_vector_config(row_count: int, class_count: int, *, is_sparse: bool) -> TrainingConfig:
    width = 128 if class_count > MANY_CLASSES else 64
    batch_size = min(1024, max(2, row_count // 2))
    return TrainingConfig(
        member_count=2 if row_count > SMALL_VECTOR_SET_ROWS else 4,
        holdout_fraction=0.1 if row_count > SMALL_VECTOR_SET_ROWS else 0.2,
        component_count=width,
        output_width=width,
        hidden_width=0 if is_sparse else 256,
        batch_size=batch_size,
        step_count=_count_steps(row_count, batch_size, max_epochs=40, base_steps=150),
        learning_rate=0.1 if is_sparse else 0.05,
        weight_decay=0.1,
        input_dropout=0.4 if is_sparse else 0.2,
        hidden_dropout=0.2,
        cosine_scale=12.0,
        initial_scale=0.5,
    )


def _count_steps(row_count: int, batch_size: int, *, max_epochs: int, base_steps: int) -> int:
    """Return `base_steps` up to `BASE_STEP_ROWS`, growing with the square root of the row count from there."""
    return round(min(max_epochs * row_count / batch_size, base_steps * max(1, math.sqrt(row_count / BASE_STEP_ROWS))))
