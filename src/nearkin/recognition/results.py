"""The inputs and results of a `Recognizer`. This module imports only NumPy, so that a window opens quickly."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class InputImage:
    """uint8 pixels, grayscale or RGB. If `is_drawn`, they are grayscale, and hold only black strokes on white."""

    pixels: np.ndarray
    is_drawn: bool = False


@dataclass(frozen=True, eq=False)
class Neighbor:
    pixels: np.ndarray | None  # None if the model file holds no images
    label: str
    distance: float
    is_user_example: bool


@dataclass(frozen=True, eq=False)
class Prediction:
    """The result for one character, or for a whole image.

    Attributes
    ----------
    label : str
    probabilities : dict
        By class name, in the model's class order. Empty if the model gives none.
    image : InputImage
        The part of the input that was classified.
    preprocessed : ndarray
        That part after the last step of the model whose output is an image.
    neighbors : list of Neighbor
    is_rejected : bool
        Whether every neighbor is beyond the rejection threshold.
    is_from_user_example : bool
        Whether a user example decided the label.
    decision_path : list of str
        The conditions from the root of a tree to the leaf.
    box : (left, top, right, bottom) or None
        The character's bounding box within a line, as fractions of the input's width and height.
    prefix : str
        The minus sign or decimal point before the character.
    """

    label: str
    probabilities: dict[str, float]
    image: InputImage
    preprocessed: np.ndarray
    neighbors: list[Neighbor] = field(default_factory=list)
    is_rejected: bool = False
    is_from_user_example: bool = False
    decision_path: list[str] = field(default_factory=list)
    box: tuple[float, ...] | None = None
    prefix: str = ""


@dataclass(frozen=True, eq=False)
class RecognitionResult:
    """The predictions for the characters of an image, from left to right. A blank image has none."""

    predictions: list[Prediction]

    @property
    def text(self) -> str:
        return self._join_labels([prediction.label for prediction in self.predictions])

    @property
    def masked_text(self) -> str:
        """`text` with a question mark for each rejected character."""
        return self._join_labels(["?" if item.is_rejected else item.label for item in self.predictions])

    @property
    def is_rejected(self) -> bool:
        return any(prediction.is_rejected for prediction in self.predictions)

    def _join_labels(self, labels: list[str]) -> str:
        separator = "" if all(len(label) == 1 for label in labels) else " "
        return separator.join(item.prefix + label for item, label in zip(self.predictions, labels, strict=True))


@dataclass(frozen=True)
class ModelCapabilities:
    """Which controls a user interface can offer. For a model other than k-NN, `k` is 0 and `metrics` is empty."""

    class_names: list[str]
    is_character_model: bool
    accepts_examples: bool
    k: int = 0
    max_k: int = 0
    metric: str = ""
    metrics: tuple[str, ...] = ()
