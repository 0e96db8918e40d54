"""Decoding a text file into chunks of complete lines."""

import codecs
import io
from collections.abc import Iterator

lazy import chardet

from nearkin.data.options import Options
from nearkin.data.tables.formats.table_file import TableFile
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.runtime.formatting import format_value

CHUNK_LENGTH = 2**23
MAX_LINE_LENGTH = 2**23
DETECTION_BYTES = 2**22
# The encodings that spreadsheets write. Rarer ones would be mistaken for these more often than they occur.
DETECTED_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le"),
    *("cp1252", "cp1250", "cp1251", "gb18030", "big5", "cp932", "cp949"),
)


def resolve_encoding(file: TableFile, options: Options) -> tuple[str, tuple[str, ...]]:
    """Return the encoding to read `file` with, and a note if it is a detected legacy encoding."""
    if options.encoding:
        try:
            return codecs.lookup(options.encoding).name, ()
        except LookupError as error:
            raise InputError(
                f"{format_parameter('encoding')} must be a name such as utf-8, cp1252 or gbk, "
                f"got {format_value(options.encoding)}."
            ) from error
    prefix = file.read_prefix(DETECTION_BYTES)
    encoding = chardet.detect(prefix, max_bytes=DETECTION_BYTES, include_encodings=DETECTED_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"{file} is not text. Save it as CSV in UTF-8, or pass {format_parameter('encoding')}.")
    if encoding == "ascii" or encoding.lower().startswith("utf"):
        return encoding.replace("ascii", "utf-8"), ()
    return encoding, (f"Read {file} as {encoding} text. {format_parameter('encoding')} overrides that.",)


def iterate_chunks(file: TableFile, encoding: str) -> Iterator[tuple[str, bool]]:
    """Yield the text in chunks that end in "\\n", each with whether it is the last. Line ends become "\\n".

    The last chunk is never much shorter than the others, so that a footer is in one chunk with the rows above it.
    """
    chunks = _read_chunks(file, encoding)
    pending = next(chunks, "").removeprefix("\ufeff")
    for chunk in chunks:
        if len(chunk) < CHUNK_LENGTH:  # only the last chunk is short
            pending += chunk
        else:
            yield pending, False
            pending = chunk
    yield pending.rstrip("\x1a\n") + "\n", True  # \x1a is the end-of-file mark of DOS


def _read_chunks(file: TableFile, encoding: str) -> Iterator[str]:
    length = 0
    with file.open() as stream:
        try:
            text = io.TextIOWrapper(stream, encoding)
            while chunk := text.read(CHUNK_LENGTH):
                line_end = text.readline(MAX_LINE_LENGTH)
                if len(line_end) == MAX_LINE_LENGTH:
                    raise InputError(f"{file} has a line of over {MAX_LINE_LENGTH:,} characters. Is it a table?")
                length += len(chunk) + len(line_end)
                file.validate_size(length)
                yield chunk + line_end
        except (UnicodeError, LookupError) as error:  # LookupError: a codec that is not for text, such as hex
            raise InputError(
                f"{file} is not all {encoding} text. Save it as CSV in UTF-8, or pass {format_parameter('encoding')}."
            ) from error
