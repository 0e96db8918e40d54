"""Finding a local copy of a named data set, and filling the cache if there is none.

A downloaded file enters the cache only if it has the published MD5. Its CRC-32, which is many times faster to
compute, is stored beside it and verified on each use.
"""

import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from isal.isal_zlib import crc32

from nearkin.data.arrays.cifar import find_cifar_files, is_batch_file, iterate_archive_files
from nearkin.data.datasets.catalog import REMOTE_DATASETS, RemoteDataset
from nearkin.data.streams import decompress_stream
from nearkin.runtime.errors import InputError
from nearkin.runtime.files import get_cache_directory, write_atomically
lazy from nearkin.data.datasets import download

_CHECKSUM_BLOCK_BYTES = 2**18
_logger = logging.getLogger("nearkin")


def is_cached(name: str) -> bool:
    """Return whether the data set `name` can be read without a download."""
    return name == "digits" or _find_local_copy(name) is not None


def fetch_dataset(name: str) -> Path:
    """Return the directory that contains the remote data set `name`, downloading missing or corrupt files."""
    dataset = REMOTE_DATASETS[name]
    cache_directory = _get_dataset_cache_directory(name)
    directory = _find_local_copy(name)
    if directory in (None, cache_directory):
        for file_name in dataset.checksums:
            _delete_if_corrupt(cache_directory / file_name)
        directory = _find_local_copy(name)
    if directory is not None:
        return directory
    cache_directory.mkdir(parents=True, exist_ok=True)
    for download_name, file_names in dataset.downloads.items():
        if not all((cache_directory / file_name).exists() for file_name in file_names):
            _download_from_any_host(name, download_name, cache_directory)
    return cache_directory


def _get_dataset_cache_directory(name: str) -> Path:
    return get_cache_directory("data") / name


def _list_search_directories(name: str) -> list[Path]:
    """Return the directories that may contain the set, in order. The first is the one to recommend to the user."""
    cache_directory = _get_dataset_cache_directory(name)
    if not (data_root := os.environ.get("NEARKIN_DATA")):
        return [cache_directory]
    root = Path(data_root).expanduser()
    torchvision_directory = REMOTE_DATASETS[name].torchvision_directory
    return [
        root / name,
        root / name / "raw",
        root / name / torchvision_directory,
        root / torchvision_directory,
        cache_directory,
    ]


def _find_local_copy(name: str) -> Path | None:
    expected_names = set(map(_normalize_file_name, REMOTE_DATASETS[name].checksums))
    for directory in _list_search_directories(name):
        paths = find_cifar_files(directory) if name == "cifar10" else list(directory.glob("*ubyte*"))
        is_cifar_archive = name == "cifar10" and paths and not any(map(is_batch_file, paths))
        if is_cifar_archive or {_normalize_file_name(path.name) for path in paths} >= expected_names:
            return directory
    return None


def _normalize_file_name(file_name: str) -> str:
    return file_name.removesuffix(".gz").removesuffix(".bin").replace(".idx", "-idx")


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.crc32")


def _format_checksum(checksum: int) -> bytes:
    return b"%08x" % checksum


def _delete_if_corrupt(path: Path) -> None:
    """Delete a downloaded file that fails its CRC-32. A file without one was supplied by the user, and is kept."""
    checksum_path = _get_checksum_path(path)
    if not (path.is_file() and checksum_path.is_file()):
        return
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(_CHECKSUM_BLOCK_BYTES):
            checksum = crc32(block, checksum)
    if _format_checksum(checksum) != checksum_path.read_bytes():
        _logger.info("%s fails its checksum, and will be downloaded again", path)
        path.unlink(missing_ok=True)


def _download_from_any_host(name: str, download_name: str, directory: Path) -> None:
    dataset = REMOTE_DATASETS[name]
    mirror = os.environ.get("NEARKIN_MIRROR")
    base_urls = (f"{mirror.rstrip('/')}/{name}",) if mirror else dataset.base_urls
    causes = []
    for base_url in base_urls:
        _logger.info("Downloading %s/%s", base_url, download_name)
        try:
            _download_and_extract(f"{base_url}/{download_name}", download_name, dataset, directory)
            return
        except (download.DownloadError, InputError) as error:
            causes.append(str(error).removesuffix(" Get a new copy.").rstrip("."))
    raise InputError(
        f"{name} could not be downloaded: {'; '.join(dict.fromkeys(causes))}. Try again, or get "
        f"{', '.join(dataset.downloads)} from {base_urls[0]}/ and put {'it' if dataset.archive_name else 'them'} in "
        f'{_list_search_directories(name)[0]}. The data set "digits" needs no download.'
    )


def _download_and_extract(url: str, download_name: str, dataset: RemoteDataset, directory: Path) -> None:
    """Download into a partial file, which an interruption leaves in place for the next run to resume."""
    partial_path = directory / f".{download_name}.part"
    is_resumed = partial_path.is_file() and partial_path.stat().st_size > 0
    partial_path.touch()
    try:
        # Not append mode: two processes that download at once must write the same bytes at the same offsets.
        with partial_path.open("r+b") as file:
            download.download_file(url, file)
            file.seek(0)
            _extract_files(file, download_name, dataset, directory)
    except InputError:
        partial_path.unlink(missing_ok=True)
        if not is_resumed:
            raise
        # The earlier bytes may have come from a host that compresses the file differently.
        _download_and_extract(url, download_name, dataset, directory)
    partial_path.unlink(missing_ok=True)


def _extract_files(file: IO[bytes], download_name: str, dataset: RemoteDataset, directory: Path) -> None:
    missing_names = set(dataset.downloads[download_name])
    for file_name, content in _iterate_downloaded_files(file, download_name, dataset):
        if file_name not in missing_names:
            continue
        if hashlib.md5(content, usedforsecurity=False).hexdigest() != dataset.checksums[file_name]:
            raise InputError(f"{file_name} does not match its published checksum")
        with write_atomically(_get_checksum_path(directory / file_name)) as output:
            output.write(_format_checksum(crc32(content)))
        with write_atomically(directory / file_name) as output:
            output.write(content)
        missing_names.remove(file_name)
    if missing_names:
        raise InputError(f"{download_name} does not contain {min(missing_names)}")


def _iterate_downloaded_files(
    file: IO[bytes], download_name: str, dataset: RemoteDataset
) -> Iterator[tuple[str, bytes]]:
    if dataset.archive_name:
        yield from iterate_archive_files(file, download_name)
        return
    with decompress_stream(file, download_name) as stream:
        content = stream.read(download.MAX_DOWNLOAD_BYTES)
    yield download_name.removesuffix(".gz"), content
