import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image
from support.sample_files import encode_image, make_pixels, write_files

from nearkin import InputError, read
from nearkin.data import Schema, read_batches

GRAY = make_pixels(10, 14)
GRAY_SCHEMA = Schema("images", GRAY.shape)
EXIF_PREFIX = b"Exif\0\0"
TIFF_ASCII = 2
TIFF_SHORT = 3
TIFF_SIGNED_RATIONAL = 10


def read_input_image(directory, name, content, schema=GRAY_SCHEMA):
    [batch] = read_batches(write_files(directory, {name: content}) / name, schema)
    return batch.X[0]


def read_two_classes(directory, suffix, first_content, second_content):
    return read(write_files(directory, {f"a/1.{suffix}": first_content, f"b/1.{suffix}": second_content}))


def encode_float_tiff(samples):
    return encode_image(samples.astype(np.float32), "TIFF")


def encode_rotated_exif(resolution_type, resolution_count, resolution_value):
    """Return an EXIF block with orientation 6 and the given XResolution, which may point at the rational -1/0."""
    entries = [
        struct.pack("<HHII", ExifTags.Base.Orientation, TIFF_SHORT, 1, 6),
        struct.pack("<HHI4s", ExifTags.Base.XResolution, resolution_type, resolution_count, resolution_value),
    ]
    return (
        EXIF_PREFIX
        + struct.pack("<4sIH", b"II*\0", 8, len(entries))
        + b"".join(entries)
        + struct.pack("<Iii", 0, -1, 0)
    )


def encode_png_with_declared_size(side):
    content = encode_image(GRAY)
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rgb.png", encode_image(np.dstack([GRAY] * 3))),
        ("opaque.png", encode_image(Image.fromarray(GRAY).convert("RGBA"))),
        ("16-bit.png", encode_image(GRAY.astype(np.uint16) * 257)),
        ("16-bit.pgm", encode_image(GRAY.astype(np.uint16) * 257, "PPM")),
        ("float.tiff", encode_float_tiff(GRAY / 255)),
        ("float255.tiff", encode_float_tiff(GRAY)),
        ("int32.tiff", encode_image(GRAY.astype(np.int32), "TIFF")),
        ("palette.gif", encode_image(GRAY, "GIF")),
        ("lossless.webp", encode_image(GRAY, "WEBP", lossless=True)),
        ("misnamed.jpg", encode_image(GRAY)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_and_format_gives_the_same_pixels(tmp_path, name, content):
    assert_array_equal(read_input_image(tmp_path, name, content), GRAY)


@pytest.mark.parametrize(("image_format", "tolerance"), [("PNG", 0), ("TIFF", 0), ("JPEG", 2)])
@pytest.mark.parametrize(
    ("orientation", "stored_pixels"),
    [
        (2, GRAY[:, ::-1]),
        (3, np.rot90(GRAY, 2)),
        (4, GRAY[::-1]),
        (5, GRAY.T),
        (6, np.rot90(GRAY)),
        (7, np.rot90(GRAY, 2).T),
        (8, np.rot90(GRAY, 3)),
    ],
    ids=range(2, 9),
)
def test_exif_orientation_is_applied(tmp_path, image_format, tolerance, orientation, stored_pixels):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encode_image(stored_pixels, image_format, exif=exif, **({"quality": 100} if tolerance else {}))
    data = read_two_classes(tmp_path, image_format, content, content)
    assert_allclose(data.X[0].astype(int), GRAY, atol=tolerance)
    assert not data.notes


@pytest.mark.parametrize("dpi", [(0, 0), (72, 72)], ids=["no JFIF resolution", "JFIF resolution"])
@pytest.mark.parametrize(
    ("exif", "stored_pixels"),
    [
        (encode_rotated_exif(TIFF_ASCII, 3, b"72"), np.rot90(GRAY)),
        (encode_rotated_exif(TIFF_SIGNED_RATIONAL, 1, struct.pack("<I", 38)), np.rot90(GRAY)),
        (EXIF_PREFIX, GRAY),
        (EXIF_PREFIX + bytes(30), GRAY),
        (EXIF_PREFIX + b"II*\0", GRAY),
    ],
    ids=["text resolution", "rational -1/0", "empty", "zeros", "truncated"],
)
def test_malformed_exif_does_not_prevent_reading(tmp_path, exif, stored_pixels, dpi):
    content = encode_image(stored_pixels, "JPEG", exif=exif, quality=100, dpi=dpi)
    assert_allclose(read_two_classes(tmp_path, "jpg", content, content).X[0].astype(int), GRAY, atol=2)


def test_float_image_that_overshoots_white_keeps_the_common_scale(tmp_path):
    overshooting = GRAY / 255
    overshooting[0, 0] = 1.01
    data = read_two_classes(tmp_path, "tif", encode_float_tiff(GRAY / 255), encode_float_tiff(overshooting))
    assert_array_equal(data.X[:, 1:], [GRAY[1:], GRAY[1:]])


@pytest.mark.parametrize("white", [1, 255, 4000, 65535])
def test_dark_float_image_stays_dark_in_training_and_in_new_input(tmp_path, white):
    bright = np.linspace(0, white, GRAY.size).reshape(GRAY.shape)
    dark_content = encode_float_tiff(bright / 255)
    data = read_two_classes(tmp_path / "train", "tif", dark_content, encode_float_tiff(bright))
    assert data.X.max(axis=(1, 2)).tolist() == [1, 255]
    stored_schema = Schema.from_json(data.schema.to_json())
    assert_array_equal(read_input_image(tmp_path, "new.tif", dark_content, stored_schema), data.X[0])


def test_dark_16_bit_pgm_stays_dark(tmp_path):
    dark = GRAY.astype(np.uint16)
    data = read_two_classes(tmp_path, "pgm", encode_image(dark, "PPM"), encode_image(dark * 257, "PPM"))
    assert_array_equal(data.X, [np.rint(GRAY / 257), GRAY])


@pytest.mark.parametrize(
    ("samples", "cause"), [(GRAY.astype(np.uint16), "reach only 1 of 255"), (GRAY / np.float32(128) - 1, "as low as -")]
)
def test_images_that_8_bits_cannot_represent_are_rejected(tmp_path, samples, cause):
    content = encode_image(samples, "TIFF")
    with pytest.raises(InputError, match=cause):
        read_two_classes(tmp_path, "tif", content, content)


@pytest.mark.parametrize("ink_value", [0, 255])
def test_ink_on_a_transparent_background_stays_visible(tmp_path, ink_value):
    is_ink = GRAY > 200
    rgba = np.dstack([np.full((*GRAY.shape, 3), ink_value), 255 * is_ink]).astype(np.uint8)
    expected = np.where(is_ink, ink_value, 255 - ink_value)
    assert_array_equal(read_input_image(tmp_path, "a.png", encode_image(rgba)), expected)


def test_mixed_sizes_are_resized_to_one_shape_with_their_aspect_ratios(tmp_path):
    def encode_centered_square(height, width):
        image = np.full((height, width), 100, np.uint8)
        image[height // 2 - 20 : height // 2 + 20, width // 2 - 20 : width // 2 + 20] = 255
        return encode_image(image)

    write_files(tmp_path, {"a/1.png": encode_centered_square(80, 160), "b/1.png": encode_centered_square(160, 80)})
    data = read(tmp_path, size=(40, 40))
    for image in data.X:
        assert (image[20] > 177).sum() == (image[:, 20] > 177).sum() == 10
        assert image[0, 0] == 100
    assert "Resized" in data.notes[0]
    assert [image.shape for image in read(tmp_path, size=40).X] == [(40, 80), (80, 40)]


def test_image_that_keeps_its_shape_keeps_its_gray_levels(tmp_path):
    schema = Schema("images", (8, 8), shorter_side=64, white=16)
    assert_array_equal(read_input_image(tmp_path, "dim.png", encode_image(GRAY // 8), schema), GRAY // 8)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not an image"),
        (encode_image(GRAY)[:90], "corrupt"),
        (encode_png_with_declared_size(10_000), "exceeds the limit"),
        (encode_png_with_declared_size(1_000_000), "exceeds the limit"),
    ],
    ids=range(4),
)
def test_invalid_image_is_rejected_by_name(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"bad\.png.*{cause}"):
        read(write_files(tmp_path, {"a/1.png": encode_image(GRAY), "b/bad.png": content}))
