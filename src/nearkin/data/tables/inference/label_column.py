"""Which column holds the labels. Each rule returns its candidates, and the first rule with exactly one decides."""

from collections import Counter

from nearkin.data.options import Options
from nearkin.data.shapes import MNIST_PIXEL_COUNT
from nearkin.data.spelling import fold_punctuation
from nearkin.data.tables.inference.identifiers import is_identifier_column
from nearkin.data.tables.inference.names import CERTAIN_LABEL_NAMES, get_name_stem, is_image_name, is_label_name
from nearkin.data.tables.parsing.categories import parse_categories
from nearkin.data.tables.parsing.columns import is_scalar_column
from nearkin.data.tables.raw_table import MAX_LISTED_COLUMNS, RawTable
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value, format_values

MIN_NUMBERED_COLUMN_COUNT = 9
MAX_IMAGE_CLASS_COUNT = 64
MAX_MAJORITY_CLASS_FRACTION = 0.7
MIN_UNIQUE_TEXT_FRACTION = 0.8


def find_label_column(table: RawTable, options: Options) -> int | None:
    """Return the column that `options.label` names, or the only one that can be the label, or None."""
    excluded = table.find_columns(options.ignore, "ignore")
    if options.label is not None:
        index = table.find_column(options.label, "label")
        if index in excluded:
            raise InputError(
                f"The column {format_value(table.names[index])} is both {format_parameter('label')} and in "
                f"{format_parameter('ignore')}. Remove it from one of them."
            )
        return index
    for parameter, reference in (("group", options.group), ("time", options.time)):
        if reference is not None:
            excluded.add(table.find_column(reference, parameter))
    columns = [index for index in range(table.positional_column_count) if index not in excluded]
    if len(columns) < 2:
        return None
    candidates = [index for index in columns if not is_identifier_column(table, index)]
    if len(candidates) < 2:
        return candidates[0] if candidates and options.requires_labels else None
    for rule in _RULES:
        if len(matches := rule(table, candidates)) == 1:
            return matches[0]
    return None


def make_unknown_label_error(table: RawTable) -> InputError:
    if table.positional_column_count < 2:
        return InputError(
            f"{table.source} needs a label column and at least one more column. If it has them, pass "
            f"{format_parameter('separator')}."
        )
    columns = f" Its columns are {format_values(table.names, MAX_LISTED_COLUMNS)}." if table.header else ""
    return InputError(
        f"Which column of {table.source} is the label? Pass {format_parameter('label')} with its name or its position "
        f"(0 for the first, -1 for the last).{columns}"
    )


def _match_declared_label(table: RawTable, candidates: list[int]) -> list[int]:
    return [index for index in candidates if table.get_metadata(index).is_label]


def _match_certain_name(table: RawTable, candidates: list[int]) -> list[int]:
    return [index for index in candidates if fold_punctuation(table.names[index]) in CERTAIN_LABEL_NAMES]


def _match_likely_name(table: RawTable, candidates: list[int]) -> list[int]:
    """Match a first or last column named like "class", or "y" unless "x" or "z" makes it a coordinate."""
    has_coordinates = not {"x", "z"}.isdisjoint(map(fold_punctuation, table.names))
    return [
        index
        for index in (candidates[0], candidates[-1])
        if is_label_name(table.names[index]) or (fold_punctuation(table.names[index]) == "y" and not has_coordinates)
    ]


def _match_unnumbered_column(table: RawTable, candidates: list[int]) -> list[int]:
    """Match the columns that are not part of a numbered series such as pixel0, pixel1, ..."""
    stems = {index: get_name_stem(table.names[index]) for index in candidates}
    [(series_stem, _)] = Counter(stems.values()).most_common(1)
    if series_stem is None or len(candidates) < MIN_NUMBERED_COLUMN_COUNT:
        return []
    return [index for index, stem in stems.items() if stem != series_stem]


def _match_only_string_column(table: RawTable, candidates: list[int]) -> list[int]:
    """Match the last column if it alone holds strings, and they repeat."""
    last = candidates[-1]
    if [index for index in candidates if _has_strings(table, index)] != [last]:
        return []
    return [last] if parse_categories(table.get_dictionary(last)).counts.max(initial=0) > 1 else []


def _match_column_beside_text(table: RawTable, candidates: list[int]) -> list[int]:
    """Of two columns, match the one that does not hold sentences, paths or images."""
    if len(candidates) != 2:
        return []
    return [index for index in candidates if not _has_unique_content(table, index)]


def _match_column_beside_pixels(table: RawTable, candidates: list[int]) -> list[int]:
    """Match the end of an unnamed MNIST table that has balanced classes. A corner pixel is constant or continuous."""
    if len(candidates) != 1 + MNIST_PIXEL_COUNT:
        return []
    counts_by_end = {index: table.get_dictionary(index).counts for index in (candidates[0], candidates[-1])}
    return [
        index
        for index, counts in counts_by_end.items()
        if 1 < len(counts) <= MAX_IMAGE_CLASS_COUNT and counts.max() <= MAX_MAJORITY_CLASS_FRACTION * len(table)
    ]


def _has_strings(table: RawTable, index: int) -> bool:
    return 2 * table.get_numbers(index).invalid_count > len(table)


def _has_unique_content(table: RawTable, index: int) -> bool:
    if not is_scalar_column(table.columns[index]) or is_image_name(table.names[index]):
        return True
    return _has_strings(table, index) and len(table.get_dictionary(index).values) > MIN_UNIQUE_TEXT_FRACTION * len(
        table
    )


_RULES = (
    _match_declared_label,
    _match_certain_name,
    _match_likely_name,
    _match_unnumbered_column,
    _match_only_string_column,
    _match_column_beside_text,
    _match_column_beside_pixels,
)
