"""Each input column's contribution to the embedded distances."""

import numpy as np

from nearkin.base.validation import Matrix
from nearkin.features.learned.embedding import Embedding

MAX_PERTURBED_ROWS = 8000  # over all columns
MIN_ROWS_PER_COLUMN = 16
MAX_SAMPLE_SIZE = 2000


def compute_importances(embedding: Embedding, rows: Matrix, rng: np.random.Generator, n_jobs: int | None) -> np.ndarray:
    """Return the mean squared displacement of an embedded row when one column is resampled, normalized to sum to 1."""
    if embedding.input_type == "table":
        displacements = _measure_displacements(embedding, rows, rng, n_jobs)
    else:
        displacements = _linearize_displacements(embedding, rows[rng.permutation(rows.shape[0])[:MAX_SAMPLE_SIZE]])
    total = displacements.sum()
    return displacements / total if total > 0 else np.full(len(displacements), 1 / len(displacements))


def _measure_displacements(
    embedding: Embedding, rows: np.ndarray, rng: np.random.Generator, n_jobs: int | None
) -> np.ndarray:
    row_count, column_count = rows.shape
    sample_size = max(MIN_ROWS_PER_COLUMN, min(MAX_PERTURBED_ROWS // column_count, row_count))
    sample = rows[rng.integers(row_count, size=sample_size)]
    embedded = embedding.embed_rows(sample, n_jobs)
    displacements = np.empty(column_count)
    for column in range(column_count):
        perturbed = sample.copy()
        values = rows[:, column]
        change_probability = 1.0
        low, high = values.min(), values.max()
        if ((values == low) | (values == high)).all():
            # Resampling would seldom change a rare category, so flip every row and weight the result.
            perturbed[:, column] = np.where(sample[:, column] == low, high, low)
            change_probability = 2 * float(np.var(values == high))
        else:
            perturbed[:, column] = rng.choice(values, sample_size)
        differences = embedding.embed_rows(perturbed, n_jobs) - embedded
        displacements[column] = change_probability * np.square(differences, dtype=np.float64).mean()
    return displacements


def _linearize_displacements(embedding: Embedding, sample: Matrix) -> np.ndarray:
    """Approximate the displacements from the network's mean Jacobian, since there are too many columns to perturb."""
    network = embedding.network
    features = embedding.encoder.encode(sample)
    active_fractions = (features @ network.hidden + network.bias > 0).mean(axis=0, dtype=np.float32)
    jacobian = network.linear + (network.hidden * active_fractions) @ network.output
    squares = features * features
    variances = np.maximum(squares.mean(axis=0) - np.square(features.mean(axis=0)), 0)
    return variances.astype(np.float64) * np.square(jacobian).sum(axis=1)
