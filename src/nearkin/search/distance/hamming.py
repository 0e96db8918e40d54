"""Hamming distance, as squared Euclidean distance between one-hot codes where the columns have few distinct values."""

import numpy as np

from nearkin.search.distance.additive import HAMMING, AdditiveMetric
from nearkin.search.distance.metric import Metric
from nearkin.search.distance.transforms import MonotoneMetric

MAX_MEAN_VALUES_PER_COLUMN = 16  # above this, one-hot encoding costs more than it saves
SAMPLE_SIZE = 200


class HammingMetric(Metric):
    """The fraction of columns that differ. `fit` chooses the implementation."""

    def fit(self, rows: np.ndarray) -> Metric:
        column_count = rows.shape[1]
        # A sample often shows that there are too many values, which spares sorting all of them.
        for subset in rows[:: 1 + len(rows) // SAMPLE_SIZE], rows:
            values_by_column = _find_distinct_values(subset)
            if sum(map(len, values_by_column)) > MAX_MEAN_VALUES_PER_COLUMN * column_count:
                return AdditiveMetric(HAMMING, np.ones(column_count))
        return OneHotHammingMetric(values_by_column)


class OneHotHammingMetric(MonotoneMetric):
    """Each distinct value of each column gets one byte.

    Two different values add 2 to the squared distance. A query value that no row has adds 1 for every row.
    """

    def __init__(self, values_by_column: list[np.ndarray]) -> None:
        self._column_count = len(values_by_column)
        self._values = np.concatenate(values_by_column)
        self._source_columns = np.repeat(np.arange(self._column_count), [len(values) for values in values_by_column])

    def transform_rows(self, rows: np.ndarray) -> np.ndarray:
        return np.equal(rows.take(self._source_columns, axis=1), self._values).view(np.uint8)

    def compute_inner_radii(self, queries: np.ndarray, radii: np.ndarray) -> np.ndarray:
        unseen_counts = self._count_unseen_values(self.transform_rows(queries))
        return np.sqrt((2 * self._column_count * radii - unseen_counts + 0.5).clip(0))

    def convert_distances(self, transformed_queries: np.ndarray, inner_distances: np.ndarray) -> np.ndarray:
        unseen_counts = self._count_unseen_values(transformed_queries)
        return (np.rint(inner_distances**2) + unseen_counts[:, None]) / (2 * self._column_count)

    def _count_unseen_values(self, one_hot_queries: np.ndarray) -> np.ndarray:
        return self._column_count - one_hot_queries.sum(axis=1, dtype=np.int32)


def _find_distinct_values(rows: np.ndarray) -> list[np.ndarray]:
    minima = rows.min(axis=0)
    maxima = rows.max(axis=0)
    is_binary = ((rows == minima) | (rows == maxima)).all(axis=0)  # such a column needs no sorting
    return [
        np.unique([minima[column], maxima[column]] if is_binary[column] else rows[:, column])
        for column in range(rows.shape[1])
    ]
