"""The examples that a user teaches the app, on disk: one PNG file each, with its label in a text chunk.

Each file is written atomically and never modified, so a crash or a second window cannot corrupt other examples.
Images are stored rather than features, so that the examples also apply to a refitted model.
"""

import hashlib
import secrets
import unicodedata
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import platformdirs
from PIL import Image, PngImagePlugin

from nearkin.recognition.results import InputImage
from nearkin.runtime.errors import InputError
from nearkin.runtime.files import write_atomically

MAX_LABEL_LENGTH = 60

# These values locate and describe files that users have stored. They must not change.
LABEL_CHUNK = "label"
TYPE_CHUNK = "kind"
DRAWING_TYPE = "drawing"
IMAGE_TYPE = "picture"
ROOT_DIRECTORY_NAME = "taught"
DEFAULT_MODEL_DIRECTORY_NAME = "digits"
MAX_STEM_LENGTH = 40
PATH_DIGEST_LENGTH = 12


@dataclass(frozen=True, eq=False)
class UserExample:
    image: InputImage
    label: str
    path: Path


def get_default_directory(model_path: Path | None) -> Path:
    """Return a directory in the user's data for each model path. MNIST and the bundled digits share one."""
    root = platformdirs.user_data_path("nearkin") / ROOT_DIRECTORY_NAME
    if model_path is None:
        return root / DEFAULT_MODEL_DIRECTORY_NAME
    resolved_path = model_path.resolve()
    digest = hashlib.sha256(bytes(resolved_path)).hexdigest()
    return root / f"{resolved_path.stem[:MAX_STEM_LENGTH]}-{digest[:PATH_DIGEST_LENGTH]}"


def normalize_label(text: str) -> str:
    label = unicodedata.normalize("NFC", " ".join(text.split()))
    if not 0 < len(label) <= MAX_LABEL_LENGTH:
        raise InputError(f"A label must have 1 to {MAX_LABEL_LENGTH} characters, got {len(label)}.")
    return label


def create_example(directory: Path, image: InputImage, label: str) -> UserExample:
    """Write a new example. File names sort in the order of creation."""
    file_name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(3)}.png"
    example = UserExample(image, label, directory / file_name)
    write_example(example)
    return example


def write_example(example: UserExample) -> None:
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt(LABEL_CHUNK, example.label)
    chunks.add_itxt(TYPE_CHUNK, DRAWING_TYPE if example.image.is_drawn else IMAGE_TYPE)
    example.path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(example.path) as stream:
        Image.fromarray(example.image.pixels).save(stream, "png", pnginfo=chunks)


def load_examples(directory: Path) -> tuple[list[UserExample], list[Path]]:
    """Return the examples in `directory`, and the paths of PNG files that are corrupt, blank or unlabeled."""
    examples = []
    invalid_paths = []
    for path in sorted(directory.glob("*.png")):
        try:
            examples.append(_read_example(path))
        except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
            invalid_paths.append(path)
    return examples, invalid_paths


def _read_example(path: Path) -> UserExample:
    with Image.open(path, formats=["PNG"]) as image:
        image.load()  # text chunks may follow the pixels
        is_drawn = image.info.get(TYPE_CHUNK) == DRAWING_TYPE
        pixels = np.asarray(image.convert("L" if is_drawn or image.mode == "L" else "RGB"))
    if is_drawn and pixels.min() == 255:
        raise ValueError(f"{path} is blank.")
    return UserExample(InputImage(pixels, is_drawn), normalize_label(image.info.get(LABEL_CHUNK, "")), path)
