"""Feeds corrupted files to the parsers under a memory cap, and prints the outcomes as JSON.

Usage: python -m support.fuzz DIRECTORY ROUND_COUNT [SEED], with tests/ on the path. Linux only.
"""

import gzip
import io
import json
import random
import resource
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support import sample_files
from support.sample_models import MODEL_FITTERS

import nearkin
from nearkin.data import Schema, read_batches

HEADROOM_BYTES = 512 * 2**20
EXTREME_BYTES = [b"\xff" * 4, b"\x7f\xff\xff\xff", b"\xff\xff\xff\x7f", b"\xff" * 8, bytes(4), b"9" * 12, b"-1"]
EXTREME_VALUES = [None, True, -1, 0, 1, 2**31, 10**30, 0.5, "", "x", [], [[]], [2**40], {}, {"array": 0}, {"array": 1}]


class FuzzTarget(NamedTuple):
    file_name: str
    valid_content: bytes
    corrupt_content: Callable
    read_file: Callable


def corrupt_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        # Headers and closing opcodes matter most, so offsets are biased toward both ends.
        offset = int(len(content) * rng.random() ** rng.choice([1, 4, 8]))
        if rng.random() < 0.2:
            offset = len(content) - offset
        replacement = rng.choice([rng.randbytes(1), rng.randbytes(1), rng.choice(EXTREME_BYTES)])
        replaced_length = rng.choice([len(replacement)] * 7 + [0, 9, len(content)])
        content[offset : offset + replaced_length] = replacement
    return bytes(content)


def corrupt_then_compress(content, rng):
    return gzip.compress(corrupt_bytes(content, rng))


def iterate_json_slots(value):
    """Yield (container, key) for every nested value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from iterate_json_slots(value[key])


def corrupt_document(content, rng):
    """Change or delete one value in a model file's JSON document, and update its checksum."""
    document, array_bytes = sample_files.decode_model_file(content)
    container, key = rng.choice(list(iterate_json_slots(document)))
    if rng.random() < 0.1:
        del container[key]
    else:
        container[key] = rng.choice(EXTREME_VALUES)
    return sample_files.encode_model_file(document, array_bytes)


def load_and_predict(path, X):
    model = nearkin.load(path)
    # A corrupt parameter may fail as the same value would in a constructor call.
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        model.predict(X)


def read_image_file(path):
    return list(read_batches(path, Schema("images", (8, 8))))


def iterate_data_targets(directory):
    images = sample_files.make_pixels(2, 32, 32, 3)
    labels = np.array([1, 2], np.uint8)
    sample_files.write_files(directory, {"y.npy": sample_files.encode_npy(labels)})
    idx = sample_files.encode_idx(images[:, :3, :3, 0])
    npy = sample_files.encode_npy(images[:, :3, :3])
    vectors = images[:, 0, :4, 0].astype(np.float32)
    cifar_batch = sample_files.encode_cifar_binary(images, labels)
    npz = io.BytesIO()
    np.savez_compressed(npz, X=images[:, :3, :3], y=labels)
    contents_by_name = {
        "x-ubyte": idx,
        "x-ubyte.gz": gzip.compress(idx, mtime=0),
        "x.npy": npy,
        "set.npz": npz.getvalue(),
        "data_batch_1.bin": cifar_batch,
        "data_batch_1": sample_files.encode_cifar_python2_pickle(images, labels),
        "data_batch_2": sample_files.encode_cifar_pickle(images, labels, 5),
        "set.tar": sample_files.encode_tar({"data_batch_1.bin": cifar_batch}, "w"),
        "set.tar.gz": sample_files.encode_tar({"data_batch_1.bin": cifar_batch}),
    }
    for name, content in contents_by_name.items():
        yield FuzzTarget(name, content, corrupt_bytes, nearkin.read)
    yield FuzzTarget("x-ubyte.gz", idx, corrupt_then_compress, nearkin.read)
    yield FuzzTarget("x.npy.gz", npy, corrupt_then_compress, nearkin.read)
    read_with_labels = partial(nearkin.read, label="y.npy")
    yield FuzzTarget("x.fvecs", sample_files.encode_vecs(vectors), corrupt_bytes, read_with_labels)
    yield FuzzTarget("x.fbin", sample_files.encode_bin(vectors), corrupt_bytes, read_with_labels)
    for image_format in ("PNG", "JPEG", "BMP"):
        content = sample_files.encode_image(images[0, :8, :8], image_format)
        yield FuzzTarget(f"image.{image_format}", content, corrupt_bytes, read_image_file)


def iterate_model_targets(directory):
    for name, fit_model in MODEL_FITTERS.items():
        model, X, schema = fit_model()
        nearkin.save(model, directory / name, schema=schema)
        content = (directory / name).read_bytes()
        for corrupt_content in (corrupt_bytes, corrupt_document):
            yield FuzzTarget(name, content, corrupt_content, partial(load_and_predict, X=X))


def limit_address_space():
    page_count = int(Path("/proc/self/statm").read_text().split()[0])
    limit = page_count * resource.getpagesize() + HEADROOM_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def main(directory, round_count, seed=0):
    warnings.simplefilter("ignore")
    directory = Path(directory)
    rng = random.Random(int(seed))
    targets = [*iterate_data_targets(directory), *iterate_model_targets(directory)]
    for target in targets:  # loads the libraries and kernels before the cap applies
        (directory / target.file_name).write_bytes(target.valid_content)
        target.read_file(directory / target.file_name)
    limit_address_space()
    outcome_counts = Counter()
    faults = {}
    max_seconds = 0.0
    for target in targets:
        path = directory / target.file_name
        for _ in range(int(round_count)):
            path.write_bytes(target.corrupt_content(target.valid_content, rng))
            start_time = time.process_time()
            try:
                target.read_file(path)
                outcome_counts["read"] += 1
            except nearkin.InputError as error:
                outcome_counts["rejected"] += 1
                if path.name not in str(error) or "\n" in str(error):
                    faults[f"{path.name}: unclear message"] = str(error)
            except Exception as error:
                faults[f"{path.name}: {type(error).__name__}"] = traceback.format_exc(-3)
            max_seconds = max(max_seconds, time.process_time() - start_time)
    print(json.dumps({**outcome_counts, "max_seconds": max_seconds, "faults": faults}, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
