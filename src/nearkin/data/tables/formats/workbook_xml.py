"""What calamine does not report about a zipped workbook: its size before loading, and OpenDocument's merged cells."""

import io
import re
import zipfile
from functools import cached_property
from xml.etree import ElementTree

from nearkin.data.streams import validate_decompressed_size
from nearkin.runtime.errors import InputError

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # the zero-based (row, column) of two corners, inclusive

MAX_CELL_COUNT = 100_000_000
DIMENSION_SEARCH_BYTES = 2048
LETTER_COUNT = 26

_DECLARED_CORNER = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})([0-9]{1,9})"')
_CELL_WITH_VALUE = re.compile(rb'<c\b[^<>]*?\br="([A-Z]{1,3})([0-9]{1,9})"[^<>]*(?<!/)><(?:v|is|f)\b')
_MERGE_MARKERS = (b"mergeCell", b"number-rows-spanned")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class WorkbookArchive:
    """The parts of an XLSX, XLSB or ODS file. An XLS file is not an archive, and has none."""

    def __init__(self, content: bytes, source: str) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        self._source = source

    @cached_property
    def may_have_merged_cells(self) -> bool:
        if self._archive is None or any(name.endswith(".bin") for name in self._archive.namelist()):
            return True
        return any(
            marker in part for part in map(self._archive.read, self._archive.namelist()) for marker in _MERGE_MARKERS
        )

    def validate_size(self) -> None:
        """Raise if the bounding box of the values exceeds `MAX_CELL_COUNT`, since calamine allocates all of it."""
        if self._archive is None:
            return
        validate_decompressed_size(sum(entry.file_size for entry in self._archive.infolist()), self._source)
        for name in self._archive.namelist():
            with self._archive.open(name) as part:
                corner = _DECLARED_CORNER.search(part.read(DIMENSION_SEARCH_BYTES))
            # The declared corner includes empty cells that only have a format, which calamine skips.
            if corner and _count_cells(corner[1], int(corner[2])) > MAX_CELL_COUNT:
                self._validate_extent(self._archive.read(name))

    def find_opendocument_merged_ranges(self, sheet_name: str) -> list[CellRange]:
        if self._archive is None or "content.xml" not in self._archive.namelist():
            return []
        tables = ElementTree.fromstring(self._archive.read("content.xml")).iter(f"{_TABLE}table")
        rows = (
            row
            for table in tables
            if table.get(f"{_TABLE}name") == sheet_name
            for row in table.iter(f"{_TABLE}table-row")
        )
        ranges = []
        row_index = 0
        for row in rows:
            column_index = 0
            for cell in row:
                if (row_span := _get_count(cell, "rows-spanned")) > 1:
                    last_column = column_index + _get_count(cell, "columns-spanned") - 1
                    ranges.append(((row_index, column_index), (row_index + row_span - 1, last_column)))
                column_index += _get_count(cell, "columns-repeated")
            row_index += _get_count(row, "rows-repeated")
        return ranges

    def _validate_extent(self, sheet_xml: bytes) -> None:
        last_column = b"A"
        last_row = 1
        for cell in _CELL_WITH_VALUE.finditer(sheet_xml):
            last_column = max(last_column, cell[1], key=lambda letters: (len(letters), letters))
            last_row = max(last_row, int(cell[2]))
        if _count_cells(last_column, last_row) > MAX_CELL_COUNT:
            raise InputError(
                f"{self._source} has a sheet with values up to {last_column.decode()}{last_row}, past the limit of "
                f"{MAX_CELL_COUNT:,} cells. Delete the stray cells, or save the table as CSV."
            )


def _count_cells(column_letters: bytes, row_count: int) -> int:
    column_count = 0
    for letter in column_letters:
        column_count = LETTER_COUNT * column_count + letter - ord("A") + 1
    return column_count * row_count


def _get_count(element: ElementTree.Element, name: str) -> int:
    return int(element.get(f"{_TABLE}number-{name}", "1"))
