"""Loading the app's input images and models, and fitting and caching its default digit models."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nearkin import __version__
from nearkin.data import SavedModel, Schema, open_model, save
from nearkin.data.datasets import is_cached
from nearkin.data.images import read_image, resize_images
from nearkin.features import make_steps
from nearkin.recognition.recognizer import Recognizer
from nearkin.recognition.results import InputImage
from nearkin.recognition.user_examples import load_examples
from nearkin.runtime.errors import InputError
from nearkin.runtime.files import get_cache_directory
from nearkin.runtime.formatting import format_count
from nearkin.workflow.config import DataSource, SearchSpace
from nearkin.workflow.fit import fit_model
from nearkin.workflow.images.metadata import THUMBNAILS_KEY, build_image_metadata
from nearkin.workflow.models.pipeline import apply_transformers, split_pipeline
from nearkin.workflow.parameters import Grid
from nearkin.workflow.task import load_task

# Large enough for display, and for the thin strokes in a line of digits.
INPUT_SCHEMA = Schema("images", (1, 1, 3), shorter_side=512)

DEFAULT_FEATURES = "handwriting"
DEFAULT_PARAMETERS: Grid = {"features": [DEFAULT_FEATURES], "k": [5], "tie_break": ["nearest"]}
DATASET_TITLES = {"mnist": "MNIST", "digits": "Bundled digits"}
CACHE_CHECK_ROW_COUNT = 8
CACHE_CHECK_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A model, its title in the status bar, whether to offer downloading MNIST, and warnings for the user."""

    saved: SavedModel
    title: str
    offers_mnist: bool = False
    warnings: tuple[str, ...] = ()


def load_image(source: Path | np.ndarray) -> InputImage:
    """Convert an image file or a uint8 RGBA array to upright, opaque RGB that fits `INPUT_SCHEMA`."""
    if isinstance(source, Path):
        return InputImage(read_image(str(source), INPUT_SCHEMA))
    return InputImage(resize_images(source[None], INPUT_SCHEMA, 255)[0])


def load_model(path: Path | None) -> LoadedModel:
    """Open `path`. Without one, use MNIST if it needs no download, and otherwise the bundled digits."""
    if path is not None:
        return LoadedModel(open_model(path), path.name)
    warnings: tuple[str, ...] = ()
    if is_cached("mnist"):
        try:
            return load_default_model("mnist")
        except (InputError, OSError) as error:
            warnings = (f"MNIST could not be read: {error}",)
    return replace(load_default_model("digits"), offers_mnist=not warnings, warnings=warnings)


def load_default_model(dataset_name: str) -> LoadedModel:
    """Return the model of "mnist" or "digits". On first use, download the data, fit the model and cache it."""
    path = get_cache_directory("models") / f"{dataset_name}-{__version__}.nearkin"
    saved = _open_cached_model(path)
    if saved is None:
        saved = _fit_default_model(dataset_name)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            save(saved.model, path, schema=saved.schema, metadata=saved.metadata)
    return LoadedModel(saved, f"{DATASET_TITLES[dataset_name]}, {len(saved.metadata[THUMBNAILS_KEY]):,} images")


def prepare_recognizer(model: LoadedModel, example_directory: Path) -> tuple[Recognizer, list[str]]:
    """Return a recognizer with the stored user examples and compiled kernels, and the warnings for the user."""
    recognizer = Recognizer(model.saved)
    warnings = list(model.warnings)
    if recognizer.capabilities.accepts_examples:
        examples, invalid_paths = load_examples(example_directory)
        recognizer.add_examples(examples)
        if invalid_paths:
            warnings.append(
                f"Skipped {format_count(len(invalid_paths), 'corrupt example')}, such as {invalid_paths[0]}."
            )
    with suppress(InputError):  # a model may be unable to classify this image
        recognizer.recognize_image(_make_warm_up_image(), as_line=True)
    return recognizer, warnings


def _make_warm_up_image() -> InputImage:
    """Return two vertical bars, which exercise segmentation too."""
    pixels = np.full((64, 64), 255, np.uint8)
    pixels[8:56, 20:24] = 0
    pixels[8:56, 40:44] = 0
    return InputImage(pixels, is_drawn=True)


def _fit_default_model(dataset_name: str) -> SavedModel:
    task = load_task(DataSource(dataset_name), SearchSpace(values=DEFAULT_PARAMETERS))
    logging.getLogger("nearkin").info(
        f"Fitting a model on {len(task.train):,} digits. Later runs load it from a cache."
    )
    pipeline = fit_model(task).build_pipeline()
    return SavedModel(pipeline, task.train.schema, build_image_metadata(task.train, include_thumbnails=True))


def _open_cached_model(path: Path) -> SavedModel | None:
    """Return None if the file is missing or corrupt, or if the current feature code would compute other rows."""
    try:
        saved = open_model(path)
    except InputError, OSError:
        return None
    steps, estimator = split_pipeline(saved.model)
    if repr(steps) != repr(make_steps(DEFAULT_FEATURES)):
        return None
    images = saved.metadata[THUMBNAILS_KEY][:CACHE_CHECK_ROW_COUNT] * (saved.schema.white / 255)
    rows = apply_transformers(steps, np.rint(images).astype(np.uint8))
    cached_rows = estimator.index_.data[:CACHE_CHECK_ROW_COUNT]
    return saved if np.allclose(rows, cached_rows, rtol=CACHE_CHECK_TOLERANCE, atol=CACHE_CHECK_TOLERANCE) else None
