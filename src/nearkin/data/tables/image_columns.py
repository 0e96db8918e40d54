"""Finding the column of a table that lists images."""

from pathlib import Path

from nearkin.data.tables.inference.identifiers import has_identifier_header
from nearkin.data.tables.inference.names import is_image_name
from nearkin.data.tables.parsing.columns import is_scalar_column, is_string_column
from nearkin.data.tables.raw_table import RawTable
lazy from nearkin.data.images import ImageSource, find_listed_images

MAX_COLUMN_COUNT = 64  # a wider table holds pixels or measurements
SAMPLE_SIZE = 16


def find_image_column(
    table: RawTable, path: Path | None, candidates: list[int], is_required: bool
) -> tuple[int, list[ImageSource]] | None:
    """Return the first candidate column that lists images, and those images.

    `is_required` says that the table is useless without images. Then the directories below `path` are searched too,
    for file names and for bare identifiers.
    """
    if path is None or len(table.columns) > MAX_COLUMN_COUNT:
        return None
    for is_search_allowed in (False, True) if is_required else (False,):
        for index in candidates:
            if _may_list_images(table, index):
                images = find_listed_images(table.columns[index], path, is_required=is_search_allowed)
                if images is not None:
                    return index, images
    return None


def _may_list_images(table: RawTable, index: int) -> bool:
    column = table.columns[index]
    if not is_scalar_column(column) or has_identifier_header(table, index) or is_image_name(table.names[index]):
        return True
    if not is_string_column(column):
        return False
    sample = column[:SAMPLE_SIZE].to_pylist()
    are_sentences = any(" " in value and "." not in value[-5:-1] for value in sample)
    return not are_sentences and not table.get_numbers(index).valid_count
