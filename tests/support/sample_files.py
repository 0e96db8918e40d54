"""Encoders for small files in each format, written from the formats' specifications and without nearkin's code."""

import io
import json
import pickle
import struct
import tarfile
import zipfile
import zlib

import numpy as np
from PIL import Image

IDX_TYPE_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
MODEL_HEADER = struct.Struct("<8sIIQ")
MODEL_ARRAY_ALIGNMENT = 64


def make_pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def encode_idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, IDX_TYPE_CODES[array.dtype.str[1:]], array.ndim, *array.shape)
    return header + array.astype(array.dtype.newbyteorder(">")).tobytes()


def encode_npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def encode_vecs(vectors):
    return b"".join(struct.pack("<i", len(vector)) + vector.tobytes() for vector in vectors)


def encode_bin(vectors):
    return struct.pack("<II", *vectors.shape) + vectors.tobytes()


def encode_image(image, image_format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, image_format, **options)
    return file.getvalue()


def flatten_planar(images):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)).reshape(len(images), -1)


def encode_cifar_binary(images, labels):
    return b"".join(bytes([label]) + row.tobytes() for label, row in zip(labels, flatten_planar(images), strict=True))


def encode_cifar_pickle(images, labels, protocol=4):
    batch = {b"batch_label": b"a batch", b"labels": list(labels), b"data": flatten_planar(images)}
    return pickle.dumps(batch, protocol)


def encode_cifar_python2_pickle(images, labels):
    """Use the opcodes of the published batches: protocol 2, byte strings, and NumPy's old module name."""
    content = flatten_planar(images).tobytes()
    return (
        b"\x80\x02}q\x01(U\x04dataq\x02cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nq\x04"
        b"K\x00\x85U\x01b\x87Rq\x05(K\x01M" + struct.pack("<H", len(images)) + b"M\x00\x0c\x86"
        b"cnumpy\ndtype\nq\x06U\x02u1K\x00K\x01\x87Rq\x07(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T" + struct.pack("<I", len(content)) + content + b"tb"
        b"U\x06labelsq\x08]q\t(" + b"".join(b"K" + bytes([label]) for label in labels) + b"eu."
    )


def encode_tar(contents_by_name, mode="w:gz"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in contents_by_name.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def encode_zip(contents_by_name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents_by_name.items():
            archive.writestr(name, content)
    return file.getvalue()


def decode_model_file(content):
    """Return a model file's JSON document and the bytes of its arrays, as docs/model-file.md specifies them."""
    magic, version, checksum, length = MODEL_HEADER.unpack_from(content)
    document_end = MODEL_HEADER.size + length
    text = content[MODEL_HEADER.size : document_end]
    assert (magic, version, checksum) == (b"\x89NEARKIN", 1, zlib.crc32(text))
    return json.loads(text), content[document_end + -document_end % MODEL_ARRAY_ALIGNMENT :]


def encode_model_file(document, array_bytes, version=1):
    text = json.dumps(document).encode()
    prefix = MODEL_HEADER.pack(b"\x89NEARKIN", version, zlib.crc32(text), len(text)) + text
    return prefix + bytes(-len(prefix) % MODEL_ARRAY_ALIGNMENT) + array_bytes
