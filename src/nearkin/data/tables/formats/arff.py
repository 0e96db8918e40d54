"""Weka's ARFF: attribute declarations, followed by comma-separated rows.

The rows go to the CSV parser. `scipy.io.arff` supports neither string attributes nor text outside ASCII.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from nearkin.data.spelling import normalize_whitespace
from nearkin.data.tables.formats.csv_parser import CsvParser, merge_ragged_records
from nearkin.data.tables.formats.dialect import get_sample_text, infer_dialect
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.formats.text import iterate_chunks, resolve_encoding
from nearkin.data.tables.inference.names import is_label_name
from nearkin.data.tables.parsing.numbers import DecimalHints
from nearkin.data.tables.raw_table import ColumnMetadata, RawTable, ReadRequest
from nearkin.runtime.errors import InputError

_FLAGS = re.IGNORECASE | re.MULTILINE
_RELATION = re.compile(rb"^(\xef\xbb\xbf)?[ \t]*@relation\s", _FLAGS)
_DATA = re.compile(r"^[ \t]*@data[ \t]*(%.*)?$", _FLAGS)
_ATTRIBUTE = re.compile(
    r"""^[ \t]*@attribute\s+(?P<name>'(?:[^'\\]|\\.)*'|"[^"]*"|[^\s{]+)\s*(?P<type>\{|\w*)""", _FLAGS
)
_COMMENT = re.compile(r"^[ \t]*%.*", _FLAGS)


def is_arff(file: TableFile, prefix: bytes) -> bool:
    return file.name.suffix == ".arff" or _RELATION.search(prefix) is not None


def read_arff(file: TableFile, request: ReadRequest) -> Iterator[RawTable]:
    encoding, notes = resolve_encoding(file, request.options)
    chunks = ((_COMMENT.sub("", text), is_last) for text, is_last in iterate_chunks(file, encoding))
    text, is_last = next(chunks)
    data_marker = _DATA.search(text)
    attributes = list(_ATTRIBUTE.finditer(text, 0, data_marker.start())) if data_marker else []
    if data_marker is None or not attributes:
        raise InputError(f"{file} is not valid ARFF: it needs @attribute lines and then a @data line.")
    body = text[data_marker.end() :]
    if body.lstrip().startswith("{") or any(attribute["type"].lower() == "relational" for attribute in attributes):
        raise InputError(f"{file} is sparse or relational ARFF, which nearkin does not read. Save it as CSV or LIBSVM.")
    names = [normalize_whitespace(attribute["name"].strip("'\"").replace("\\", "")) for attribute in attributes]
    # By Weka's convention the label is the last attribute.
    label_index = next((index for index, name in enumerate(names) if is_label_name(name)), len(names) - 1)
    template = RawTable(
        source=str(file),
        header=names,
        columns=[],
        line_numbers=np.empty(0, np.int64),
        line_noun="line",
        decimal_hints=DecimalHints(of_file="."),
        metadata={
            index: ColumnMetadata(is_label=index == label_index, is_categorical=attribute["type"] == "{")
            for index, attribute in enumerate(attributes)
        },
    )
    sample = get_sample_text(body)
    dialect = infer_dialect(sample, ReadRequest(request.options), "," if "," in sample else None)
    if dialect.quote not in sample:
        dialect = replace(dialect, quote="'")
    parser = CsvParser(template, dialect, len(names), text.count("\n", 0, data_marker.end()) + 1)
    for chunk in parser.parse_chunks(chain([(body, is_last)], chunks)):
        yield merge_ragged_records(chunk.table, chunk.ragged_records).add_notes(*notes)
        notes = ()
