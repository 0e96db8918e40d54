"""Numbers as people write them: with a decimal point or comma, grouped digits, a currency, a unit or a percent sign.

Arrow's cast converts a column of plain numbers. Any other column is parsed under both decimal separators, and the
cells that are valid under only one of them decide for the cells that are valid under both.
"""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.data.tables.parsing.columns import (
    DictionaryColumn,
    convert_to_numpy,
    is_numeric_type,
    is_string_column,
)
from nearkin.data.tables.parsing.missing import MISSING_NUMBERS

PERCENT = "%"
SECONDS = "s"
MAX_NUMBER_LENGTH = 64
MIN_EVIDENCE_RATIO = 4  # how many times more cells must support one decimal separator than the other
MIN_VALUES_WITH_UNIT = 3
CAST_SAMPLE_SIZE = 64  # a failing cast is slow, so this many cells are checked first

# These patterns are valid in both Python's re and Arrow's RE2.
_CURRENCY = r"(?:US|R|A|C|HK|NZ)\$|[$€£¥₹₩₽₺₴₪฿₫]|USD|EUR|GBP|CHF|Rs\.?"
_NOT_A_NUMBER = "[a-df-rt-zIJLMOQTV-Y_/:@]|^[ -/:-~]*$"  # a letter that no currency has, or no digit
_EXPONENT = "(?:[eE][-+]?[0-9]+)?"
_INDIAN_GROUPING = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
_GROUP_SEPARATORS = {".": "[, '’]", ",": "[. '’]"}  # by decimal separator
_INTEGER_PATTERNS = {
    ".": f"[0-9]+|[1-9][0-9]{{0,2}}(?:{_GROUP_SEPARATORS['.']}[0-9]{{3}})+|{_INDIAN_GROUPING}",
    ",": f"[0-9]+|[1-9][0-9]{{0,2}}(?:{_GROUP_SEPARATORS[',']}[0-9]{{3}})+",
}
_NUMBER_PATTERNS = {
    separator: f"^[-+]?(?:(?:{integer})(?:[{separator}][0-9]*)?|[{separator}][0-9]+){_EXPONENT}$"
    for separator, integer in _INTEGER_PATTERNS.items()
}
_REWRITES = (
    (rf"""^['=]|"|\s*(?:{_CURRENCY}|%)\s*""", ""),  # spreadsheet text markers, currencies and percent signs
    ("[−–]", "-"),
    (r"^\((.*)\)$|^([^-]*)-$", r"-\1\2"),  # accountants' negative numbers: (5) and 5-
)
_COMPILED_REWRITES = [(re.compile(pattern), replacement) for pattern, replacement in _REWRITES]
_COMPILED_NUMBER_PATTERNS = {separator: re.compile(pattern) for separator, pattern in _NUMBER_PATTERNS.items()}
_PLAIN_NUMBER_PATTERNS = {
    separator: re.compile(f"[-+]?[0-9]*{fraction}{_EXPONENT}")
    for separator, fraction in ((".", r"(\.[0-9]*)?"), (",", "(,[0-9]*)?"), (None, ""))
}
_NUMBER_WITH_UNIT = re.compile(r"[-+]?[0-9][0-9.,\s]{0,30}\s?((?:[^\W\d_]|[°℃/]){1,12})")
_UNAMBIGUOUS_DECIMAL = re.compile(r"-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})(e[-+][0-9]+)?")
_DIGIT = re.compile("[0-9]")
_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class DecimalHints(NamedTuple):
    """What is known about the decimal separator before a column is parsed."""

    explicit: str | None = None  # the `decimal` option, which overrides all evidence
    of_file: str | None = None  # from the file's other cells, or from the training data
    is_point_default: bool = True  # whether 1.234 is a decimal fraction if there is no evidence at all

    @property
    def default(self) -> str | None:
        return self.explicit or self.of_file or ("." if self.is_point_default else None)


@dataclass(frozen=True)
class NumericColumn:
    """A column parsed as numbers. Each mask has one entry per row, and is None if it would be all False."""

    values: np.ndarray  # NaN where a cell is missing or invalid
    valid_count: int
    invalid_mask: np.ndarray | None = None  # neither a number nor a missing value
    ambiguous_mask: np.ndarray | None = None  # such as 1,234 without evidence of the decimal separator
    percent_mask: np.ndarray | None = None
    other_currency_mask: np.ndarray | None = None  # in a currency other than the column's first
    decimal_separator: str | None = None

    @property
    def invalid_count(self) -> int:
        return 0 if self.invalid_mask is None else int(np.count_nonzero(self.invalid_mask))

    @cached_property
    def finite_values(self) -> np.ndarray:
        return self.values if self.valid_count == len(self.values) else self.values[np.isfinite(self.values)]


def find_decimal_separators(cell: str) -> str:
    """Return the decimal separators under which `cell` is a number: "", ".", "," or ".,"."""
    if cell.isdecimal():
        return ".,"
    if _UNAMBIGUOUS_DECIMAL.fullmatch(cell):
        return "."
    bare_cell = _strip_decoration(cell)
    return "".join(separator for separator, pattern in _COMPILED_NUMBER_PATTERNS.items() if pattern.match(bare_cell))


def is_number(cell: str) -> bool:
    return bool(find_decimal_separators(cell))


def infer_decimal_separator(cells: Iterable[str]) -> str | None:
    """Return the decimal separator that `cells` show, or None if they show none."""
    evidence = [find_decimal_separators(cell) for cell in set(cells)]
    return _choose_separator(evidence.count("."), evidence.count(","))


def infer_unit(column: DictionaryColumn) -> str:
    """Return the unit, such as kg, if the same one follows a number in every cell that is not missing."""
    units: list[str] = []
    for scalar in column.values:
        cell = scalar.as_py()
        if cell.lower() in MISSING_NUMBERS:
            continue
        number_with_unit = _NUMBER_WITH_UNIT.fullmatch(cell)
        if number_with_unit is None or (units and number_with_unit[1] != units[0]):
            return ""
        units.append(number_with_unit[1])
    return units[0] if len(units) >= MIN_VALUES_WITH_UNIT else ""


def parse_plain_numbers(column: pa.ChunkedArray, unit: str, hints: DecimalHints) -> NumericColumn | None:
    """Convert a column of stored or plainly written numbers. Return None if it needs `parse_formatted_numbers`."""
    known_separator = hints.explicit or hints.of_file
    if pa.types.is_duration(column.type):
        divisor = _UNITS_PER_SECOND[column.type.unit] if unit == SECONDS else 1
        return _wrap_values(convert_to_numpy(column.cast(pa.int64())) / divisor, known_separator)
    if is_numeric_type(column.type):
        return _wrap_values(convert_to_numpy(column), known_separator)
    if not is_string_column(column):
        return None
    values = _cast_strings(column, hints.default)
    return None if values is None else _wrap_values(values, known_separator)


def parse_formatted_numbers(column: DictionaryColumn, unit: str, hints: DecimalHints) -> NumericColumn:
    """Parse each distinct cell with the decimal separator that fits it.

    If both fit, use the explicit separator, or else that of the rest of the column, or else that of the file.
    """
    text = pc.replace_substring_regex(column.values, rf"\s*\Q{unit}\E$", "") if unit else column.values
    with_point, with_comma = _parse_with_both_separators(text)
    only_point = np.isnan(with_comma) & ~np.isnan(with_point)
    only_comma = np.isnan(with_point) & ~np.isnan(with_comma)
    separator = hints.explicit or _choose_separator(int(only_point.sum()), int(only_comma.sum())) or hints.of_file
    uses_comma = ~only_point if separator == "," else only_comma
    is_percent = convert_to_numpy(pc.ends_with(column.values, PERCENT))
    values = np.where(uses_comma, with_comma, with_point) / np.where(is_percent, 100, 1)
    is_valid = np.isfinite(values)
    is_missing = convert_to_numpy(pc.is_in(pc.utf8_lower(column.values), pa.array(MISSING_NUMBERS)))
    is_ambiguous = np.abs(with_point) > np.abs(with_comma)  # 1,234
    if not hints.is_point_default:
        is_ambiguous |= np.abs(with_point) < np.abs(with_comma)  # 1.234

    def expand_mask(mask: np.ndarray) -> np.ndarray | None:
        return mask[column.codes] if mask.any() else None

    return NumericColumn(
        values=np.where(is_valid, values, np.nan)[column.codes],
        valid_count=int(column.counts[is_valid].sum()),
        invalid_mask=expand_mask(~is_valid & ~is_missing),
        ambiguous_mask=None if separator else expand_mask(is_ambiguous),
        percent_mask=expand_mask(is_percent & is_valid),
        other_currency_mask=expand_mask(_find_other_currencies(column.values)) if is_valid.any() else None,
        decimal_separator=separator,
    )


def _cast_strings(column: pa.ChunkedArray, separator: str | None) -> np.ndarray | None:
    """Cast a column of plain numbers and empty cells. Return None if it has any other cell."""
    sample = column[:CAST_SAMPLE_SIZE].to_pylist()
    if not all(map(_PLAIN_NUMBER_PATTERNS[separator].fullmatch, sample)):
        return None
    if all(map(str.isdecimal, sample)):
        with suppress(pa.ArrowInvalid):
            integers = convert_to_numpy(column.cast(pa.int64()))
            is_byte = len(integers) and 0 <= integers.min() <= integers.max() <= np.iinfo(np.uint8).max
            return integers.astype(np.uint8) if is_byte else integers  # pixels take an eighth of the memory
    if separator != "." and pc.any(pc.match_substring(column, ".")).as_py():
        return None  # the point may separate thousands
    if separator == ",":
        column = pc.replace_substring(column, ",", ".")
    if "" not in sample:
        with suppress(pa.ArrowInvalid):
            return convert_to_numpy(column.cast(pa.float64()))
    with suppress(pa.ArrowInvalid):
        return convert_to_numpy(pc.if_else(pc.equal(column, ""), None, column).cast(pa.float64()))
    return None


def _wrap_values(values: np.ndarray, separator: str | None) -> NumericColumn:
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return NumericColumn(values, len(values), decimal_separator=separator)
    is_infinite = np.isinf(values)
    return NumericColumn(
        values=np.where(is_infinite, np.nan, values),
        valid_count=int(np.count_nonzero(np.isfinite(values))),
        invalid_mask=is_infinite if is_infinite.any() else None,
        decimal_separator=separator,
    )


def _parse_with_both_separators(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the values under a decimal point and under a decimal comma, with NaN where a cell does not parse."""
    with_point = np.full(len(text), np.nan)
    with_comma = np.full(len(text), np.nan)
    may_be_number = ~convert_to_numpy(pc.match_substring_regex(text, _NOT_A_NUMBER))
    if may_be_number.any():
        text = pc.utf8_normalize(text.filter(may_be_number), "NFKC")
        for pattern, replacement in _REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
        with_point[may_be_number] = _parse_with_separator(text, ".")
        with_comma[may_be_number] = _parse_with_separator(text, ",")
    return with_point, with_comma


def _parse_with_separator(text: pa.Array, separator: str) -> np.ndarray:
    numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER_PATTERNS[separator]), text, None)
    numbers = pc.replace_substring_regex(numbers, _GROUP_SEPARATORS[separator], "")
    return convert_to_numpy(pc.replace_substring(numbers, separator, ".").cast(pa.float64()))


def _find_other_currencies(text: pa.Array) -> np.ndarray:
    currencies = pc.struct_field(pc.extract_regex(text, f"(?P<currency>{_CURRENCY})"), 0)
    return convert_to_numpy(pc.dictionary_encode(currencies).indices.fill_null(0)) > 0


def _choose_separator(point_count: int, comma_count: int) -> str | None:
    if point_count > MIN_EVIDENCE_RATIO * comma_count:
        return "."
    return "," if comma_count > MIN_EVIDENCE_RATIO * point_count else None


def _strip_decoration(cell: str) -> str:
    """Apply `_REWRITES` to one cell. Return "" if it cannot be a number."""
    cell = cell.strip()
    if len(cell) > MAX_NUMBER_LENGTH or not _DIGIT.search(cell):
        return ""
    cell = unicodedata.normalize("NFKC", cell)
    for pattern, replacement in _COMPILED_REWRITES:
        cell = pattern.sub(replacement, cell)
    return cell
