"""The base class of the tree estimators: validation, building, pruning and serialization."""

from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_regressor
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.validation import check_is_fitted, check_random_state, column_or_1d

from nearkin.base.parameters import (
    NONE,
    IntegerRange,
    Options,
    ParameterConstraints,
    RealRange,
    validate_parameter,
    validate_parameters,
)
from nearkin.base.serializable import Serializable, State, export_labels, make_corrupt_state_error, restore_labels
from nearkin.base.validation import MatrixLike, validate_sample_weight, validate_targets
from nearkin.runtime.errors import InputError
from nearkin.trees.building.builder import TreeBuilder
from nearkin.trees.building.level import C45, CART, SIZE_TOLERANCE, GrowthParams
from nearkin.trees.encoding import (
    CategoricalFeatures,
    Table,
    convert_to_table,
    count_categories,
    encode_table,
    find_categories,
    validate_no_infinity,
)
from nearkin.trees.pruning.cost_based import collapse_redundant_splits
from nearkin.trees.pruning.holdout import prune_by_early_stopping, prune_reduced_error
from nearkin.trees.samples import MAX_MAGNITUDE, Samples
from nearkin.trees.serialization import deserialize_tree, serialize_tree
from nearkin.trees.thresholds import get_significant_digits
from nearkin.trees.tree import Tree

type RandomStateLike = int | np.random.RandomState | None

_HOLDOUT_PRUNERS = {"reduced_error": prune_reduced_error, "early_stopping": prune_by_early_stopping}
_MAX_SIGNIFICANT_DIGITS = 17
_FRACTION = RealRange(0, 1, include_minimum=False)
_PARAMETER_CONSTRAINTS: ParameterConstraints = {
    "max_depth": [IntegerRange(0), NONE],
    "max_leaf_nodes": [IntegerRange(1), NONE],
    "min_samples_split": [IntegerRange(2), _FRACTION],
    "min_samples_leaf": [IntegerRange(1), _FRACTION],
    "min_gain": [RealRange(0)],
    "ccp_alpha": [RealRange(0)],
    "confidence": [RealRange(1e-15, 0.5, include_minimum=False, include_maximum=True)],
    "validation_fraction": [_FRACTION],
    "criterion": [Options("gini", "entropy", "log_loss")],
}


class BaseTree(Serializable, BaseEstimator):
    """A subclass sets the algorithm and the criterion, encodes the targets, and may add its own pruning."""

    _algorithm: ClassVar[int]
    _pruning_methods: ClassVar[tuple[str, ...]] = tuple(_HOLDOUT_PRUNERS)

    def __init__(
        self,
        *,
        max_depth: int | None,
        min_samples_split: float,
        min_samples_leaf: float,
        min_gain: float,
        pruning: str | None,
        validation_fraction: float,
        random_state: RandomStateLike,
        categorical_features: CategoricalFeatures,
        n_jobs: int | None,
    ) -> None:
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_gain = min_gain
        self.pruning = pruning
        self.validation_fraction = validation_fraction
        self.random_state = random_state
        self.categorical_features = categorical_features
        self.n_jobs = n_jobs

    def fit(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: MatrixLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Build and prune the tree.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Numeric and categorical features, with None or NaN for missing values. Images are flattened.
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), optional
        X_val, y_val : optional
            Validation rows for `pruning="reduced_error"` or `"early_stopping"`, instead of a holdout from X.
        """
        validate_parameters(self, _PARAMETER_CONSTRAINTS)
        validate_parameter("pruning", self.pruning, [Options(None, *self._pruning_methods)], type(self).__name__)
        self._discard_tree()
        table = convert_to_table(self, X, reset=True)
        self.categories_ = find_categories(table, self.categorical_features)
        samples = self._encode_samples(table, y, sample_weight, reset=True)
        self._significant_digits = get_significant_digits(samples.matrix.dtype)
        samples, validation_samples = self._split_validation_samples(samples, X_val, y_val)

        builder = TreeBuilder(
            samples, count_categories(self.categories_), self._get_growth_params(samples), self.n_jobs
        )
        tree = self._build_tree(builder, samples)
        if self.pruning and validation_samples:
            tree = _HOLDOUT_PRUNERS[self.pruning](tree, validation_samples, is_regression=is_regressor(self))
        if self._is_pruned() and not is_regressor(self):
            tree = collapse_redundant_splits(tree)
        self.tree_: Tree = tree
        return self

    def apply(self, X: MatrixLike) -> np.ndarray:
        """Return the node at which each row ends, or at which a missing value first sends it to all branches."""
        matrix = self._encode_queries(X)
        return self.tree_.find_stop_nodes(matrix, self.n_jobs)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's fraction of the total impurity decrease."""
        check_is_fitted(self)
        is_split = self.tree_.nodes["child_count"] > 0
        decreases = self.tree_.compute_impurity_decreases()[is_split]
        totals = np.bincount(self.tree_.nodes["feature"][is_split], decreases, self.n_features_in_)
        return totals / (totals.sum() or 1.0)

    def export_state(self) -> State:
        state = serialize_tree(self.tree_)
        state["digits"] = self._significant_digits
        state["categories"] = [None if values is None else export_labels(values) for values in self.categories_]
        if not is_regressor(self):
            state["classes"] = export_labels(self.classes_)
        if hasattr(self, "feature_names_in_"):
            state["feature_names_in"] = export_labels(self.feature_names_in_)
        return state

    def restore_state(self, state: State) -> None:
        self._discard_tree()
        self._restore_features(state)
        self._significant_digits = state.get("digits", 0)
        if type(self._significant_digits) is not int or not 1 <= self._significant_digits <= _MAX_SIGNIFICANT_DIGITS:
            raise make_corrupt_state_error("digits")
        class_count = None
        if not is_regressor(self):
            self.classes_: np.ndarray = restore_labels(state.get("classes"))
            class_count = len(self.classes_)
            if not class_count:
                raise make_corrupt_state_error("classes")
        self.tree_ = deserialize_tree(
            state, count_categories(self.categories_), class_count=class_count, is_binary=self._algorithm == CART
        )

    def get_metadata_routing(self) -> MetadataRequest:
        """Request `sample_weight` by default, as scikit-learn's own estimators do."""
        request = super().get_metadata_routing()
        request.fit.add_auto_request("sample_weight")
        request.score.add_auto_request("sample_weight")
        return request

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "tree_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @abstractmethod
    def _get_criterion(self) -> int:
        """Return `GINI`, `ENTROPY` or `SQUARED_ERROR`."""

    @abstractmethod
    def _encode_targets(self, y: np.ndarray, reset: bool) -> tuple[np.ndarray, int]:
        """Return `Samples.targets` and `Samples.class_count`."""

    @abstractmethod
    def _predict_encoded(self, matrix: np.ndarray) -> np.ndarray:
        """Return the predicted class index or regression target of each encoded row."""

    def _build_tree(self, builder: TreeBuilder, samples: Samples) -> Tree:
        """Grow the tree, and apply any pruning that is specific to the algorithm."""
        return builder.build_tree(self.max_depth)

    def _is_pruned(self) -> bool:
        return self.pruning is not None

    def _discard_tree(self) -> None:
        """Mark the estimator as unfitted, so that a failed fit or restore cannot pair an old tree with new columns."""
        if hasattr(self, "tree_"):
            del self.tree_

    def _restore_features(self, state: State) -> None:
        categories = state.get("categories")
        if not (isinstance(categories, list) and categories):
            raise make_corrupt_state_error("categories")
        self.categories_ = [None if values is None else restore_labels(values) for values in categories]
        self.n_features_in_ = len(categories)
        names = state.get("feature_names_in")
        if names is not None:
            if not (isinstance(names, list) and list(map(type, names)) == [str] * len(categories)):
                raise make_corrupt_state_error("feature_names_in")
            self.feature_names_in_: np.ndarray = restore_labels(names)

    def _encode_samples(
        self, table: Table, y: ArrayLike, sample_weight: ArrayLike | None = None, *, reset: bool = False
    ) -> Samples:
        """Validate and encode labeled rows. Rows with zero or negligible weight are dropped."""
        matrix = encode_table(table, self.categories_)
        validate_no_infinity(matrix, table)
        y = validate_targets(self, y, len(matrix))
        targets, class_count = self._encode_targets(y if y.ndim == 1 else column_or_1d(y, warn=True), reset)
        ones = np.ones(len(matrix))
        weights = validate_sample_weight(sample_weight, len(matrix))
        if weights is None:
            return Samples(matrix, targets, ones, ones, class_count)
        if not 0 < weights.max() <= MAX_MAGNITUDE:
            raise InputError(f"sample_weight must have at least one weight above zero, and none above {MAX_MAGNITUDE}.")
        keep_mask = weights > weights.max() / MAX_MAGNITUDE
        weights /= min(1.0, weights[keep_mask].mean())  # weights that sum to 1 must not count as a single row
        samples = Samples(matrix, targets, weights, weights if self._algorithm == C45 else ones, class_count)
        return samples if keep_mask.all() else samples.select_rows(keep_mask)

    def _encode_queries(self, X: MatrixLike) -> np.ndarray:
        if not hasattr(self, "tree_"):  # check_is_fitted takes longer than predicting one row
            check_is_fitted(self)
        return encode_table(convert_to_table(self, X), self.categories_)

    def _split_validation_samples(
        self, samples: Samples, X_val: MatrixLike | None, y_val: ArrayLike | None
    ) -> tuple[Samples, Samples | None]:
        """Return the training rows and, if the pruning method needs them, the validation rows."""
        needs_validation = self.pruning in _HOLDOUT_PRUNERS
        if X_val is not None or y_val is not None:
            if not needs_validation or X_val is None or y_val is None:
                raise InputError(
                    'X_val and y_val must be passed together, and require pruning="reduced_error" or "early_stopping".'
                )
            return samples, self._encode_samples(convert_to_table(self, X_val), y_val)
        if needs_validation and len(samples.matrix) > 1:
            return samples.split_stratified(self.validation_fraction, check_random_state(self.random_state))
        return samples, None

    def _get_growth_params(self, samples: Samples) -> GrowthParams:
        min_split_size, min_leaf_size = (
            float(size * samples.sizes.sum() if size < 1 else size)
            for size in (self.min_samples_split, self.min_samples_leaf)
        )
        return GrowthParams(
            algorithm=self._algorithm,
            criterion=self._get_criterion(),
            min_split_size=max(min_split_size, 2 * min_leaf_size) - SIZE_TOLERANCE,
            min_leaf_size=min_leaf_size - SIZE_TOLERANCE,
            min_gain=float(self.min_gain),
            significant_digits=self._significant_digits,
        )
