"""The separator and the quote character of delimited text, inferred from its first lines."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice

from nearkin.data.schema import Schema
from nearkin.data.spelling import fold_punctuation
from nearkin.data.tables.inference.layout import SAMPLE_ROW_COUNT
from nearkin.data.tables.inference.non_data_rows import Record
from nearkin.data.tables.parsing.numbers import find_decimal_separators, is_number
from nearkin.data.tables.raw_table import ReadRequest
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value

# In order of preference: a file with semicolons may have as many decimal commas in every row.
CANDIDATE_SEPARATORS = "\t;|,，"
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
WHITESPACE = " "  # as a separator, any run of spaces and tabs
UNIT_SEPARATOR = "\x1f"  # does not occur in text, so it separates nothing
MAX_SAMPLE_LENGTH = 2**17
MIN_SAMPLE_LINE_COUNT = 21

_SEPARATOR_OUTSIDE_PROSE = re.compile(r"\t|[,;|](?! )")
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)  # Excel's optional first line


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'

    @property
    def parser_separator(self) -> str:
        """The separator in the output of `normalize_text`."""
        return self.separator if self.separator.isascii() else UNIT_SEPARATOR

    @property
    def escape(self) -> str | None:
        return "\\" if self.quote == "'" else None  # as Weka writes

    def normalize_text(self, text: str) -> str:
        """Rewrite `text`, line for line, so that one ASCII character separates cells and a quote opens its cell."""
        if self.separator == WHITESPACE:
            return "\n".join(" ".join(line.split()) for line in text.split("\n"))
        separator = self.parser_separator
        if separator != self.separator:
            text = text.replace(self.separator, separator)
        if self.quote in text and f"{separator} " in text:
            # A doubled quote here is an escaped quote inside a cell, unless it is the whole cell.
            boundary = re.escape(separator)
            opening_quote = rf"{self.quote}(?!{self.quote})|{self.quote}{{2}}[{boundary}\n]"
            text = re.sub(rf"{boundary} +(?={opening_quote})", lambda _: separator, text)
        return text

    def split_records(self, text: str, first_line_number: int = 1) -> list[Record]:
        """Split a few lines of normalized `text` into rows that may be ragged, which Arrow's parser cannot return."""
        reader = csv.reader(
            io.StringIO(text), delimiter=self.parser_separator, quotechar=self.quote, escapechar=self.escape
        )
        records = []
        line_number = first_line_number
        try:
            for cells in reader:
                records.append(Record(line_number, cells))
                line_number = first_line_number + reader.line_num
        except csv.Error:  # a cell over the csv module's size limit; the rows above it are a sufficient sample
            pass
        return records


def get_sample_text(text: str) -> str:
    """Return the first lines of `text`, fewer if they are long."""
    end = 0
    for count, line in enumerate(islice(re.finditer(".*\n", text), SAMPLE_ROW_COUNT), 1):
        end = line.end()
        if count >= MIN_SAMPLE_LINE_COUNT and end > MAX_SAMPLE_LENGTH:
            break
    return text[:end]


def find_declared_separator(first_line: str) -> str | None:
    declaration = _DECLARED_SEPARATOR.fullmatch(first_line)
    return declaration[1] if declaration else None


def infer_dialect(sample: str, request: ReadRequest, declared_separator: str | None = None) -> Dialect:
    option = request.options.separator
    separator = SEPARATOR_NAMES.get(option or "", option) or declared_separator
    if separator is None:
        lines = [line.strip() for line in sample.split("\n") if line.strip()]
        separator = UNIT_SEPARATOR if _is_one_column(lines, request) else _infer_separator(sample)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise InputError(
            f'{format_parameter("separator")} must be one character, "tab" or "space", got {format_value(separator)}.'
        )
    return Dialect(separator, _infer_quote(sample, separator))


def are_single_numbers(lines: list[str], schema: Schema | None) -> bool:
    """Return whether the model has one numeric feature, and each line is one number under a decimal comma."""
    has_one_number = schema is not None and [column.role for column in schema.features] == ["number"]
    return has_one_number and all("," in find_decimal_separators(line) for line in lines)


def _is_one_column(lines: list[str], request: ReadRequest) -> bool:
    """Return whether the lines can only be the model's one feature, so that commas and spaces separate nothing."""
    schema = request.schema
    if schema is None or not lines or len(schema.features) != 1:
        return False
    if fold_punctuation(schema.features[0].name) == fold_punctuation(lines[0]):
        return True
    if schema.kind == "text":
        return not _has_text_and_other_columns(lines, schema.features[0].name)
    if not are_single_numbers(lines, schema) or any(" " in line for line in lines):
        return False
    if (request.options.decimal or request.training_decimal_separator) == ",":
        return True
    return not (request.options.decimal or _may_be_number_pairs(lines, schema))


def _may_be_number_pairs(lines: list[str], schema: Schema) -> bool:
    """Return whether each line, such as 1,5, could be the one feature beside a numeric label or an identifier."""
    has_named_classes = bool(schema.label_spellings) and not any(map(is_number, schema.label_spellings))
    has_other_numeric_column = len(schema.columns) > (2 if has_named_classes else 1)
    return has_other_numeric_column and all("," in line for line in lines)


def _has_text_and_other_columns(lines: list[str], text_name: str) -> bool:
    """Return whether there is a header with `text_name`, or most lines have a separator that no space follows."""
    if fold_punctuation(text_name) in map(fold_punctuation, re.split(f"[{CANDIDATE_SEPARATORS}]", lines[0])):
        return True
    return 2 * sum(_SEPARATOR_OUTSIDE_PROSE.search(line) is not None for line in lines) > len(lines)


def _infer_separator(sample: str) -> str:
    """Return the separator that splits the most lines into the same number of cells."""
    scores = {
        separator: _count_agreeing_rows(sample, separator) for separator in CANDIDATE_SEPARATORS if separator in sample
    }
    best = max(scores, key=scores.__getitem__, default=",")
    score = scores.get(best, 0)
    line_count = len(sample.split("\n")) - sample.count("\n\n") - 1
    if best == "\t" and _has_spaced_numbers(sample):
        return WHITESPACE
    if 2 * score >= line_count:
        return best
    whitespace_score = _count_agreeing_rows(sample, WHITESPACE)
    if whitespace_score > max(2 * score, line_count // 3) and not _is_prose(sample):
        return WHITESPACE
    return UNIT_SEPARATOR if _is_prose(sample) else best


def _count_agreeing_rows(sample: str, separator: str) -> int:
    dialect = Dialect(separator, _infer_quote(sample, separator))
    records = dialect.split_records(dialect.normalize_text(sample))
    row_lengths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    return max(row_lengths.values(), default=0)


def _has_spaced_numbers(sample: str) -> bool:
    """Return whether each line starts with several space-separated numbers, before a tab. Some UCI files do."""
    first_cells = [line.partition("\t")[0] for line in sample.split("\n") if line.strip()]
    return all(
        len(cell.split()) > 1 and not is_number(cell) and all(is_number(part) or part == "?" for part in cell.split())
        for cell in first_cells
    )


def _is_prose(sample: str) -> bool:
    """Return whether the lines are sentences: words without numbers, in varying amounts."""
    lines = [line.split() for line in sample.split("\n") if line.strip()]
    word_counts = Counter(map(len, lines))
    number_count = sum(any(map(is_number, words)) for words in lines)
    return len(word_counts) > 2 and 2 * max(word_counts.values()) <= len(lines) and 2 * number_count < len(lines)


def _infer_quote(sample: str, separator: str) -> str:
    """Return "'" if every cell that starts with one also ends with one, and no cell starts with a double quote."""
    if "'" not in sample or separator in "'\\":
        return '"'
    boundary = r" \t" if separator == WHITESPACE else re.escape(separator)
    start = rf"(?<![^{boundary}\n]) *+"
    if re.search(f'{start}"', sample):
        return '"'
    quoted_cell = rf"{start}'(?:[^'\\\n]|\\.|'')*+' *(?![^{boundary}\n])"
    remainder, quoted_count = re.subn(quoted_cell, "", sample)
    return "'" if quoted_count and not re.search(f"{start}'", remainder) else '"'
