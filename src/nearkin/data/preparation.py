"""`TablePreparation`: from a mixed table to numeric rows that a distance can compare."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from nearkin.base.serializable import Serializable, State, get_stored_array, make_corrupt_state_error
from nearkin.base.validation import normalize_input
from nearkin.data.spelling import NO_MATCH, match_spellings
from nearkin.data.tables.inference.text import are_sentences, is_too_varied_for_categories
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_count, format_value, format_values
lazy from nearkin.data.tables.text_encoding import TextEncoding

__all__ = ["TablePreparation"]

SCALING_DESCRIPTIONS = {"standard": "Standardized", "minmax": "Scaled to 0 to 1", "none": "Left unscaled"}
MISSING_CATEGORY = ""
BLOCK_CELL_COUNT = 2**18
MAX_DECLARED_CATEGORY_COUNT = 100  # with more, a batch is likely to use few of them, so it is factorized again
TEXT_SAMPLE_SIZE = 1000


class TablePreparation(Serializable, TransformerMixin, BaseEstimator):
    """Scale a table's numbers, one-hot encode its categories, encode its text and impute its missing values.

    A missing number becomes the training median. With one-hot encoding, a mismatch of categories counts as much as the
    typical difference between two standardized numbers. A missing category is a category of its own. An unseen one is
    all zeros, and so equally far from all. The columns of a DataFrame are matched by name.

    Parameters
    ----------
    scale : {"standard", "minmax", "none"}, default="standard"
        Give each numeric column mean 0 and variance 1, or the range 0 to 1, or leave it unchanged. When scaled, a
        column that is constant in training becomes 0.
    max_categories : int, default=100
        A column with more categories keeps only this many of the most frequent, and none that occurs only once.
    text_columns : "auto" or sequence of str, default="auto"
        The columns to encode as text. "auto" selects the string columns that hold sentences.
    text_features : str, default="tfidf"
        The text encoder: "tfidf", which makes the output sparse, or "sentence[:MODEL]".
    device : str, optional
        Where a sentence encoder runs.

    Attributes
    ----------
    columns_ : list of str
    categories_ : list
        For each column: None if it is numeric, an empty list if it is text, and otherwise its categories as strings,
        with "" for a missing value.
    fill_, offset_, scale_ : ndarray of shape (n_features_in_,)
        A number x, or `fill_` if it is missing, becomes (x − `offset_`) / `scale_`.
    missing_counts_ : ndarray of shape (n_features_in_,)
        The number of missing values in each training column.
    text_columns_ : list of str
    """

    supports_device = True
    categories_: list[list[str] | None]
    _text_encoding: TextEncoding | None

    def __init__(
        self,
        scale: str = "standard",
        max_categories: int = 100,
        text_columns: Literal["auto"] | Sequence[str] = "auto",
        text_features: str = "tfidf",
        device: str | None = None,
    ) -> None:
        self.scale = scale
        self.max_categories = max_categories
        self.text_columns = text_columns
        self.text_features = text_features
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Fit on a DataFrame or a 2-D array. `y` is used only to weight text against the other columns."""
        frame = self._fit_columns(X)
        if self.text_columns_:
            self._fit_text(frame, y)
        return self

    def fit_transform(self, X: ArrayLike, y: ArrayLike | None = None) -> np.ndarray | sparse.csr_array:
        frame = self._fit_columns(X)
        return self._fit_text(frame, y) if self.text_columns_ else self._encode_columns(frame, range(frame.shape[1]))

    def transform(self, X: ArrayLike) -> np.ndarray | sparse.csr_array:
        """Return the columns that `get_feature_names_out` lists: as float64, or as float32 if the table has text."""
        check_is_fitted(self)
        frame = _convert_to_dataframe(normalize_input(self, X))
        frame_indices = self._match_columns(frame)
        rows = self._encode_columns(frame, frame_indices)
        if self._text_encoding is None:
            return rows
        text_indices = [frame_indices[index] for index in self._get_text_indices()]
        return self._text_encoding.transform(frame.take(text_indices, axis=1), rows, self.device)

    @property
    def n_features_in_(self) -> int:
        return len(self.columns_)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return each numeric column's name, "name=category" for each category, and then "name:term" for text."""
        names: list[str] = []
        for name, categories in zip(self.columns_, self.categories_, strict=True):
            names += [name] if categories is None else [f"{name}={category}" for category in categories]
        if self._text_encoding is not None:
            names += [f"{self._get_text_name()}:{term}" for term in self._text_encoding.get_terms()]
        return np.array(names, dtype=object)

    def get_source_columns(self) -> np.ndarray:
        """Return, for each output column, the name of the input column that it encodes."""
        names = np.repeat(np.array(self.columns_, dtype=object), self._get_output_widths())
        text_width = 0 if self._text_encoding is None else self._text_encoding.width
        return np.append(names, np.full(text_width, self._get_text_name(), dtype=object))

    def describe(self) -> list[str]:
        """Return a note on what was fitted."""
        is_numeric = np.array([categories is None for categories in self.categories_])
        numeric_count = int(is_numeric.sum())
        categorical_count = len(self.columns_) - numeric_count - len(self.text_columns_)
        sentences = []
        if numeric_count:
            sentences.append(f"{SCALING_DESCRIPTIONS[self.scale]} {format_count(numeric_count, 'numeric column')}.")
        if categorical_count:
            sentences.append(f"One-hot encoded {format_count(categorical_count, 'categorical column')}.")
        if self.text_columns_:
            sentences.append(f"Encoded {format_values(self.text_columns_)} as text, with {self.text_features}.")
        for mask, handling in ((is_numeric, "become the training median"), (~is_numeric, "are a category")):
            if names := [self.columns_[index] for index in np.flatnonzero(mask & (self.missing_counts_ > 0))]:
                sentences.append(f"Missing values in {format_values(names)} {handling}.")
        return [" ".join(sentences)]

    def export_state(self) -> State:
        state = {
            "columns": self.columns_,
            "categories": self.categories_,
            "fill": self.fill_,
            "offset": self.offset_,
            "spread": self.scale_,
            "gaps": self.missing_counts_,
        }
        if self._text_encoding is None:
            return state
        return state | {"text_columns": self.text_columns_} | self._text_encoding.export_state()

    def restore_state(self, state: State) -> None:
        columns = state.get("columns")
        categories = state.get("categories")
        text_columns = state.get("text_columns", [])
        if not (isinstance(columns, list) and _is_string_list(columns)):
            raise make_corrupt_state_error("columns")
        if not (isinstance(categories, list) and len(categories) == len(columns)):
            raise make_corrupt_state_error("categories")
        if not all(values is None or _is_string_list(values) for values in categories):
            raise make_corrupt_state_error("categories")
        if not (_is_string_list(text_columns) and set(text_columns) <= set(columns)):
            raise make_corrupt_state_error("text_columns")
        self.columns_ = columns
        self.categories_ = categories
        self.text_columns_ = text_columns
        self.fill_ = get_stored_array(state, "fill", "f", (len(columns),))
        self.offset_ = get_stored_array(state, "offset", "f", (len(columns),))
        self.scale_ = get_stored_array(state, "spread", "f", (len(columns),))
        self.missing_counts_ = get_stored_array(state, "gaps", "i", (len(columns),))
        self._text_encoding = TextEncoding.from_state(self.text_features, state) if text_columns else None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags

    def _fit_columns(self, X: ArrayLike) -> pd.DataFrame:
        """Fit everything but the text encoder, and return `X` as a DataFrame."""
        if self.scale not in SCALING_DESCRIPTIONS:
            choices = format_values(SCALING_DESCRIPTIONS)
            raise InputError(f"{format_parameter('scale')} must be one of {choices}, got {format_value(self.scale)}.")
        frame = _convert_to_dataframe(normalize_input(self, X, reset=True))
        if frame.empty:
            raise InputError(f"X must have at least 1 row and 1 column, got the shape {frame.shape}.")
        column_count = frame.shape[1]
        self.columns_ = [str(name) for name in frame.columns]
        self.text_columns_ = self._select_text_columns(frame)
        self._text_encoding = None
        self.categories_ = [None] * column_count
        self.fill_, self.offset_, self.scale_ = np.zeros((3, column_count))
        self.missing_counts_ = np.zeros(column_count, np.int64)
        for index, dtype in enumerate(frame.dtypes):
            if self.columns_[index] in self.text_columns_:
                self.categories_[index] = []
            elif dtype.kind in "mM":
                name = format_value(self.columns_[index])
                raise InputError(f"The column {name} has the dtype {dtype}. Convert it to numbers, or drop it.")
            elif dtype.kind not in "iuf":
                self._fit_categories(index, frame.iloc[:, index])
        for block in self._list_numeric_blocks(len(frame)):
            values = _extract_numbers(frame.take(block, axis=1))
            self.missing_counts_[block] = np.isnan(values).sum(axis=1)
            self.fill_[block] = _compute_medians(values, len(frame) - self.missing_counts_[block])
            self.offset_[block], self.scale_[block] = _compute_scaling(self._impute_missing(values, block), self.scale)
        return frame

    def _select_text_columns(self, frame: pd.DataFrame) -> list[str]:
        if isinstance(self.text_columns, str) and self.text_columns == "auto":
            string_indices = [index for index, dtype in enumerate(frame.dtypes) if isinstance(dtype, pd.StringDtype)]
            return [self.columns_[index] for index in string_indices if _has_sentences(frame.iloc[:, index])]
        requested = [self.text_columns] if isinstance(self.text_columns, str) else self.text_columns
        if missing := [name for name in requested if name not in self.columns_]:
            raise InputError(f"{format_parameter('text_columns')} names {format_values(missing)}, which X lacks.")
        return [name for name in self.columns_ if name in requested]

    def _fit_categories(self, index: int, column: pd.Series) -> None:
        codes, categories = _factorize_column(column)
        counts = np.bincount(codes, minlength=len(categories))
        ranking = sorted(range(len(categories)), key=lambda code: (-counts[code], categories[code]))
        min_count = 1 if np.count_nonzero(counts) <= self.max_categories else 2
        selected = {categories[code] for code in ranking[: self.max_categories] if counts[code] >= min_count}
        self.categories_[index] = sorted(selected)
        self.missing_counts_[index] = counts[-1]

    def _fit_text(self, frame: pd.DataFrame, y: ArrayLike | None) -> np.ndarray | sparse.csr_array:
        rows = self._encode_columns(frame, range(frame.shape[1]))
        self._text_encoding = TextEncoding(self.text_features)
        return self._text_encoding.fit_transform(frame.take(self._get_text_indices(), axis=1), rows, y, self.device)

    def _encode_columns(self, frame: pd.DataFrame, frame_indices: Sequence[int]) -> np.ndarray:
        """Encode the numeric and categorical columns. `frame_indices` locates each training column in `frame`."""
        starts = np.cumsum([0, *self._get_output_widths()])
        rows = np.zeros((len(frame), starts[-1]))
        for block in self._list_numeric_blocks(len(frame)):
            values = self._impute_missing(_extract_numbers(frame.take(np.take(frame_indices, block), axis=1)), block)
            rows[:, starts[block]] = (values.T - self.offset_[block]) / self.scale_[block]
        for index, categories in enumerate(self.categories_):
            if categories:
                codes, spellings = _factorize_column(frame.iloc[:, frame_indices[index]])
                # A missing value has no other spelling, and looking for one would take longer than all other steps.
                missing_code = categories.index(MISSING_CATEGORY) if MISSING_CATEGORY in categories else NO_MATCH
                training_codes = np.array([*match_spellings(spellings[:-1], categories), missing_code])[codes]
                known_rows = np.flatnonzero(training_codes != NO_MATCH)
                rows[known_rows, starts[index] + training_codes[known_rows]] = 1
        return rows

    def _get_output_widths(self) -> list[int]:
        return [1 if categories is None else len(categories) for categories in self.categories_]

    def _get_text_indices(self) -> list[int]:
        return [index for index, name in enumerate(self.columns_) if name in self.text_columns_]

    def _get_text_name(self) -> str:
        return "+".join(self.text_columns_)

    def _list_numeric_blocks(self, row_count: int) -> list[np.ndarray]:
        """Return the indices of the numeric columns, in blocks whose temporary copies stay small."""
        indices = np.flatnonzero([categories is None for categories in self.categories_])
        block_size = 1 + BLOCK_CELL_COUNT // (1 + row_count)
        return [indices[start : start + block_size] for start in range(0, len(indices), block_size)]

    def _impute_missing(self, values: np.ndarray, block: np.ndarray) -> np.ndarray:
        is_missing = np.isnan(values)
        return np.where(is_missing, self.fill_[block, np.newaxis], values) if is_missing.any() else values

    def _match_columns(self, frame: pd.DataFrame) -> list[int]:
        """Return the index in `frame` of each training column: by name, or by position if either has no names."""
        positions = list(range(len(self.columns_)))
        if isinstance(frame.columns, pd.RangeIndex) or self.columns_ == list(map(str, positions)):
            if frame.shape[1] != len(positions):
                raise InputError(
                    f"X has {frame.shape[1]} features, but TablePreparation is expecting {len(positions)}."
                )
            return positions
        indices = match_spellings(self.columns_, [str(name) for name in frame.columns])
        if missing := [name for name, index in zip(self.columns_, indices, strict=True) if index == NO_MATCH]:
            raise InputError(f"X lacks the columns {format_values(missing)}, or has them twice.")
        return indices


def _convert_to_dataframe(X: Any) -> pd.DataFrame:
    if not hasattr(X, "columns") and np.ndim(X) != 2:
        raise InputError(f"X must have 2 dimensions, got {np.ndim(X)}.")
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    return pd.DataFrame(X, copy=False).infer_objects()


def _has_sentences(column: pd.Series) -> bool:
    present = column[column.notna() & (column != "")]
    values = present.unique()
    sample = values[:TEXT_SAMPLE_SIZE].tolist()
    return is_too_varied_for_categories(sample, len(values), len(present)) and are_sentences(sample)


def _extract_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Return each column as a row of float64, with NaN for missing values."""
    is_numeric = all(dtype.kind in "iuf" for dtype in frame.dtypes)
    numbers = frame if is_numeric else frame.apply(pd.to_numeric, errors="coerce")
    values = np.ascontiguousarray(numbers.to_numpy(np.float64, na_value=np.nan).T)
    is_invalid = np.isinf(values) if is_numeric else ~np.isfinite(values) & frame.notna().to_numpy().T
    if is_invalid.any():
        index, row = np.argwhere(is_invalid)[0]
        name = format_value(frame.columns[index])
        raise InputError(f"Row {row}, column {name}: {format_value(frame.iloc[row, index])} is not a finite number.")
    return values


def _compute_medians(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the median of each row's `counts` numbers, or 0 if it has none. `np.nanmedian` loops over the rows."""
    sorted_values = np.sort(np.fmin(values, np.inf))  # NaN would make the sort several times slower
    middle = np.take_along_axis(sorted_values, np.stack([(counts - 1) // 2, counts // 2], axis=1), axis=1)
    return np.where(counts > 0, middle[:, 0] / 2 + middle[:, 1] / 2, 0)


def _compute_scaling(values: np.ndarray, scale: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and the divisor for each row of `values`. A constant row gets an infinite divisor."""
    if scale == "none":
        return np.zeros(len(values)), np.ones(len(values))
    minimum = values.min(axis=1)
    extent = np.ptp(values, axis=1)
    divisor = np.where(extent == 0, np.inf, extent)
    if scale == "minmax":
        return minimum, divisor
    fractions = (values - minimum[:, np.newaxis]) / divisor[:, np.newaxis]  # whose squares cannot overflow
    return minimum + extent * fractions.mean(axis=1), np.where(extent == 0, np.inf, extent * fractions.std(axis=1))


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's code, and the values as strings. The last code is that of a missing value."""
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) <= MAX_DECLARED_CATEGORY_COUNT:
        codes, values = column.array.codes, column.dtype.categories
    else:
        codes, values = pd.factorize(column)
    return np.where(codes < 0, len(values), codes), [*map(str, values), MISSING_CATEGORY]


def _is_string_list(values: object) -> bool:
    return isinstance(values, list) and all(isinstance(value, str) for value in values)
