"""The table of readers. A new format is one function and one entry in `TABLE_FORMATS`."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from nearkin.data.tables.formats.arff import is_arff, read_arff
from nearkin.data.tables.formats.arrow import read_feather, read_parquet
from nearkin.data.tables.formats.delimited import read_delimited
from nearkin.data.tables.formats.json_lines import read_json_lines
from nearkin.data.tables.formats.libsvm import is_libsvm, read_libsvm
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.data.tables.formats.workbook import read_workbook
from nearkin.data.tables.raw_table import RawTable, ReadRequest
from nearkin.runtime.errors import InputError

type Detector = Callable[[TableFile, bytes], bool]  # takes the file and its first `PREFIX_BYTES`

PREFIX_BYTES = 2**16
_TEXT_START = rb"(\xef\xbb\xbf)?\s*"


class TableFormat(NamedTuple):
    matches_file: Detector
    read: Callable[[TableFile, ReadRequest], Iterator[RawTable]]
    suffixes: tuple[str, ...]  # for finding tables in a directory or an archive


def _make_detector(signature: bytes | None, *suffixes: str) -> Detector:
    """Return a detector of files that start with the regular expression `signature` or have one of `suffixes`."""

    def matches_file(file: TableFile, prefix: bytes) -> bool:
        return file.name.suffix in suffixes or bool(signature and re.match(signature, prefix, re.DOTALL))

    return matches_file


_JSON_OBJECT_PER_LINE = _TEXT_START + rb'\{[ \t]*"[^\r\n]*\}[ \t]*[\r\n]\s*\{'

TABLE_FORMATS = (
    TableFormat(_make_detector(rb"PAR1\x15", ".parquet"), read_parquet, (".parquet", ".pq")),
    TableFormat(_make_detector(rb"ARROW1\0|\xff{4}", ".feather"), read_feather, (".feather", ".arrow")),
    TableFormat(
        _make_detector(rb"PK\x03\x04|\xd0\xcf\x11\xe0"), read_workbook, (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
    ),
    TableFormat(_make_detector(_JSON_OBJECT_PER_LINE, ".jsonl", ".ndjson"), read_json_lines, (".jsonl", ".ndjson")),
    TableFormat(is_arff, read_arff, (".arff",)),
    TableFormat(is_libsvm, read_libsvm, (".libsvm", ".svm", ".svmlight")),
)
DEFAULT_FORMAT = TableFormat(lambda file, prefix: True, read_delimited, (".csv", ".tsv", ".tab", ".data"))
TABLE_SUFFIXES = frozenset(
    suffix for table_format in (*TABLE_FORMATS, DEFAULT_FORMAT) for suffix in table_format.suffixes
)

# Formats that would otherwise be parsed as delimited text.
UNSUPPORTED_FORMATS = {
    "JSON with other than one object per line": _make_detector(_TEXT_START + rb'(\[\s*[{\[]|\{\s*")', ".json"),
    "HTML": _make_detector(_TEXT_START + rb"(?i:<(!doctype html|html|table)\b)", ".html", ".htm"),
    "XML": _make_detector(_TEXT_START + rb"<\?xml", ".xml"),
    "YAML": _make_detector(None, ".yaml", ".yml"),
    "PDF": _make_detector(rb"%PDF-", ".pdf"),
    "RTF": _make_detector(rb"\{\\rtf"),
    "MATLAB": _make_detector(rb"MATLAB \d", ".mat"),
    "HDF5": _make_detector(rb"\x89HDF", ".h5", ".hdf5"),
    "NetCDF": _make_detector(rb"CDF[\x01\x02\x05]", ".nc"),
    "SQLite": _make_detector(rb"SQLite format 3"),
    "SQL": _make_detector(None, ".sql"),
    "Python pickle": _make_detector(rb"\x80[\x02-\x05]", ".pkl", ".pickle", ".joblib"),
    "PyTorch": _make_detector(None, ".pt", ".pth", ".safetensors"),
    "R data": _make_detector(rb"RD[AX]\d\n|X\n\0\0\0", ".rds", ".rda", ".rdata"),
    "SPSS": _make_detector(rb"\$FL[23]", ".sav"),
    "Stata": _make_detector(rb"<stata_dta>", ".dta"),
    "SAS": _make_detector(None, ".sas7bdat", ".xpt"),
    "Avro": _make_detector(rb"Obj\x01"),
    "ORC": _make_detector(None, ".orc"),
    "Matrix Market": _make_detector(rb"%%MatrixMarket"),
    "Feather version 1": _make_detector(rb"FEA1"),
    "Word": _make_detector(None, ".doc", ".docx", ".odt"),
    "Apple Numbers": _make_detector(None, ".numbers"),
}
UNSUPPORTED_ARCHIVES = {
    "tar": _make_detector(rb".{257}ustar"),
    "7z": _make_detector(rb"7z\xbc\xaf"),
    "RAR": _make_detector(rb"Rar!\x1a"),
    "Zstandard": _make_detector(rb"\x28\xb5\x2f\xfd"),
    "Unix compress": _make_detector(rb"\x1f\x9d"),
}
_GIT_LFS_POINTER = b"version https://git-lfs"


def detect_format(file: TableFile) -> TableFormat:
    """Return the format of `file`, or raise `InputError` with the name of a format that nearkin does not read."""
    prefix = file.read_prefix(PREFIX_BYTES)
    if prefix.startswith(_GIT_LFS_POINTER):
        raise InputError(f"{file} is a Git LFS pointer, not the data. Fetch it with git lfs pull.")
    for name, matches_file in UNSUPPORTED_ARCHIVES.items():
        if matches_file(file, prefix):
            raise InputError(f"{file} is a {name} archive. Extract it first.")
    table_format = next((entry for entry in TABLE_FORMATS if entry.matches_file(file, prefix)), DEFAULT_FORMAT)
    if table_format.read is not read_json_lines:  # which is JSON too, and may be named .json
        for name, matches_file in UNSUPPORTED_FORMATS.items():
            if matches_file(file, prefix):
                raise InputError(
                    f"{file} is in a format that nearkin does not read: {name}. Save it as CSV, Parquet or NPZ."
                )
    return table_format
