"""ID3, C4.5 and CART as scikit-learn estimators."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin, clone
from sklearn.utils import Bunch

from nearkin.base.targets import ClassTargets, RegressionTargets
from nearkin.base.validation import MatrixLike
from nearkin.runtime.errors import InputError
from nearkin.trees.base import RandomStateLike
from nearkin.trees.building.builder import TreeBuilder
from nearkin.trees.building.level import C45, CART, ENTROPY, GINI, ID3, SQUARED_ERROR
from nearkin.trees.encoding import CategoricalFeatures, convert_to_table, count_categories
from nearkin.trees.export.split_table import SplitTable, compute_split_table
from nearkin.trees.pruning.cost_based import compute_cost_complexity_path, prune_best_first, prune_cost_complexity
from nearkin.trees.pruning.error_based import lower_thresholds, prune_error_based
from nearkin.trees.samples import MAX_MAGNITUDE, Samples
from nearkin.trees.tree import Tree
from nearkin.trees.views import MAX_LISTED_CATEGORIES, ExportableTree, Names

_MAX_PROBABILITIES_PER_BATCH = 1 << 23

_COMMON_DOCSTRING = """
max_depth : int, optional
    The maximum number of splits on a path from the root.
min_samples_split : int or float, default=2
    The minimum number of rows in a node that is split. A value below 1 is a fraction of all rows.
min_samples_leaf : int or float
    The minimum number of rows in at least two branches of a split. A value below 1 is a fraction of all rows.
min_gain : float, default=0
    The minimum decrease of a node's impurity that a split must achieve.
pruning : str or None
    "reduced_error" prunes bottom-up to the minimum error on validation rows. "early_stopping" stops wherever a split
    does not reduce that error. "collapse" only removes splits whose leaves all predict one class, which every other
    pruning of a classifier does too.
validation_fraction : float, default=1/3
    The fraction of rows held out for pruning, unless `fit` is given validation rows.
random_state : int, RandomState or None, default=0
    Seeds that holdout. Nothing else is random: among equally good splits, the first feature wins, at its lowest
    threshold. CART first prefers the feature with the largest fraction of its values between the two sides.
categorical_features : "all", "from_dtype", or a list of names, indices or booleans, optional
    Numeric features to treat as categorical. String, boolean and categorical dtypes always are, so "from_dtype" is
    the same as None.
n_jobs : int, optional
    The number of threads. None uses every core. The tree does not depend on it.

Attributes
----------
categories_ : list
    For each feature, its sorted categories, or None if it is numeric.
feature_importances_ : ndarray of shape (n_features_in_,)
classes_, n_features_in_, feature_names_in_
    As in scikit-learn.
"""


def _append_common_docstring[Estimator: type](estimator_class: Estimator) -> Estimator:
    estimator_class.__doc__ = (estimator_class.__doc__ or "").rstrip() + _COMMON_DOCSTRING
    return estimator_class


class _BaseTreeClassifier(ClassifierMixin, ExportableTree):
    _pruning_methods = (*ExportableTree._pruning_methods, "collapse")

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the most probable class of each row. Ties go to the lowest label."""
        class_indices = self._predict_encoded(self._encode_queries(X))
        return self.classes_[class_indices]

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return the class distribution of the training rows in each row's leaf, in the order of `classes_`."""
        matrix = self._encode_queries(X)
        return self.tree_.predict_values(matrix, normalize=True, n_jobs=self.n_jobs)

    def split_table(
        self,
        X: MatrixLike,
        y: ArrayLike,
        node: int = 0,
        *,
        sample_weight: ArrayLike | None = None,
        feature_names: Names = None,
        class_names: Names = None,
    ) -> SplitTable:
        """Compute each feature's entropy, gain, gain ratio and Gini impurity on the rows of X that reach `node`.

        Node 0 is the root, and `export_text(node_numbers=True)` shows the others. The result prints as a table.
        """
        formatter = self._create_formatter(feature_names, class_names, MAX_LISTED_CATEGORIES)
        node_count = len(self.tree_.nodes)
        if node not in range(node_count):
            raise InputError(f"node must be an integer from 0 to {node_count - 1}, got {node!r}.")
        samples = self._encode_samples(convert_to_table(self, X), y, sample_weight)
        fractions = self.tree_.compute_row_fractions(samples.matrix, node)
        if not fractions.any():
            raise InputError(f"No row of X reaches node {node}. Pass the rows that the tree was fitted on.")
        weights = samples.weights * fractions
        samples = replace(samples, weights=weights, sizes=weights, class_count=samples.class_count + 1)
        return compute_split_table(samples.select_rows(fractions > 0), self._get_criterion(), formatter)

    def _get_criterion(self) -> int:
        return ENTROPY

    def _encode_targets(self, y: np.ndarray, reset: bool) -> tuple[np.ndarray, int]:
        """Without `reset`, labels that are not in `classes_` get the index `len(classes_)`."""
        targets = ClassTargets.from_array(y)
        labels = targets.classes[0]
        if reset:
            self.classes_ = labels
            return targets.codes[0].astype(np.float64), len(labels)
        class_count = len(self.classes_)
        class_indices = {label: index for index, label in enumerate(self.classes_)}
        label_indices = np.array([class_indices.get(label, class_count) for label in labels], np.float64)
        if label_indices.min() == class_count:
            raise InputError(f"None of the labels, such as {labels.tolist()[0]!r}, occurs in the training labels.")
        return label_indices[targets.codes[0]], class_count

    def _predict_encoded(self, matrix: np.ndarray) -> np.ndarray:
        tree = self.tree_
        stop_nodes = tree.find_stop_nodes(matrix, self.n_jobs)
        class_indices = tree.majority_classes.take(stop_nodes)
        # Only a row that stopped at a split can combine several leaves.
        unresolved_rows = np.flatnonzero(tree.nodes["child_count"][stop_nodes])
        batch_size = max(1, _MAX_PROBABILITIES_PER_BATCH // len(self.classes_))
        for start in range(0, len(unresolved_rows), batch_size):
            row_indices = unresolved_rows[start : start + batch_size]
            probabilities = tree.predict_values(matrix[row_indices], normalize=True, n_jobs=self.n_jobs)
            class_indices[row_indices] = probabilities.argmax(axis=1)
        return class_indices


class _BaseCART(ExportableTree):
    _algorithm = CART

    ccp_alpha: float
    max_leaf_nodes: int | None

    def cost_complexity_pruning_path(
        self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Bunch:
        """Return the `ccp_alphas` at which a subtree is pruned, and the total leaf `impurities` from each one on."""
        unpruned = clone(self).set_params(ccp_alpha=0.0, pruning=None).fit(X, y, sample_weight)
        alphas, impurities = compute_cost_complexity_path(unpruned.tree_)
        return Bunch(ccp_alphas=alphas, impurities=impurities)

    def _build_tree(self, builder: TreeBuilder, samples: Samples) -> Tree:
        tree = builder.build_tree(self.max_depth, self.max_leaf_nodes)
        if self.max_leaf_nodes:
            tree = prune_best_first(tree, self.max_leaf_nodes)
        return prune_cost_complexity(tree, self.ccp_alpha) if self.ccp_alpha else tree

    def _is_pruned(self) -> bool:
        return super()._is_pruned() or self.ccp_alpha > 0


@_append_common_docstring
class ID3Classifier(_BaseTreeClassifier):
    """Quinlan's ID3: splits by information gain, with one branch per category.

    Numeric features are split at a threshold, and a row with a missing value takes all branches, as in C4.5.

    Parameters
    ----------
    """

    _algorithm = ID3

    def __init__(
        self,
        *,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_gain: float = 0.0,
        pruning: str | None = None,
        validation_fraction: float = 1 / 3,
        random_state: RandomStateLike = 0,
        categorical_features: CategoricalFeatures = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            max_depth=max_depth,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_gain=min_gain,
            pruning=pruning,
            validation_fraction=validation_fraction,
            random_state=random_state,
            categorical_features=categorical_features,
            n_jobs=n_jobs,
        )


@_append_common_docstring
class C45Classifier(_BaseTreeClassifier):
    """Quinlan's C4.5, as in Weka's J48: splits by gain ratio, among the features with at least average gain.

    A row with a missing value takes all branches, with fractional weights. Sample weights count as numbers of rows.

    Parameters
    ----------
    confidence : float, default=0.25
        The confidence level of `pruning="error_based"`, which estimates errors from the training rows. A lower value
        prunes more.
    subtree_raising : bool, default=True
        Whether that pruning may replace a subtree by its largest branch, as well as by a leaf.
    """

    _algorithm = C45
    _pruning_methods = (*_BaseTreeClassifier._pruning_methods, "error_based")

    def __init__(
        self,
        *,
        confidence: float = 0.25,
        subtree_raising: bool = True,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 2,
        min_gain: float = 0.0,
        pruning: str | None = "error_based",
        validation_fraction: float = 1 / 3,
        random_state: RandomStateLike = 0,
        categorical_features: CategoricalFeatures = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            max_depth=max_depth,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_gain=min_gain,
            pruning=pruning,
            validation_fraction=validation_fraction,
            random_state=random_state,
            categorical_features=categorical_features,
            n_jobs=n_jobs,
        )
        self.confidence = confidence
        self.subtree_raising = subtree_raising

    def _build_tree(self, builder: TreeBuilder, samples: Samples) -> Tree:
        tree = builder.build_tree(self.max_depth)
        lower_thresholds(tree, samples.matrix)
        if self.pruning != "error_based":
            return tree
        category_counts = count_categories(self.categories_)
        return prune_error_based(
            tree, samples, category_counts, confidence=self.confidence, subtree_raising=self.subtree_raising
        )


@_append_common_docstring
class CARTClassifier(_BaseTreeClassifier, _BaseCART):
    """Breiman's CART: binary splits by a threshold or a subset of categories. Missing values take the better branch.

    Parameters
    ----------
    criterion : {"gini", "entropy", "log_loss"}, default="gini"
        "log_loss" is the same as "entropy".
    ccp_alpha : float, default=0
        Prune to the minimum of the impurity plus this cost per leaf, as in scikit-learn.
    max_leaf_nodes : int, optional
        Grow the tree best-first, up to this number of leaves.
    """

    def __init__(
        self,
        *,
        criterion: str = "gini",
        ccp_alpha: float = 0.0,
        max_leaf_nodes: int | None = None,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_gain: float = 0.0,
        pruning: str | None = None,
        validation_fraction: float = 1 / 3,
        random_state: RandomStateLike = 0,
        categorical_features: CategoricalFeatures = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            max_depth=max_depth,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_gain=min_gain,
            pruning=pruning,
            validation_fraction=validation_fraction,
            random_state=random_state,
            categorical_features=categorical_features,
            n_jobs=n_jobs,
        )
        self.criterion = criterion
        self.ccp_alpha = ccp_alpha
        self.max_leaf_nodes = max_leaf_nodes

    def _get_criterion(self) -> int:
        return GINI if self.criterion == "gini" else ENTROPY


@_append_common_docstring
class CARTRegressor(RegressorMixin, _BaseCART):
    """CART for regression: splits minimize the squared error, and a leaf predicts the mean target of its rows.

    Parameters
    ----------
    ccp_alpha : float, default=0
        Prune to the minimum of the mean squared error plus this cost per leaf, as in scikit-learn.
    max_leaf_nodes : int, optional
        Grow the tree best-first, up to this number of leaves.
    """

    def __init__(
        self,
        *,
        ccp_alpha: float = 0.0,
        max_leaf_nodes: int | None = None,
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_gain: float = 0.0,
        pruning: str | None = None,
        validation_fraction: float = 1 / 3,
        random_state: RandomStateLike = 0,
        categorical_features: CategoricalFeatures = None,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            max_depth=max_depth,
            min_samples_split=min_samples_split,
            min_samples_leaf=min_samples_leaf,
            min_gain=min_gain,
            pruning=pruning,
            validation_fraction=validation_fraction,
            random_state=random_state,
            categorical_features=categorical_features,
            n_jobs=n_jobs,
        )
        self.ccp_alpha = ccp_alpha
        self.max_leaf_nodes = max_leaf_nodes

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return the mean target of the training rows in each row's leaf."""
        return self._predict_encoded(self._encode_queries(X))

    def _get_criterion(self) -> int:
        return SQUARED_ERROR

    def _encode_targets(self, y: np.ndarray, reset: bool) -> tuple[np.ndarray, int]:
        targets = RegressionTargets.from_array(y).values[:, 0]
        if np.abs(targets).max() > MAX_MAGNITUDE:
            raise InputError(f"y has magnitudes above {MAX_MAGNITUDE}, whose squared sums would overflow. Rescale y.")
        return targets, 1

    def _predict_encoded(self, matrix: np.ndarray) -> np.ndarray:
        return self.tree_.predict_values(matrix, normalize=False, n_jobs=self.n_jobs)[:, 0]
