import errno
import gzip
import hashlib
import os
import shutil
import socket
import ssl
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.limits import limit_file_size
from support.sample_files import encode_cifar_binary, encode_idx, encode_tar, make_pixels, write_files

from nearkin import InputError, read
from nearkin.data.datasets import REMOTE_DATASETS, download, is_cached

IMAGES = make_pixels(2000, 28, 28)
IMAGES[:, 7:] = 0
LABELS = (np.arange(2000) % 10).astype(np.uint8)
MNIST_FILES = {
    "train-images-idx3-ubyte": encode_idx(IMAGES),
    "train-labels-idx1-ubyte": encode_idx(LABELS),
    "t10k-images-idx3-ubyte": encode_idx(IMAGES[:5]),
    "t10k-labels-idx1-ubyte": encode_idx(LABELS[:5]),
}
MNIST_DOWNLOADS = {f"{name}.gz": gzip.compress(content) for name, content in MNIST_FILES.items()}
CIFAR_FILES = dict.fromkeys(
    REMOTE_DATASETS["cifar10"].checksums, encode_cifar_binary(make_pixels(2, 32, 32, 3), [1, 2])
)
CIFAR_ARCHIVE = encode_tar({f"batches/{name}": content for name, content in CIFAR_FILES.items()})
FIRST_PATH = "/mnist/train-images-idx3-ubyte.gz"
FIRST_CONTENT = MNIST_DOWNLOADS["train-images-idx3-ubyte.gz"]
CUTOFF = len(FIRST_CONTENT) * 9 // 10
EARLIER_FILES = {"train-labels-idx1-ubyte": MNIST_FILES["train-labels-idx1-ubyte"]}


@pytest.fixture
def server(mirror, tmp_path, monkeypatch):
    """A host of small substitutes for MNIST and CIFAR-10, with an empty cache in tmp_path."""
    mirror.files = {f"/mnist/{name}": content for name, content in MNIST_DOWNLOADS.items()}
    mirror.files["/cifar10/cifar-10-binary.tar.gz"] = CIFAR_ARCHIVE
    for name, files in (("mnist", MNIST_FILES), ("cifar10", CIFAR_FILES)):
        checksums = {file_name: hashlib.md5(content).hexdigest() for file_name, content in files.items()}
        base_urls = (f"{mirror.url}/missing", f"{mirror.url}/{name}")
        monkeypatch.setitem(
            REMOTE_DATASETS, name, replace(REMOTE_DATASETS[name], base_urls=base_urls, checksums=checksums)
        )
    monkeypatch.setattr(download, "RETRY_POLICY", download.RETRY_POLICY.new(backoff_factor=0))
    monkeypatch.setenv("NEARKIN_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return mirror


def read_cached_files(cache_directory):
    return {path.name: path.read_bytes() for path in cache_directory.glob("data/*/[!.]*")}


def list_partial_files(cache_directory):
    return list(cache_directory.glob("data/*/*.part"))


def get_requested_offset(request):
    return int(request[1].removeprefix("bytes=").removesuffix("-"))


def test_dataset_is_downloaded_once(server, tmp_path):
    assert not is_cached("mnist")
    for _ in range(2):
        assert_array_equal(read("mnist").X, IMAGES)
    assert is_cached("mnist")
    assert len(server.requests) == 4
    assert read_cached_files(tmp_path) == MNIST_FILES
    assert not list_partial_files(tmp_path)


def test_archive_is_downloaded_and_extracted(server, tmp_path):
    data = read("CIFAR-10")
    assert (len(data), len(data.test)) == (10, 2)
    assert read_cached_files(tmp_path) == CIFAR_FILES


def test_next_host_is_tried_after_a_404(server, monkeypatch):
    monkeypatch.delenv("NEARKIN_MIRROR")
    assert_array_equal(read("mnist").y, LABELS)
    assert server.requests[:2] == [("/missing/train-images-idx3-ubyte.gz", None), (FIRST_PATH, None)]


def test_503_is_retried_after_the_requested_delay(server, monkeypatch):
    delays = []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", delays.append)
    server.error_statuses = [503]
    server.retry_after = "7"
    assert_array_equal(read("mnist").X, IMAGES)
    assert delays == [7]


def test_persistent_server_error_is_reported_with_its_status(server):
    server.error_statuses = [503] * 20
    with pytest.raises(InputError, match="HTTP 503 Service Unavailable"):
        read("mnist")


@pytest.mark.parametrize("supports_ranges", [True, False])
def test_interrupted_body_is_resumed(server, supports_ranges):
    server.supports_ranges = supports_ranges
    server.cutoffs[FIRST_PATH] = [CUTOFF]
    assert_array_equal(read("mnist").X, IMAGES)
    assert len(server.requests) == 5
    assert 0.7 * len(FIRST_CONTENT) < get_requested_offset(server.requests[1]) <= CUTOFF


def test_resuming_continues_for_as_long_as_it_makes_progress(server):
    server.cutoffs[FIRST_PATH] = list(range(70_000, len(FIRST_CONTENT), 70_000))
    assert_array_equal(read("mnist").X, IMAGES)


def test_next_run_resumes_an_abandoned_download(server, tmp_path):
    server.cutoffs[FIRST_PATH] = [CUTOFF] * 20
    with pytest.raises(InputError, match="repeatedly interrupted"):
        read("mnist")
    server.cutoffs.clear()
    server.requests.clear()
    read("mnist")
    assert get_requested_offset(server.requests[0]) > 0.7 * len(FIRST_CONTENT)
    assert read_cached_files(tmp_path) == MNIST_FILES


@pytest.mark.parametrize(
    "partial_content", [FIRST_CONTENT, b"other bytes", bytes(10**6)], ids=["complete", "wrong", "too long"]
)
def test_any_partial_file_leads_to_the_expected_content(server, tmp_path, partial_content):
    write_files(tmp_path / "data/mnist", {".train-images-idx3-ubyte.gz.part": partial_content})
    assert_array_equal(read("mnist").X, IMAGES)
    assert not list_partial_files(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(encode_idx(IMAGES[::-1])), "does not match its published checksum"),
        (b"<html>Sign in to this network</html>", "does not match its published checksum"),
        (FIRST_CONTENT[:99], "corrupt or truncated"),
    ],
    ids=range(3),
)
def test_wrong_content_is_rejected_and_not_cached(server, tmp_path, content, cause):
    server.files[FIRST_PATH] = content
    with pytest.raises(InputError, match=cause):
        read("mnist")
    assert not list(tmp_path.glob("data/*/*"))


def test_download_over_the_size_limit_is_rejected(server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "MAX_DOWNLOAD_BYTES", 1000)
    with pytest.raises(InputError, match="exceeds the download limit"):
        read("mnist")
    assert not list(tmp_path.glob("data/*/*"))


def test_cached_file_with_a_flipped_bit_is_downloaded_again(server, tmp_path):
    read("mnist")
    path = tmp_path / "data/mnist/train-images-idx3-ubyte"
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes(content)
    assert_array_equal(read("mnist").X, IMAGES)
    assert server.requests[4:] == [(FIRST_PATH, None)]


def test_connection_failure_says_where_to_put_the_files(server, tmp_path, monkeypatch):
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        monkeypatch.setenv("NEARKIN_MIRROR", f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}")
        with pytest.raises(InputError, match=r"refused.*train-images-idx3-ubyte\.gz") as error_info:
            read("mnist")
        directory = tmp_path / "data/mnist"
        assert str(directory) in str(error_info.value)
        write_files(directory, MNIST_DOWNLOADS)
        assert_array_equal(read("mnist").X, IMAGES)


def test_name_resolution_failure_is_reported_as_offline(server, monkeypatch):
    def fail_resolution(*arguments):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "getaddrinfo", fail_resolution)
    with pytest.raises(InputError, match="could not be resolved, as happens offline"):
        read("mnist")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_untrusted_certificate_is_reported_as_such(server, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out certificate.pem"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    monkeypatch.setenv("NEARKIN_MIRROR", server.url.replace("http:", "https:"))
    with pytest.raises(InputError, match=r"certificate of 127\.0\.0\.1 is not trusted \(self.signed"):
        read("mnist")


@pytest.mark.parametrize(
    ("name", "subdirectory", "files"),
    [
        ("mnist", "mnist", MNIST_DOWNLOADS),
        ("mnist", "mnist/raw", MNIST_FILES | MNIST_DOWNLOADS),
        ("mnist", "MNIST/raw", MNIST_FILES),
        ("fashion-mnist", "FashionMNIST/raw", MNIST_FILES),
        ("cifar10", "cifar10", {"cifar-10-binary.tar.gz": CIFAR_ARCHIVE}),
        ("cifar10", "cifar-10-batches-py", CIFAR_FILES),
    ],
    ids=range(6),
)
def test_copy_in_nearkin_data_needs_no_download(server, tmp_path, monkeypatch, name, subdirectory, files):
    write_files(tmp_path / "own" / subdirectory, files)
    monkeypatch.setenv("NEARKIN_DATA", str(tmp_path / "own"))
    assert len(read(name)) == (10 if name == "cifar10" else len(IMAGES))
    assert not server.requests


@pytest.mark.parametrize("max_bytes", [1000, 10**6], ids=["while downloading", "while extracting"])
def test_full_disk_leaves_earlier_files_intact(server, tmp_path, max_bytes):
    write_files(tmp_path / "data/mnist", EARLIER_FILES)
    with pytest.raises(OSError, match=os.strerror(errno.EFBIG)), limit_file_size(max_bytes):
        read("mnist")
    assert read_cached_files(tmp_path) == EARLIER_FILES
    assert_array_equal(read("mnist").X, IMAGES)


def test_kill_during_a_download_leaves_earlier_files_intact(server, tmp_path):
    write_files(tmp_path / "data/mnist", EARLIER_FILES)
    server.cutoffs[FIRST_PATH] = [CUTOFF]
    server.after_response = lambda: (child.kill(), child.wait())
    child = subprocess.Popen([sys.executable, "-c", "import nearkin; nearkin.read('mnist')"])
    assert child.wait(60) != 0
    assert server.requests == [(FIRST_PATH, None)]
    assert read_cached_files(tmp_path) == EARLIER_FILES
    server.after_response = lambda: None
    assert_array_equal(read("mnist").X, IMAGES)
