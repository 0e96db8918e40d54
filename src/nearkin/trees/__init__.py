"""ID3, C4.5 and CART decision trees, for tables with numeric features, categorical features and missing values."""

from nearkin.trees.estimators import C45Classifier, CARTClassifier, CARTRegressor, ID3Classifier
from nearkin.trees.export.layout import Box
from nearkin.trees.export.split_table import AttributeScores, SplitTable
from nearkin.trees.export.text import Explanation

__all__ = [
    "AttributeScores",
    "Box",
    "C45Classifier",
    "CARTClassifier",
    "CARTRegressor",
    "Explanation",
    "ID3Classifier",
    "SplitTable",
]
