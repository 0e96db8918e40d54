"""Whether the first row of a table is a header: each cell is compared with the cells below it, and the cells vote."""

from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto
from itertools import islice, pairwise

from nearkin.data.schema import Schema
from nearkin.data.spelling import fold_case, fold_punctuation, normalize_whitespace
from nearkin.data.tables.inference.names import is_label_name
from nearkin.data.tables.parsing.missing import MISSING_NUMBERS
from nearkin.data.tables.parsing.numbers import is_number
from nearkin.data.tables.raw_table import ReadRequest, Row

MAX_HEADER_REPEAT_FRACTION = 0.25  # concatenating files repeats a header, but less often than this
MAX_VOTING_COLUMN_COUNT = 128
TYPE_SAMPLE_SIZE = 10
MIN_NUMERIC_FRACTION = 0.7
MAX_CATEGORY_DISTINCT_FRACTION = 0.7
MIN_NUMBERED_NAME_COUNT = 4
MIN_CERTAIN_NUMBERED_NAME_COUNT = 12
MIN_SENTENCE_WORD_COUNT = 3


class Evidence(Enum):
    """How a cell of the first row compares with the cells below it."""

    LABEL_NAME = auto()  # decides for a header
    TEXT_ABOVE_NUMBERS = auto()  # for a header
    NEW_CATEGORY = auto()  # for a header
    KNOWN_CATEGORY = auto()  # against
    NUMBER_ABOVE_NUMBERS = auto()  # against, unless the numbers look like column names
    NONE = auto()


def is_header(rows: list[Row], column_count: int, request: ReadRequest) -> bool:
    """Return whether `rows[0]` names the columns of the other rows."""
    first_row = [normalize_whitespace(cell) for cell in rows[0]]
    if request.schema and _names_training_features(first_row, request.schema):
        return True
    if request.schema and request.schema.kind == "text" and column_count == 1:
        return False  # any string is a valid text
    if rows.count(rows[0]) > 1 + MAX_HEADER_REPEAT_FRACTION * len(rows):
        return False
    rows_below = _get_aligned_rows_below(rows, column_count)
    evidence_by_column = {
        index: _classify_cell(first_row[index], _iterate_present_cells(rows_below, index), request)
        for index in _select_voting_columns(first_row[:column_count])
    }
    votes = Counter(evidence_by_column.values())
    if votes[Evidence.LABEL_NAME]:
        return True
    numbers = [first_row[index] for index, vote in evidence_by_column.items() if vote is Evidence.NUMBER_ABOVE_NUMBERS]
    if not votes[Evidence.KNOWN_CATEGORY] and _are_column_numbers(numbers, rows_below, request.schema):
        return True
    return _count_votes(votes, numbers)


def _count_votes(votes: Counter[Evidence], numbers: list[str]) -> bool:
    header_votes = votes[Evidence.TEXT_ABOVE_NUMBERS] + votes[Evidence.NEW_CATEGORY]
    data_votes = votes[Evidence.KNOWN_CATEGORY]
    if not (header_votes and _are_numeric_names(numbers)):
        data_votes += len(numbers)
    if header_votes != data_votes:
        return header_votes > data_votes
    return votes[Evidence.TEXT_ABOVE_NUMBERS] > 0 or data_votes == 0


def _names_training_features(row: Row, schema: Schema) -> bool:
    """Return whether `row` has most of the training features' names."""
    if not schema.has_header:
        return False
    names = {fold_punctuation(column.name) for column in schema.features if not is_number(column.name)}
    categories = {fold_punctuation(category) for column in schema.features for category in column.categories}
    return 2 * len((names - categories) & set(map(fold_punctuation, row))) > len(names)


def _get_aligned_rows_below(rows: list[Row], column_count: int) -> list[Row]:
    rows_below = [row for row in rows[1:] if len(row) == column_count and row != rows[0]]
    has_unnamed_row_names = len(rows[0]) == column_count - 1 and any(row[-1].strip() for row in rows_below)
    return [row[1:] for row in rows_below] if has_unnamed_row_names else rows_below


def _select_voting_columns(first_row: Row) -> list[int]:
    """Return the first columns, and those later ones whose cell ends in a letter, as a label's name may."""
    later_columns = [
        index for index in range(MAX_VOTING_COLUMN_COUNT, len(first_row)) if first_row[index][-1:].isalpha()
    ]
    return [*range(min(len(first_row), MAX_VOTING_COLUMN_COUNT)), *later_columns[-MAX_VOTING_COLUMN_COUNT:]]


def _iterate_present_cells(rows: list[Row], index: int) -> Iterator[str]:
    return (row[index] for row in rows if row[index].strip().lower() not in MISSING_NUMBERS)


def _classify_cell(cell: str, cells_below: Iterator[str], request: ReadRequest) -> Evidence:
    if cell.lower() in MISSING_NUMBERS:
        return Evidence.NONE
    sample = list(islice(cells_below, TYPE_SAMPLE_SIZE))
    is_above_numbers = sum(map(is_number, sample)) > MIN_NUMERIC_FRACTION * len(sample)
    if is_number(cell) and (is_above_numbers or not sample):
        return Evidence.NUMBER_ABOVE_NUMBERS
    values = [] if is_above_numbers else [*sample, *cells_below]
    categories = set(map(fold_case, set(values)))
    if fold_case(cell) in categories or fold_case(cell) in request.known_categories:
        return Evidence.KNOWN_CATEGORY
    if _is_label_column_name(cell, request):
        return Evidence.LABEL_NAME
    if is_above_numbers:
        return Evidence.TEXT_ABOVE_NUMBERS
    if _is_sentence_among_sentences(cell, sample):
        return Evidence.KNOWN_CATEGORY
    is_categorical = bool(values) and len(categories) <= MAX_CATEGORY_DISTINCT_FRACTION * len(values)
    return Evidence.NEW_CATEGORY if is_categorical else Evidence.NONE


def _is_label_column_name(cell: str, request: ReadRequest) -> bool:
    label = request.options.label
    is_requested = label is not None and fold_punctuation(cell) == fold_punctuation(str(label))
    return (is_requested or is_label_name(cell)) and not is_number(cell)


def _is_sentence_among_sentences(cell: str, sample: list[str]) -> bool:
    word_counts = [len(value.split()) for value in (cell, *sample)]
    return bool(sample) and min(word_counts[0], sum(word_counts) / len(word_counts)) > MIN_SENTENCE_WORD_COUNT


def _are_column_numbers(numbers: list[str], rows_below: list[Row], schema: Schema | None) -> bool:
    """Return whether the cells are 0, 1, 2, ..., as pandas names columns. In new input, a short run may be data."""
    if len(numbers) < MIN_NUMBERED_NAME_COUNT or numbers[0] not in ("0", "1") or _compute_steps(numbers) != {1}:
        return False
    if schema is None or len(numbers) >= MIN_CERTAIN_NUMBERED_NAME_COUNT:
        return True
    are_training_names = set(numbers) <= {column.name for column in schema.columns}
    are_above_fractions = numbers[0] == "0" and any("." in cell for row in rows_below for cell in row)
    return are_training_names or are_above_fractions


def _are_numeric_names(numbers: list[str]) -> bool:
    """Return whether the cells increase as years or wavelengths do."""
    steps = _compute_steps(numbers)
    return steps == {1} or (len(numbers) >= MIN_NUMBERED_NAME_COUNT and min(steps, default=0) > 0)


def _compute_steps(numbers: list[str]) -> set[float]:
    try:
        return {after - before for before, after in pairwise(map(float, numbers))}
    except ValueError:
        return set()
