"""Resumable HTTP downloads. urllib3 retries failed requests, and a range request resumes an interrupted body."""

import os
import socket
import ssl
from http import HTTPStatus
from typing import IO
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from nearkin.runtime.errors import InputError
from nearkin.runtime.progress import track_progress

MAX_DOWNLOAD_BYTES = 256 * 2**20
# Few connection retries, so that an offline user soon gets the message. `other=0` covers certificate errors.
RETRY_POLICY = Retry(
    total=5,
    connect=1,
    read=2,
    other=0,
    backoff_factor=0.5,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    retry_after_max=60,
    raise_on_status=False,
)

_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 30
_MAX_ATTEMPTS_WITHOUT_PROGRESS = 3
_CHUNK_BYTES = 2**16


class DownloadError(Exception):
    """A transfer failed. The message names the host and the cause, and the bytes received so far are valid."""


def download_file(url: str, file: IO[bytes]) -> None:
    """Write the content of `url` to `file`, resuming after the bytes that `file` already contains."""
    max_offset = file.seek(0, os.SEEK_END)
    remaining_attempts = _MAX_ATTEMPTS_WITHOUT_PROGRESS
    with requests.Session() as session:
        for prefix in ("http://", "https://"):
            session.mount(prefix, HTTPAdapter(max_retries=RETRY_POLICY))
        while remaining_attempts:
            try:
                if _receive_remainder(session, url, file):
                    return
            except requests.RequestException as error:
                raise DownloadError(_describe_failure(error, url)) from error
            remaining_attempts = _MAX_ATTEMPTS_WITHOUT_PROGRESS if file.tell() > max_offset else remaining_attempts - 1
            max_offset = max(max_offset, file.tell())
    raise DownloadError(f"the connection to {_get_host(url)} was repeatedly interrupted, after {file.tell():,} bytes")


def _receive_remainder(session: requests.Session, url: str, file: IO[bytes]) -> bool:
    """Request the bytes from the position of `file` on. Return False if the body was interrupted."""
    headers = {"Accept-Encoding": "identity"}  # byte ranges refer to the encoded content
    if file.tell():
        headers["Range"] = f"bytes={file.tell()}-"
    timeout = (_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)
    with session.get(url, headers=headers, stream=True, timeout=timeout) as response:
        if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE and file.tell():
            return True  # nothing remains, which the caller's checksum will confirm
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            file.seek(0)
        try:
            _write_body(response, file, label=url.rpartition("/")[2])
        except requests.RequestException:
            return False
    file.truncate()
    return True


def _write_body(response: requests.Response, file: IO[bytes], label: str) -> None:
    content_length = response.headers.get("Content-Length", "")
    total_bytes = file.tell() + int(content_length) if content_length.isdecimal() else None
    with track_progress(label, total_bytes) as progress:
        progress.advance(file.tell())
        for chunk in response.iter_content(_CHUNK_BYTES):
            progress.advance(file.write(chunk))
            file.flush()
            if file.tell() > MAX_DOWNLOAD_BYTES:
                raise InputError(f"{label} exceeds the download limit of {MAX_DOWNLOAD_BYTES >> 20} MiB")


def _get_host(url: str) -> str:
    return urlsplit(url).hostname or url


def _describe_failure(error: requests.RequestException, url: str) -> str:
    host = _get_host(url)
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"{host} returned HTTP {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.ProxyError):
        host = f"the proxy for {host}"
    root_cause: BaseException = error
    while underlying_error := root_cause.__cause__ or root_cause.__context__:
        root_cause = underlying_error
    match root_cause:
        case ssl.SSLCertVerificationError():
            return (
                f"the TLS certificate of {host} is not trusted ({root_cause.verify_message}); "
                "REQUESTS_CA_BUNDLE can name a file of trusted certificates"
            )
        case socket.gaierror():
            return f"the address of {host} could not be resolved, as happens offline"
        case TimeoutError():
            return f"the connection to {host} timed out"
    return f"the connection to {host} failed ({root_cause})"
