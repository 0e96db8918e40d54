"""A file that holds a table, which may be compressed or a member of a ZIP archive."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from nearkin.data.streams import ZIP_ERRORS, decompress_stream, translate_errors, validate_decompressed_size

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zip")
READ_BLOCK_BYTES = 2**24


@dataclass(frozen=True)
class TableFile:
    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"{self.path}/{self.member}"

    @property
    def name(self) -> PurePosixPath:
        """The file's name in lowercase, without a compression suffix."""
        name = PurePosixPath(PurePosixPath(self.member or self.path.name).name.lower())
        return name.with_suffix("") if name.suffix in COMPRESSION_SUFFIXES else name

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the decompressed content."""
        if self.member is None:
            with self.path.open("rb") as file, decompress_stream(file, self) as stream:
                yield stream
            return
        with translate_errors(ZIP_ERRORS, f"{self} is corrupt or encrypted"), zipfile.ZipFile(self.path) as archive:
            validate_decompressed_size(archive.getinfo(self.member).file_size, self)
            with archive.open(self.member) as member, decompress_stream(member, self) as stream:
                yield stream

    def read_prefix(self, byte_count: int) -> bytes:
        with self.open() as stream:
            return stream.read(byte_count)

    def read_bytes(self) -> bytes:
        content = bytearray()
        with self.open() as stream:
            while block := stream.read(READ_BLOCK_BYTES):
                content += block
                self.validate_size(len(content))
        return bytes(content)

    def validate_size(self, decompressed_byte_count: int) -> None:
        """Apply the limit on decompression. A file that is not compressed has no limit."""
        validate_decompressed_size(decompressed_byte_count - self.path.stat().st_size, self)
