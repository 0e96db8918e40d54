import bz2
import gzip
import lzma
import os
import struct
import tracemalloc
from compression import zstd

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.sample_files import (
    IDX_TYPE_CODES,
    encode_bin,
    encode_idx,
    encode_npy,
    encode_vecs,
    encode_zip,
    make_pixels,
    write_files,
)

from nearkin import InputError, read
from nearkin.data import Schema, read_batches

IMAGES = make_pixels(12, 5, 7)
LABELS = np.arange(12, dtype=np.uint8) % 3
VECTORS = np.random.default_rng(0).standard_normal((12, 6)).astype(np.float32)
SMALL_BUDGET = 2**21
ENCODERS = {"X.npy": encode_npy, "X.idx": encode_idx, "X.fvecs": encode_vecs, "X.fbin": encode_bin}


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_directory_of_idx_files_gives_training_and_test_images(tmp_path, suffix):
    arrays = {
        "train-images-idx3-ubyte": IMAGES,
        "train-labels-idx1-ubyte": LABELS,
        "t10k-images.idx3-ubyte": IMAGES[:4],
        "t10k-labels.idx1-ubyte": LABELS[:4],
    }
    compress = gzip.compress if suffix else bytes
    data = read(write_files(tmp_path, {name + suffix: compress(encode_idx(array)) for name, array in arrays.items()}))
    assert (data.kind, data.X.dtype, data.y.dtype) == ("images", np.uint8, np.int64)
    assert_array_equal(data.X, IMAGES)
    assert_array_equal(data.test.X, IMAGES[:4])
    assert_array_equal(data.test.y, LABELS[:4])
    assert_array_equal(read(tmp_path / f"train-images-idx3-ubyte{suffix}").y, LABELS)


@pytest.mark.parametrize("dtype", IDX_TYPE_CODES)
def test_every_idx_dtype_keeps_its_values(tmp_path, dtype):
    X = (np.abs(VECTORS) * 40).astype(dtype)
    data = read(write_files(tmp_path, {"x.idx": encode_idx(X), "y.idx": encode_idx(LABELS)}))
    assert_array_equal(data.X, X, strict=True)


@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd], ids=lambda module: module.__name__)
def test_compressed_npy_is_recognized_by_its_signature(tmp_path, module):
    content = module.compress(encode_npy(VECTORS))
    write_files(tmp_path, {"X.npy.z": content, "cut.npy.z": content[:-9]})
    assert_array_equal(read(tmp_path / "X.npy.z", requires_labels=False).X, VECTORS)
    with pytest.raises(InputError, match=r"cut\.npy\.z is corrupt or truncated"):
        read(tmp_path / "cut.npy.z", requires_labels=False)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("images-ubyte", b"", "is empty"),
        ("images-ubyte", encode_idx(IMAGES)[:-1], "truncated"),
        ("images-ubyte", encode_idx(IMAGES)[:9], "truncated"),
        ("images-ubyte", encode_idx(IMAGES) + b"\0", "more than the 420 bytes"),
        ("images-ubyte", gzip.compress(encode_idx(IMAGES))[:-20], "corrupt or truncated"),
        ("images-ubyte", struct.pack(">4I", 0x803, *[2**32 - 1] * 3), "truncated"),
        ("images-ubyte", gzip.compress(struct.pack(">4I", 0x803, *[2**32 - 1] * 3)), "limit of 2 GiB"),
        ("images-ubyte", b"<html>Not found</html>", "does not start with an IDX header"),
        ("images-ubyte", encode_idx(IMAGES[:5]), "5 rows, but 12 labels"),
        ("X.npy", encode_npy(VECTORS)[:-1], "truncated"),
        ("X.npy", encode_npy(VECTORS) * 2, "one array per file"),
        ("X.npy", encode_npy(VECTORS.astype(complex)), "complex128"),
        ("X.npz", encode_zip({"X.npy": encode_npy(VECTORS)[:-1]}), "truncated"),
        ("X.fvecs", encode_vecs(VECTORS)[:-1], "truncated or not in .fvecs format"),
        ("X.fvecs", encode_vecs([VECTORS[0], VECTORS[1, :2], VECTORS[2, :3]]), "row 1 .*dimension differs"),
        ("X.fvecs.gz", gzip.compress(encode_vecs(VECTORS)), "Decompress it"),
        ("X.fbin", encode_bin(VECTORS)[:-4], "truncated"),
    ],
    ids=range(17),
)
def test_invalid_file_is_rejected_with_its_name_and_the_cause(tmp_path, name, content, cause):
    write_files(tmp_path, {name: content, "labels-ubyte": encode_idx(LABELS)})
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    {
        "fvecs": "f4",
        "ivecs": "i4",
        "bvecs": "u1",
        "fbin": "f4",
        "f16bin": "f2",
        "ibin": "i4",
        "u8bin": "u1",
        "i8bin": "i1",
    }.items(),
)
def test_benchmark_formats_are_read_as_vectors_even_with_784_columns(tmp_path, suffix, dtype):
    X = make_pixels(12, 784).astype(dtype)
    encode = encode_vecs if suffix.endswith("vecs") else encode_bin
    write_files(tmp_path, {f"base.{suffix}": encode(X), "classes.npy": encode_npy(LABELS)})
    data = read(tmp_path / f"base.{suffix}", label="classes.npy")
    assert_array_equal(data.X, X, strict=True)
    assert_array_equal(data.y, LABELS)


@pytest.mark.parametrize("keys", ["X y", "features labels", "embeddings target", "arr_0 arr_1", "anything labels"])
def test_npz_keys_are_paired_by_name(tmp_path, keys):
    np.savez_compressed(tmp_path / "set.npz", **dict(zip(keys.split(), (VECTORS, LABELS), strict=True)))
    data = read(tmp_path / "set.npz")
    assert data.kind == "vectors"
    assert_array_equal(data.X, VECTORS, strict=True)
    assert_array_equal(data.y, LABELS)


def test_keras_layout_includes_its_test_set(tmp_path):
    one_hot_labels = np.eye(3)[LABELS]
    np.savez(tmp_path / "set.npz", x_test=IMAGES[:3], y_test=LABELS[:3, None], x_train=IMAGES, y_train=one_hot_labels)
    data = read(tmp_path / "set.npz")
    assert_array_equal(data.y, LABELS)
    assert_array_equal(data.test.y, LABELS[:3])


def test_labels_come_from_a_named_file_or_a_column(tmp_path):
    class_names = np.array(["cat", "dog", "eel"])[LABELS]
    arrays = {"a.npy": VECTORS, "b.npy": class_names, "c.npy": np.column_stack([VECTORS, LABELS])}
    write_files(tmp_path, {name: encode_npy(array) for name, array in arrays.items()})
    assert_array_equal(read(tmp_path / "a.npy", "b.npy").y, class_names)
    data = read(tmp_path / "c.npy", -1)
    assert_array_equal(data.X, VECTORS)
    assert_array_equal(data.y, LABELS)
    for name in ("a.npy", "c.npy"):
        assert_array_equal(next(read_batches(tmp_path / name, data.schema)).X, VECTORS)


def test_labels_are_required_by_default(tmp_path):
    np.save(tmp_path / "a.npy", VECTORS)
    with pytest.raises(InputError, match=r"has no labels\. Set `label`"):
        read(tmp_path / "a.npy")
    data = read(tmp_path / "a.npy", requires_labels=False)
    assert_array_equal(data.X, VECTORS)
    assert data.y is None


def test_object_array_is_rejected_without_unpickling(tmp_path):
    write_files(tmp_path, {"X.npy": encode_npy(VECTORS), "y.npy": encode_npy(LABELS.astype(object))})
    with pytest.raises(InputError, match=r"y\.npy contains Python objects"):
        read(tmp_path)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_value_is_reported_with_its_file_and_row(tmp_path, value):
    X = np.zeros((300_000, 2), np.float32)  # more than one batch
    X[290_005, 1] = value
    write_files(tmp_path, {"X.npy": encode_npy(X), "y.npy": encode_npy(np.zeros(len(X), np.uint8))})
    message = rf"X\.npy, row 290005, column 1 .*{value}"
    with pytest.raises(InputError, match=message):
        read(tmp_path / "X.npy")
    with pytest.raises(InputError, match=message):
        list(read_batches(tmp_path / "X.npy", Schema("vectors", (2,))))


def test_nan_is_a_missing_value_if_the_array_is_read_as_a_table(tmp_path):
    X = VECTORS.copy()
    X[5, 2] = np.nan
    write_files(tmp_path, {"X.npy": encode_npy(X), "y.npy": encode_npy(LABELS)})
    assert_array_equal(read(tmp_path / "X.npy", kind="table").X.to_numpy(np.float32), X)


def test_npy_over_the_budget_is_mapped_read_only_and_streams_in_batches(tmp_path):
    row_count = 400_000
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (row_count, 64))
    X[-1] = 7
    np.save(tmp_path / "y.npy", np.zeros(row_count, np.uint8))
    tracemalloc.start()
    data = read(tmp_path / "X.npy", memory=SMALL_BUDGET)
    batches = read_batches(tmp_path / "X.npy", data.schema, memory=SMALL_BUDGET)
    summaries = [(len(batch), batch.rows[-1], batch.X[-1, 0]) for batch in batches]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(data.X, np.memmap)
    assert not data.X.flags.writeable
    assert peak_bytes < X.nbytes / 5
    assert len(summaries) > 2
    assert sum(summary[0] for summary in summaries) == row_count
    assert summaries[-1][1:] == (row_count - 1, 7)


@pytest.mark.parametrize("name", ENCODERS)
def test_overwriting_a_file_within_the_budget_does_not_change_its_rows(tmp_path, name):
    X = np.ones((40_000, 8), np.float32)
    path = write_files(tmp_path, {name: ENCODERS[name](X)}) / name
    data = read(path, requires_labels=False)
    path.write_bytes(b"")
    assert_array_equal(data.X, X)


@pytest.mark.parametrize("name", ENCODERS)
def test_overwriting_a_mapped_file_between_batches_is_detected(tmp_path, name):
    X = np.arange(600_000, dtype=np.float32).reshape(-1, 2)
    path = write_files(tmp_path, {name: ENCODERS[name](X)}) / name
    os.utime(path, (0, 0))
    batches = read_batches(path, Schema("vectors", (2,)), memory=SMALL_BUDGET)
    first_batch = next(batches)
    assert_array_equal(first_batch.X, X[: len(first_batch)])
    with path.open("r+b") as file:
        file.write(b"x")
    with pytest.raises(InputError, match=f"{name} was modified"):
        next(batches)


def test_input_may_be_a_single_row_but_not_of_another_width(tmp_path):
    write_files(tmp_path, {"one.npy": encode_npy(VECTORS[0]), "narrow.npy": encode_npy(VECTORS[:, :5])})
    schema = Schema("vectors", (6,))
    assert_array_equal(next(read_batches(tmp_path / "one.npy", schema)).X, VECTORS[:1])
    with pytest.raises(InputError, match=r"narrow\.npy has 5 values per row, but the training data has 6"):
        list(read_batches(tmp_path / "narrow.npy", schema))


def test_array_matches_a_training_table_whose_label_is_first(tmp_path):
    table = b"label,a,b\n0,1.5,20\n1,2.5,30\n"
    write_files(tmp_path, {"table.csv": table, "X.npy": encode_npy(VECTORS[:, :2]), "y.npy": encode_npy(LABELS)})
    data = read(tmp_path / "table.csv", test=tmp_path / "X.npy")
    assert_array_equal(data.test.X, VECTORS[:, :2])
    assert_array_equal(data.test.y, LABELS)
    assert_array_equal(next(read_batches(tmp_path / "X.npy", data.schema)).X, VECTORS[:, :2])


def test_selected_rows_keep_their_source_indices(tmp_path):
    data = read(write_files(tmp_path, {"X.npy": encode_npy(VECTORS), "y.npy": encode_npy(LABELS)}))
    subset = data.take(slice(2, 9)).take(np.array([3, 0]))
    assert_array_equal(subset.rows, [5, 2])
    assert_array_equal(subset.X, VECTORS[[5, 2]])
