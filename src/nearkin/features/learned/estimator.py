"""The scikit-learn interface of the learned metric."""

import math
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from nearkin.base.parameters import NONE, IntegerRange, Options, ParameterConstraints, validate_parameters
from nearkin.base.serializable import (
    State,
    export_input_schema,
    get_stored_array,
    make_corrupt_state_error,
    restore_input_schema,
)
from nearkin.base.validation import (
    Matrix,
    MatrixLike,
    normalize_input,
    validate_column_order,
    validate_groups,
    validate_targets,
)
from nearkin.features.base import FeatureTransformer
from nearkin.features.learned.config import TrainingConfig, select_config
from nearkin.features.learned.embedding import Embedding
from nearkin.features.learned.ensemble import fit_embedding
from nearkin.features.learned.folds import Fold, assign_group_ids, create_folds
from nearkin.features.learned.importance import compute_importances
from nearkin.features.learned.targets import Targets
from nearkin.features.learned.validation import (
    VotingResult,
    evaluate_uniform_voting,
    find_holdout_neighbors,
    is_better_than_baseline,
)
from nearkin.features.validation import (
    is_continuous,
    validate_column_count,
    validate_integer,
    validate_labels,
    validate_rows,
)
from nearkin.runtime.errors import InputError

MAX_TRAINING_ROWS = 200_000
MAX_TRAINING_VALUES = 1 << 26  # of dense input
MAX_TABLE_COLUMNS = 2000
MIN_EMBEDDING_COLUMNS = 64
MIN_UNNORMALIZED_EMBEDDING_COLUMNS = 256
INPUT_TYPE_SAMPLE_SIZE = 200
MAX_COMPONENTS = 4096
MAX_FLOAT_CLASSES = 20

# The voting parameters if there are too few rows to choose them.
DEFAULT_NEIGHBOR_COUNT = 10
DEFAULT_TEMPERATURE = 1.0

PARAMETER_CONSTRAINTS: ParameterConstraints = {
    "task": [Options("auto", "classification", "regression")],
    "input_type": [Options("auto", "table", "embedding")],
    "n_components": [IntegerRange(1), NONE],
    "max_steps": [IntegerRange(1), NONE],
}


class LearnedMetric(FeatureTransformer):
    """A supervised embedding in which rows that are near by Euclidean distance have similar targets.

    Parameters
    ----------
    task : {"auto", "classification", "regression"}, default="auto"
        "auto" means regression if y has a non-integer value, or is a float array with more than 20 distinct values.
    input_type : {"auto", "table", "embedding"}, default="auto"
        Whether dense columns have separate meanings, or form one vector, as embeddings and image features do.
        Sparse input has its own settings.
    n_components : int, optional
        The number of output columns. By default up to 48 for a table, and otherwise 64, or 128 with over 32 classes.
    max_steps : int, optional
        The number of gradient steps per network. By default it depends on the number of rows.
    random_state : int, RandomState or None, default=0
    n_jobs : int, optional
        The number of threads. None uses every core. The result does not depend on it.

    Attributes
    ----------
    n_neighbors_, temperature_ : int, float
        The parameters for `KNeighborsClassifier(weights="softmax")` or its regressor that did best on held-out rows.
    validation_score_, baseline_score_ : float
        The accuracy or R² on held-out rows, of those parameters and of plain k-NN on X. NaN if there were too few rows.
    is_better_ : bool
        Whether the held-out rows favor the embedding over plain k-NN.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each column's fraction of the squared distance between embedded rows.
    """

    requires_labels = True
    accepts_sparse = True

    def __init__(
        self,
        *,
        task: str = "auto",
        input_type: str = "auto",
        n_components: int | None = None,
        max_steps: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.task = task
        self.input_type = input_type
        self.n_components = n_components
        self.max_steps = max_steps
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn the embedding. A group's rows, by default identical rows, are held out together."""
        validate_parameters(self, PARAMETER_CONSTRAINTS)
        rows = _validate_matrix(normalize_input(self, X, reset=True))
        row_count, column_count = rows.shape
        if not row_count:
            raise InputError("LearnedMetric requires at least 1 training row, got 0.")
        y = validate_targets(self, validate_labels(y, row_count, "LearnedMetric"), row_count)
        groups = validate_groups(groups, row_count)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(np.iinfo(np.int32).max))
        max_row_count = MAX_TRAINING_ROWS if sparse.issparse(rows) else MAX_TRAINING_VALUES // column_count
        sample = _sample_row_indices(row_count, min(max_row_count, MAX_TRAINING_ROWS), rng)
        rows = rows[sample]
        group_ids = assign_group_ids(rows, None if groups is None else groups[sample])
        targets = Targets.from_labels(y[sample], group_ids, is_regression=self._is_regression(y))

        input_type = self._resolve_input_type(rows, is_image=getattr(X, "ndim", 2) > 2)
        config = self._select_config(input_type, rows.shape[0], column_count, targets.class_count)
        folds = create_folds(targets, config.member_count, config.holdout_fraction, rng)
        embedding, voting = fit_embedding(
            rows, targets, folds, input_type=input_type, config=config, rng=rng, n_jobs=self.n_jobs
        )
        self._record_validation(voting, rows, targets, folds)
        self.feature_importances_ = compute_importances(embedding, rows, rng, self.n_jobs)
        validate_data(self, X if hasattr(X, "columns") else rows, skip_check_array=True)  # records the columns
        self.embedding_ = embedding
        return self

    def transform(self, X: MatrixLike) -> np.ndarray:
        """Return float32 rows for the Euclidean metric. A row's result does not depend on the other rows."""
        check_is_fitted(self)
        X = normalize_input(self, X)
        rows = _validate_matrix(X)
        validate_column_count(rows.shape[1], self.n_features_in_)
        if hasattr(X, "columns") and hasattr(self, "feature_names_in_"):
            validate_column_order(self, X)
            validate_data(self, X, reset=False, skip_check_array=True)
        return self.embedding_.embed_rows(rows, self.n_jobs, "Embedding")

    def export_state(self) -> State:
        return {
            **self.embedding_.export_state(),
            **export_input_schema(self),
            "feature_importances": self.feature_importances_,
            "n_neighbors": self.n_neighbors_,
            "temperature": self.temperature_,
            "scores": None if math.isnan(self.validation_score_) else [self.validation_score_, self.baseline_score_],
            "is_better": self.is_better_,
        }

    def restore_state(self, state: State) -> None:
        importances = get_stored_array(state, "feature_importances", "f", (None,))
        embedding = Embedding.from_state(state, len(importances))
        for key, value_type in (("n_neighbors", int), ("temperature", float), ("is_better", bool)):
            if type(state.get(key)) is not value_type:
                raise make_corrupt_state_error(key)
        scores = state.get("scores") or [math.nan, math.nan]
        if not (isinstance(scores, list) and list(map(type, scores)) == [float, float]):
            raise make_corrupt_state_error("scores")
        self.validation_score_, self.baseline_score_ = scores
        self.n_neighbors_ = state["n_neighbors"]
        self.temperature_ = state["temperature"]
        self.is_better_ = state["is_better"]
        self.feature_importances_ = importances
        self.n_features_in_ = len(importances)
        restore_input_schema(self, state)
        self.embedding_ = embedding

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _select_config(self, input_type: str, row_count: int, column_count: int, class_count: int) -> TrainingConfig:
        config = select_config(input_type, row_count, column_count, class_count)
        if self.n_components is not None:
            width = validate_integer("n_components", self.n_components, 1, MAX_COMPONENTS)
            config = replace(config, component_count=width, output_width=width)
        return replace(config, step_count=self.max_steps or config.step_count)

    def _is_regression(self, y: np.ndarray) -> bool:
        if self.task != "auto":
            return self.task == "regression"
        return is_continuous(y) or (y.dtype.kind == "f" and len(np.unique(y)) > MAX_FLOAT_CLASSES)

    def _resolve_input_type(self, rows: Matrix, *, is_image: bool) -> str:
        if sparse.issparse(rows):
            return "sparse"
        if self.input_type != "auto":
            return self.input_type if rows.shape[1] <= MAX_TABLE_COLUMNS else "embedding"
        return "embedding" if is_image or _looks_like_embedding(rows) else "table"

    def _record_validation(
        self, voting: VotingResult | None, rows: Matrix, targets: Targets, folds: list[Fold]
    ) -> None:
        if voting is None:
            self.n_neighbors_ = min(DEFAULT_NEIGHBOR_COUNT, rows.shape[0])
            self.temperature_ = DEFAULT_TEMPERATURE
            self.validation_score_ = self.baseline_score_ = math.nan
            self.is_better_ = False
            return
        neighbors = find_holdout_neighbors([rows] * len(folds), folds, targets, self.n_jobs)
        baselines = evaluate_uniform_voting(neighbors, is_regression=targets.is_regression)
        self.n_neighbors_ = voting.neighbor_count
        self.temperature_ = voting.temperature
        self.validation_score_ = voting.score
        self.baseline_score_ = max(baseline.score for baseline in baselines)
        self.is_better_ = is_better_than_baseline(voting, baselines)


def _validate_matrix(X: MatrixLike) -> Matrix:
    """Return a finite 2-D array, or a CSR array with sorted, unique indices."""
    if not sparse.issparse(X):
        return validate_rows(X)
    rows = sparse.csr_array(X, copy=True)
    rows.sum_duplicates()
    if rows.ndim != 2 or not rows.shape[1] or not np.isfinite(rows.data).all():
        raise InputError(f"Sparse X must be finite and have at least one column, got shape {rows.shape}.")
    return rows


def _sample_row_indices(row_count: int, max_row_count: int, rng: np.random.Generator) -> np.ndarray | slice:
    return slice(None) if row_count <= max_row_count else np.sort(rng.choice(row_count, max_row_count, replace=False))


def _looks_like_embedding(rows: np.ndarray) -> bool:
    """Recognize many columns that have equal row norms, or that are mostly not binary."""
    column_count = rows.shape[1]
    if not MIN_EMBEDDING_COLUMNS <= column_count <= MAX_TABLE_COLUMNS:
        return column_count > MAX_TABLE_COLUMNS
    sample = rows[:: max(1, len(rows) // INPUT_TYPE_SAMPLE_SIZE)].astype(np.float64)
    is_binary = ((sample == sample.min(axis=0)) | (sample == sample.max(axis=0))).all(axis=0)
    if is_binary.mean() > 0.5:
        return False
    norms = np.linalg.norm(sample, axis=1)
    return column_count >= MIN_UNNORMALIZED_EMBEDDING_COLUMNS or np.allclose(norms, norms.mean(), rtol=0.01)
