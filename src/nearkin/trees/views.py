"""The estimator methods that inspect and export a fitted tree."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from nearkin.base.validation import MatrixLike
from nearkin.runtime.errors import InputError
from nearkin.trees.base import BaseTree
from nearkin.trees.building.level import CART
from nearkin.trees.encoding import convert_to_table, encode_table
from nearkin.trees.export.formatter import TreeFormatter, format_label
from nearkin.trees.export.graphviz import format_graphviz
from nearkin.trees.export.layout import Box, compute_layout
from nearkin.trees.export.text import Explanation, explain_rows, format_rules, format_text

type Names = Sequence[object] | np.ndarray | None

# Diagrams and tables list at most this many of a branch's categories. Text and rules list all of them.
MAX_LISTED_CATEGORIES = 6


class ExportableTree(BaseTree):
    """Each export accepts `feature_names`, and `class_names` in the order of `classes_`, to replace the fitted ones."""

    def get_n_leaves(self) -> int:
        """Return the number of leaves, including the empty branches of multiway splits."""
        return int(self._create_formatter().count_leaves()[0])

    def get_depth(self) -> int:
        """Return the maximum number of splits on a path from the root to a leaf."""
        check_is_fitted(self)
        return int(self.tree_.count_ancestors(np.ones(len(self.tree_.nodes), bool)).max())

    def export_text(
        self,
        *,
        feature_names: Names = None,
        class_names: Names = None,
        max_depth: int | None = None,
        node_numbers: bool = False,
    ) -> str:
        """Return the tree as indented text. `node_numbers` adds the node indices that `split_table` and `apply` use."""
        return format_text(self._create_formatter(feature_names, class_names), max_depth, node_numbers)

    def export_rules(self, *, feature_names: Names = None, class_names: Names = None) -> str:
        """Return one "if ... then ..." line per leaf."""
        return format_rules(self._create_formatter(feature_names, class_names))

    def export_graphviz(
        self, *, feature_names: Names = None, class_names: Names = None, max_depth: int | None = None
    ) -> str:
        """Return the tree in Graphviz's DOT language."""
        return format_graphviz(self._create_formatter(feature_names, class_names, MAX_LISTED_CATEGORIES), max_depth)

    def layout(self, *, feature_names: Names = None, class_names: Names = None, max_leaves: int = 24) -> list[Box]:
        """Return a diagram's boxes in depth-first order. The heaviest nodes are expanded, up to `max_leaves` leaves."""
        return compute_layout(self._create_formatter(feature_names, class_names, MAX_LISTED_CATEGORIES), max_leaves)

    def explain(self, X: MatrixLike, *, feature_names: Names = None, class_names: Names = None) -> list[Explanation]:
        """Return the decision path and the prediction of each row."""
        formatter = self._create_formatter(feature_names, class_names)
        table = convert_to_table(self, X)
        matrix = encode_table(table, self.categories_)
        return explain_rows(formatter, table, matrix, self._predict_encoded(matrix))

    def _create_formatter(
        self, feature_names: Names = None, class_names: Names = None, max_listed_categories: int | None = None
    ) -> TreeFormatter:
        check_is_fitted(self)
        if hasattr(self, "feature_names_in_"):
            fitted_names = list(self.feature_names_in_)
        else:
            fitted_names = [f"x{feature}" for feature in range(self.n_features_in_)]
        return TreeFormatter(
            tree=self.tree_,
            feature_names=_resolve_names("feature_names", feature_names, fitted_names),
            class_names=None if is_regressor(self) else _resolve_names("class_names", class_names, self.classes_),
            categories=self.categories_,
            is_binary=self._algorithm == CART,
            significant_digits=self._significant_digits,
            max_listed_categories=max_listed_categories,
        )


def _resolve_names(parameter: str, names: Names, fitted_names: Sequence[object] | np.ndarray) -> list[str]:
    if names is not None and len(names) != len(fitted_names):
        raise InputError(f"{parameter} must have {len(fitted_names)} names, got {len(names)}.")
    return [format_label(name) for name in (fitted_names if names is None else names)]
