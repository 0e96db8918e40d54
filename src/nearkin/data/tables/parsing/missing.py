"""The spellings of a missing value."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from nearkin.data.tables.parsing.columns import is_numeric_type, is_string_column

# Lowercase. The second set holds the error values of spreadsheets, in English and German.
MISSING_VALUES = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!", "#nv", "#wert!"}
)
# The additional spellings can be categories in a column of strings, but not in a column of numbers.
MISSING_NUMBERS = MISSING_VALUES | {"none", "nil", "missing", "unknown", "-nan", "-", "--", "–", "—", ".", "..", "??"}


def clear_missing_values(column: pa.ChunkedArray, na_values: Sequence[str]) -> pa.ChunkedArray:
    """Blank the cells that equal one of `na_values`, ignoring case. A stored number is compared by value."""
    if is_string_column(column):
        spellings = pa.array([value.strip().lower() for value in na_values], pa.string())
        return pc.if_else(pc.is_in(pc.utf8_lower(column), spellings), "", column)
    if not is_numeric_type(column.type):
        return column
    numbers = []
    for value in na_values:
        with suppress(ValueError):
            numbers.append(float(value))
    is_missing = pc.is_in(column.cast(pa.float64(), safe=False), pa.array(numbers, pa.float64()))
    return pc.if_else(is_missing, None, column)
