"""The rows of a table as a format's reader returns them, before any column has a role."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nearkin.data.options import ColumnReference, Options
from nearkin.data.schema import Schema
from nearkin.data.spelling import NO_MATCH, fold_case, match_spellings
from nearkin.data.tables.parsing.columns import DictionaryColumn, convert_to_strings, find_blank_cells
from nearkin.data.tables.parsing.numbers import (
    DecimalHints,
    NumericColumn,
    parse_formatted_numbers,
    parse_plain_numbers,
)
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value, format_values
from nearkin.runtime.threads import parallel_for

type Row = list[str]

MAX_LISTED_COLUMNS = 20
MIN_PARALLEL_ROW_COUNT = 10_000
_POSITION = re.compile(r"-?[0-9]{1,9}")


@dataclass(frozen=True)
class ReadRequest:
    """What a format's reader is asked to read."""

    options: Options
    schema: Schema | None = None  # the training data's, or None while reading the training data
    is_for_prediction: bool = False

    @property
    def training_decimal_separator(self) -> str | None:
        """A decimal comma carries over to new input. A point does not: a typed 1,234 seldom means thousands."""
        return "," if self.schema and self.schema.decimal_comma else None

    @cached_property
    def known_categories(self) -> frozenset[str]:
        """The training data's categories, case-folded. A row that starts with one of them is always data."""
        features = self.schema.features if self.schema else ()
        return frozenset(fold_case(category) for column in features for category in column.categories)


class ColumnMetadata(NamedTuple):
    """What the file itself declares about a column."""

    is_label: bool = False
    is_categorical: bool = False
    is_ignored: bool = False
    is_index: bool = False  # the index of a pandas DataFrame; such columns come last and have no position
    class_names: tuple[str, ...] = ()


@dataclass
class RawTable:
    """Columns of cells, with the location of each row for error messages.

    A string column is trimmed and has no nulls. Any other column has its type from a typed format, such as Parquet.
    """

    source: str
    header: list[str] | None
    columns: list[pa.ChunkedArray]
    line_numbers: np.ndarray
    line_noun: str = "row"  # what `line_numbers` count
    notes: tuple[str, ...] = ()
    decimal_hints: DecimalHints = field(default_factory=DecimalHints)
    metadata: dict[int, ColumnMetadata] = field(default_factory=dict)
    may_be_one_column: bool = False  # its two columns could also be one number with a decimal comma
    _dictionaries: dict[int, DictionaryColumn] = field(default_factory=dict, init=False)
    _numbers: dict[tuple[int, str], NumericColumn] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.line_numbers)

    @cached_property
    def names(self) -> list[str]:
        """Unique column names: "column 3" if the header has none, and "a (2)" for the second "a"."""
        name_counts: Counter[str] = Counter()
        names = []
        for index in range(len(self.columns)):
            name = self.get_header_name(index) or f"column {index}"
            while name_counts[name]:
                name_counts[name] += 1
                name = f"{name} ({name_counts[name]})"
            name_counts[name] = 1
            names.append(name)
        return names

    @property
    def positional_column_count(self) -> int:
        return len(self.columns) - sum(metadata.is_index for metadata in self.metadata.values())

    def get_header_name(self, index: int) -> str:
        return self.header[index] if self.header else ""

    def get_metadata(self, index: int) -> ColumnMetadata:
        return self.metadata.get(index, ColumnMetadata())

    def get_cell(self, row: int, index: int) -> str:
        return convert_to_strings(self.columns[index].slice(row, 1))[0].as_py()

    def get_dictionary(self, index: int) -> DictionaryColumn:
        """Return the column's distinct strings. The result is cached."""
        if index not in self._dictionaries:
            self._dictionaries[index] = DictionaryColumn.from_column(self.columns[index])
        return self._dictionaries[index]

    def get_numbers(self, index: int, unit: str = "") -> NumericColumn:
        """Return the column parsed as numbers with the optional suffix `unit`. The result is cached."""
        if (index, unit) not in self._numbers:
            numbers = parse_plain_numbers(self.columns[index], unit, self.decimal_hints)
            if numbers is None:
                numbers = parse_formatted_numbers(self.get_dictionary(index), unit, self.decimal_hints)
            self._numbers[index, unit] = numbers
        return self._numbers[index, unit]

    def parse_in_parallel(self) -> None:
        """Fill the cache of `get_numbers` for every column, if they are long enough for threads to help."""
        if len(self) >= MIN_PARALLEL_ROW_COUNT:
            parallel_for(lambda index, _: self.get_numbers(index), len(self.columns), 1)

    def get_valid_numbers(self, index: int, unit: str = "", remedy: str = "Fix the cell.") -> NumericColumn:
        """Like `get_numbers`, but raise `InputError` at the first invalid or ambiguous cell."""
        numbers = self.get_numbers(index, unit)
        expected = f"a number of {unit}" if unit else "a number"
        self.validate_cells(index, numbers.invalid_mask, f"is not {expected}. {remedy}")
        self.validate_cells(
            index,
            numbers.ambiguous_mask,
            "may have a decimal or a thousands separator. "
            f"Pass {format_parameter('decimal', '.')} or {format_parameter('decimal', ',')}.",
        )
        return numbers

    def validate_cells(self, index: int, error_mask: np.ndarray | None, problem: str) -> None:
        """Raise `InputError` with the location and the value of the first cell in `error_mask`, if there is one."""
        if error_mask is None or not error_mask.any():
            return
        row = int(error_mask.argmax())
        column = format_value(name) if (name := self.get_header_name(index)) else index
        cell = format_value(text) if (text := self.get_cell(row, index)) else "the cell"
        raise InputError(f"{self.source}, {self.format_location(row)}, column {column}: {cell} {problem}")

    def format_location(self, row: int) -> str:
        return f"{self.line_noun} {self.line_numbers[row]}"

    def find_column(self, reference: ColumnReference, parameter: str) -> int:
        """Return the index of the column with this name or position. A name takes precedence over a position."""
        index = self._match_column(reference)
        if index != NO_MATCH:
            return index
        if self.header:
            description = f"Its columns are {format_values(self.names, MAX_LISTED_COLUMNS)}."
        else:
            description = f"It has no header (if it has one, pass {format_parameter('header', True)})."
        raise InputError(
            f"{self.source} has no column {format_value(reference)}. {description} {format_parameter(parameter)} takes "
            f"a name, or a position from 0 to {self.positional_column_count - 1} (-1 for the last)."
        )

    def find_columns(self, references: Iterable[ColumnReference], parameter: str) -> set[int]:
        """Like `find_column`, but a reference may also name an expanded list column, or be a list such as "a,b"."""
        indices = set()
        for reference in references:
            if isinstance(reference, str) and self._match_column(reference) == NO_MATCH:
                components = {index for index, name in enumerate(self.names) if name.startswith(f"{reference}[")}
                parts = [part.strip() for part in reference.split(",") if part.strip()]
                if components or ("," in reference and parts):
                    indices |= components or self.find_columns(parts, parameter)
                    continue
            indices.add(self.find_column(reference, parameter))
        return indices

    def has_column(self, reference: ColumnReference) -> bool:
        return self._match_column(reference) != NO_MATCH

    def is_referenced(self, index: int, reference: ColumnReference) -> bool:
        """Return whether `reference`, which may be a list such as "a,b", names the column at `index`."""
        return any(self._match_column(part) == index for part in (reference, *str(reference).split(",")))

    def find_used_columns(self) -> range:
        """Return the positional columns, without those at either edge that have neither a name nor a value."""
        indices = range(self.positional_column_count)
        first = next((index for index in indices if not self.is_unused_column(index)), 0)
        last = next((index for index in reversed(indices) if not self.is_unused_column(index)), 0)
        return range(first, last + 1)

    def is_unused_column(self, index: int) -> bool:
        return not self.get_header_name(index) and bool(find_blank_cells(self.columns[index]).all())

    def select_rows(self, keep_mask: np.ndarray) -> RawTable:
        if keep_mask.all():
            return self
        arrow_mask = pa.array(keep_mask)
        columns = [column.filter(arrow_mask) for column in self.columns]
        return replace(self, columns=columns, line_numbers=self.line_numbers[keep_mask])

    def slice_rows(self, rows: slice) -> RawTable:
        return replace(self, columns=[column[rows] for column in self.columns], line_numbers=self.line_numbers[rows])

    def select_columns(self, indices: Sequence[int]) -> RawTable:
        if list(indices) == list(range(len(self.columns))):
            return self
        return replace(
            self,
            header=self.header and [self.header[index] for index in indices],
            columns=[self.columns[index] for index in indices],
            metadata={new: self.metadata[old] for new, old in enumerate(indices) if old in self.metadata},
        )

    def add_notes(self, *notes: str) -> RawTable:
        return replace(self, notes=(*self.notes, *notes)) if notes else self

    def _match_column(self, reference: ColumnReference) -> int:
        [index] = match_spellings([reference], self.names) if isinstance(reference, str) else [NO_MATCH]
        column_count = self.positional_column_count
        if index == NO_MATCH and _POSITION.fullmatch(str(reference)) and -column_count <= int(reference) < column_count:
            return int(reference) % column_count
        return index


def concatenate_tables(tables: list[RawTable]) -> RawTable:
    """Join consecutive batches of one source."""
    if len(tables) == 1:
        return tables[0]
    columns = [
        pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)
        for parts in zip(*(table.columns for table in tables), strict=True)
    ]
    return replace(
        tables[0],
        columns=columns,
        line_numbers=np.concatenate([table.line_numbers for table in tables]),
        notes=tuple(note for table in tables for note in table.notes),
    )
