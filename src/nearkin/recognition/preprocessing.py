"""Converting a drawing or photo to the feature rows of a saved model."""

from dataclasses import replace

import numpy as np
from sklearn.base import TransformerMixin

from nearkin.data import Schema
from nearkin.data.images import resize_images
from nearkin.features import NormalizeInk, find_ink
from nearkin.recognition.results import InputImage
from nearkin.recognition.segmentation import render_centered
from nearkin.workflow.images.ink_style import InkStyle
from nearkin.workflow.images.metadata import rescale_to_uint8
from nearkin.workflow.models.pipeline import flatten_rows

# At this size NormalizeInk skips its removal of shadows and ruled lines, which a drawing does not need.
CLEAN_DRAWING_SIDE = 32
MIN_SINGLE_CHARACTER_CLASS_FRACTION = 0.5


class Preprocessor:
    """A model's feature `steps`, preceded by whatever makes an input resemble its training images."""

    def __init__(
        self, steps: list[TransformerMixin], schema: Schema, ink_style: InkStyle | None, class_names: list[str]
    ) -> None:
        self._steps = steps
        self._schema = schema
        self._ink_style = ink_style
        self._normalizes_ink = bool(steps) and isinstance(steps[0], NormalizeInk)
        single_character_count = sum(len(name) == 1 for name in class_names)
        has_character_classes = single_character_count >= max(1, MIN_SINGLE_CHARACTER_CLASS_FRACTION * len(class_names))
        self.is_character_model = self._normalizes_ink or (has_character_classes and ink_style is not None)

    def transform(self, images: list[InputImage]) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the images after the last step whose output is an image, and the feature rows."""
        inputs = [self._convert_to_model_input(image) for image in images]
        preprocessed = [rescale_to_uint8(pixels, self._schema.white) for pixels in inputs]
        batch = np.stack(inputs) if len({pixels.shape for pixels in inputs}) == 1 else inputs
        for step in self._steps:
            batch = output = step.transform(batch)
            if output.ndim > 2:
                black = min(0, output.min())
                preprocessed = list(rescale_to_uint8(output - black, float(output.max() - black) or 1))
        return preprocessed, flatten_rows(np.asarray(batch))

    def _convert_to_model_input(self, image: InputImage) -> np.ndarray:
        """Convert as `nearkin predict` would, except that ink first gets the style of the training images."""
        pixels = image.pixels
        schema = self._schema
        if self._normalizes_ink and image.is_drawn:
            return render_centered(extract_ink(image), CLEAN_DRAWING_SIDE)
        needs_styling = image.is_drawn or (self.is_character_model and pixels.shape[:2] != schema.shape[:2])
        if self._normalizes_ink:
            schema = replace(schema, white=255, shorter_side=schema.shorter_side or min(pixels.shape[:2]))
        elif self._ink_style and needs_styling and (ink := extract_ink(image)).any():
            pixels = self._ink_style.render_ink(ink, schema.shape)
        return resize_images(pixels[None], schema, 255)[0]


def extract_ink(image: InputImage) -> np.ndarray:
    """Return each pixel's ink coverage, from 0 to 1."""
    return (255 - image.pixels) / np.float32(255) if image.is_drawn else find_ink(image.pixels)
