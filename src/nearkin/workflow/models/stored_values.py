"""The original values of a table's training rows, stored in a model so that explanations can show them."""

import math

import numpy as np

from nearkin.base.serializable import get_stored_array, make_corrupt_state_error
from nearkin.data import Dataset, Schema
from nearkin.workflow.type_aliases import Metadata

type CellValue = float | str | None

# Wider numeric tables are embeddings or spectra, whose individual values explain nothing.
MAX_VECTOR_COLUMNS = 100
MISSING_CODE = -1


def encode_values(data: Dataset) -> Metadata:
    """Encode the feature columns as a matrix of numbers, and a matrix of codes into a pool of UTF-8 strings."""
    columns = data.schema.features
    if not columns or (data.kind == "vectors" and len(columns) > MAX_VECTOR_COLUMNS):
        return {}
    if data.kind == "vectors":
        return {"numbers": np.asarray(data.X)}
    is_number = np.array([column.role == "number" for column in columns])
    metadata = {"numbers": data.X.iloc[:, is_number].to_numpy(np.float64)}
    if is_number.all():
        return metadata
    strings: list[bytes] = []
    code_columns = []
    for position in np.flatnonzero(~is_number):
        codes, distinct_values = data.X.iloc[:, position].factorize()
        code_columns.append(np.where(codes < 0, MISSING_CODE, codes + len(strings)))
        strings += [str(value).encode(errors="replace") for value in distinct_values]
    return metadata | {
        "codes": np.column_stack(code_columns).astype(np.int32),
        "text": np.frombuffer(b"".join(strings), np.uint8),
        "offsets": np.cumsum([0, *map(len, strings)], dtype=np.int64),
    }


class StoredValues:
    """Decodes the result of `encode_values`, which comes from a file and is untrusted."""

    def __init__(self, stored: Metadata, schema: Schema, row_count: int) -> None:
        if not isinstance(stored, dict):
            raise make_corrupt_state_error("values")
        self._column_names = [column.name for column in schema.features]
        self._number_names = [column.name for column in schema.features if column.role == "number"]
        self._text_names = [column.name for column in schema.features if column.role != "number"]
        self._numbers = get_stored_array(stored, "numbers", "iuf", (row_count, len(self._number_names)))
        if self._text_names:
            self._codes = get_stored_array(stored, "codes", "i", (row_count, len(self._text_names)))
            self._offsets = get_stored_array(stored, "offsets", "i", (int(self._codes.max()) + 2,))
            self._text = get_stored_array(stored, "text", "u", (int(self._offsets[-1]),))

    def get_row(self, row_index: int) -> dict[str, CellValue]:
        """Return a training row's values by column name, with None for a missing value."""
        numbers = [None if math.isnan(number) else number for number in self._numbers[row_index].tolist()]
        values: dict[str, CellValue] = dict(zip(self._number_names, numbers, strict=True))
        if self._text_names:
            values |= zip(self._text_names, map(self._decode_text, self._codes[row_index].tolist()), strict=True)
        return {name: values[name] for name in self._column_names}

    def _decode_text(self, code: int) -> str | None:
        if code < 0:
            return None
        return self._text[self._offsets[code] : self._offsets[code + 1]].tobytes().decode(errors="replace")
