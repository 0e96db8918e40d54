"""The `class_weight` hyperparameter as a weight for each training row."""

import numpy as np

lazy from nearkin.base.targets import compute_balanced_class_weights


def compute_balanced_weights(labels: np.ndarray) -> np.ndarray:
    """Return weights with mean 1 and the same total for every class, as scikit-learn's "balanced" does."""
    classes, class_indices = np.unique(labels, return_inverse=True)
    return compute_balanced_class_weights(class_indices, len(classes))[class_indices]


def compute_sample_weights(class_weight: str | None, labels: np.ndarray) -> np.ndarray | None:
    return compute_balanced_weights(labels) if class_weight == "balanced" else None
