"""Classifying one image, or each character in a line, with any saved model of images, and adding user examples."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from nearkin.data import SavedModel
from nearkin.recognition.incremental_knn import IncrementalKnn
from nearkin.recognition.preprocessing import Preprocessor, extract_ink
from nearkin.recognition.results import InputImage, ModelCapabilities, Neighbor, Prediction, RecognitionResult
from nearkin.recognition.segmentation import LineSegmenter, render_centered
from nearkin.recognition.training_images import TrainingImages
from nearkin.recognition.user_examples import UserExample, create_example, normalize_label, write_example
from nearkin.runtime.errors import InputError
from nearkin.workflow.images.ink_style import SOLID_INK_FRACTION, crop_to_ink, estimate_stroke_length
from nearkin.workflow.models.named_tree import NamedTree
from nearkin.workflow.models.pipeline import split_pipeline
from nearkin.workflow.naming import get_class_name

type Label = str | float

LOW_RESOLUTION_SIDE = 16
# Below that resolution distances barely separate scribbles from characters, but the length of the strokes does.
MAX_RELATIVE_STROKE_LENGTH = 3.6  # as a multiple of the ink's longer side
NUMBER_PUNCTUATION = " -.,"


class Recognizer:
    """Takes ownership of a saved model. Not thread-safe."""

    def __init__(self, saved: SavedModel) -> None:
        self._steps, self._estimator = split_pipeline(saved.model)
        if saved.schema is None or saved.schema.kind != "images":
            raise InputError("This model was not fitted on images. Try: nearkin fit digits --features handwriting")
        labels = getattr(self._estimator, "classes_", np.empty(0))
        if not hasattr(self._estimator, "predict") or isinstance(labels, list):
            raise InputError("This model does not predict one label per image. Create one with nearkin fit.")
        self._schema = saved.schema
        self._training_images = TrainingImages(saved)
        self._is_low_resolution = max(self._schema.shape[:2]) < LOW_RESOLUTION_SIDE
        self._knn = None
        if hasattr(self._estimator, "vote"):
            self._knn = IncrementalKnn(self._estimator, self._is_low_resolution)
        # Empty for a regressor. User examples can add classes.
        self._names_by_label = {label: get_class_name(label, self._schema) for label in labels.tolist()}
        self._training_class_names = list(self._names_by_label.values())
        self._preprocessor = Preprocessor(
            self._steps, self._schema, self._training_images.ink_style, self._training_class_names
        )
        self.examples: list[UserExample] = []

    @property
    def capabilities(self) -> ModelCapabilities:
        class_names = self._get_class_names()
        is_character_model = self._preprocessor.is_character_model
        if self._knn is None:
            return ModelCapabilities(class_names, is_character_model, accepts_examples=False)
        return ModelCapabilities(
            class_names,
            is_character_model,
            accepts_examples=bool(class_names),
            k=self._knn.k,
            max_k=self._knn.max_k,
            metric=self._knn.metric,
            metrics=self._knn.metrics,
        )

    def set_knn_params(self, k: int, metric: str) -> None:
        if self._knn:
            self._knn.set_metric(metric)
            self._knn.k = min(k, self._knn.max_k)
            self._estimator = self._knn.estimator

    def recognize_image(self, image: InputImage, as_line: bool = False) -> RecognitionResult:
        """Classify `image` as a whole or, with `as_line`, each character in it."""
        if not (as_line or image.is_drawn or self._preprocessor.is_character_model):
            return RecognitionResult(self._predict_images([image]))
        ink = extract_ink(image)
        if not ink.any():
            return RecognitionResult([])
        full_image = InputImage(render_centered(ink), is_drawn=True) if image.is_drawn else image
        if as_line:
            segmenter = LineSegmenter(ink)
            if len(segmenter) > 1 or segmenter.has_punctuation:
                return RecognitionResult(self._predict_line(segmenter, full_image, ink.shape))
        return RecognitionResult(self._predict_images([full_image]))

    def teach_example(self, image: InputImage, text: str, directory: Path, as_line: bool = False) -> None:
        """Store and index `image` under the label `text`. Text that spells a line corrects its wrong characters."""
        if not self.capabilities.accepts_examples:
            raise InputError("Only a k-NN classifier can be taught.")
        for example_image, label in self._split_into_examples(image, normalize_label(text), as_line):
            example = create_example(directory, example_image, label)
            # The same image under a new label corrects the earlier example.
            superseded = [old for old in self.examples if np.array_equal(old.image.pixels, example_image.pixels)]
            self.add_examples([example])
            self.delete_examples(superseded)

    def add_examples(self, examples: list[UserExample]) -> None:
        """Index examples that are already on disk."""
        if examples:
            _, rows = self._preprocessor.transform([example.image for example in examples])
            self._estimator.partial_fit(rows, [self._get_or_create_label(example.label) for example in examples])
            self.examples = self.examples + examples

    def delete_examples(self, examples: list[UserExample]) -> None:
        """Remove examples from the index, and delete their files."""
        deleted = set(examples)
        positions = [position for position, example in enumerate(self.examples) if example in deleted]
        if self._knn and positions:
            for position in positions:
                self.examples[position].path.unlink(missing_ok=True)
            self._estimator.remove(np.add(positions, self._knn.training_row_count))
            self.examples = [example for example in self.examples if example not in deleted]

    def restore_examples(self, examples: list[UserExample]) -> None:
        """Undo `delete_examples`."""
        existing_paths = {example.path for example in self.examples}
        missing = [example for example in examples if example.path not in existing_paths]
        for example in missing:
            write_example(example)
        self.add_examples(missing)

    def _split_into_examples(self, image: InputImage, label: str, as_line: bool) -> list[tuple[InputImage, str]]:
        predictions = self.recognize_image(image, as_line).predictions
        if not predictions:
            raise InputError("The image is blank. Draw something first.")
        characters = [character for character in label if character not in NUMBER_PUNCTUATION]
        spells_line = len(predictions) == len(characters) > 1 and set(characters) <= set(self._get_class_names())
        if not spells_line:
            return [(self.recognize_image(image).predictions[0].image, label)]
        pairs = list(zip(predictions, characters, strict=True))
        errors = [(item, character) for item, character in pairs if item.label != character or item.is_rejected]
        return [(prediction.image, character) for prediction, character in errors or pairs]

    def _get_class_names(self) -> list[str]:
        if not self._names_by_label:
            return []
        return [self._names_by_label[label] for label in self._estimator.classes_.tolist()]

    def _get_or_create_label(self, class_name: str) -> Label:
        """A new class gets a label of the same type as the existing labels."""
        for label, name in self._names_by_label.items():
            if name == class_name:
                return label
        max_label = max(self._names_by_label)
        label = class_name if isinstance(max_label, str) else max_label + 1
        self._names_by_label[label] = class_name
        return label

    def _predict_line(
        self, segmenter: LineSegmenter, full_image: InputImage, shape: tuple[int, ...]
    ) -> list[Prediction]:
        spans = segmenter.list_candidate_spans()
        span_images = [InputImage(segmenter.render_span(span), is_drawn=True) for span in spans]
        *span_predictions, full_prediction = self._predict_images([*span_images, full_image])
        # A symbol that the user added can have any number of parts, however far apart.
        if full_prediction.is_from_user_example and full_prediction.label not in self._training_class_names:
            return [full_prediction]

        predictions = dict(zip(spans, span_predictions, strict=True))
        if self._knn:
            spans = segmenter.select_spans({span: item.neighbors[0].distance for span, item in predictions.items()})
        else:
            spans = segmenter.list_single_spans()
        if len(spans) == 1 and not segmenter.has_punctuation:
            return [full_prediction]
        height, width = shape
        box_scale = np.array([width, height, width, height])
        return [
            replace(
                predictions[span], box=tuple(segmenter.get_box(span) / box_scale), prefix=segmenter.get_prefix(span)
            )
            for span in spans
        ]

    def _predict_images(self, images: list[InputImage]) -> list[Prediction]:
        preprocessed, rows = self._preprocessor.transform(images)
        if self._knn:
            queries = zip(images, preprocessed, *self._knn.search(rows), strict=True)
            return [self._predict_from_neighbors(self._knn, *query) for query in queries]

        estimator = self._estimator
        probabilities = estimator.predict_proba(rows) if hasattr(estimator, "predict_proba") else [()] * len(images)
        paths: list[list[str]] = [[] for _ in images]
        if hasattr(estimator, "explain"):
            paths = NamedTree(estimator, self._steps, self._schema).get_paths(rows)
        return [
            Prediction(
                label=self._format_label(label),
                probabilities=self._name_probabilities(probabilities[index]),
                image=images[index],
                preprocessed=preprocessed[index],
                decision_path=paths[index],
            )
            for index, label in enumerate(estimator.predict(rows))
        ]

    def _predict_from_neighbors(
        self,
        knn: IncrementalKnn,
        image: InputImage,
        preprocessed: np.ndarray,
        distances: np.ndarray,
        indices: np.ndarray,
    ) -> Prediction:
        example_rank = knn.find_applicable_example(distances, indices)
        if self._names_by_label:
            [label], [probabilities] = knn.aggregate_votes(distances, indices, example_rank)
        else:
            [label] = knn.aggregate_votes(distances, indices, example_rank)
            probabilities = ()
        neighbors = self._describe_neighbors(distances, indices, knn.training_row_count)

        is_rejected = knn.is_rejected(distances, indices)
        if self._is_low_resolution and image.is_drawn and example_rank is None:
            is_rejected = is_rejected or _is_scribble(image)
        class_name = self._format_label(label)
        return Prediction(
            label=class_name,
            probabilities=self._name_probabilities(probabilities),
            image=image,
            preprocessed=preprocessed,
            neighbors=neighbors,
            is_rejected=is_rejected,
            is_from_user_example=example_rank is not None and neighbors[example_rank].label == class_name,
        )

    def _describe_neighbors(
        self, distances: np.ndarray, indices: np.ndarray, training_row_count: int
    ) -> list[Neighbor]:
        neighbors = []
        labels = self._estimator.targets_of(indices)
        for index, label, distance in zip(indices.tolist(), labels, distances.tolist(), strict=True):
            is_user_example = index >= training_row_count
            if is_user_example:
                pixels: np.ndarray | None = self.examples[index - training_row_count].image.pixels
            else:
                pixels = self._training_images.get_image(index)
            neighbors.append(Neighbor(pixels, self._format_label(label), distance, is_user_example))
        return neighbors

    def _format_label(self, label: Label) -> str:
        if self._names_by_label:
            return self._names_by_label[label]
        return ", ".join(f"{target:.4g}" for target in np.ravel(label))

    def _name_probabilities(self, probabilities: ArrayLike) -> dict[str, float]:
        return dict(zip(self._get_class_names(), np.asarray(probabilities, float).tolist(), strict=False))


def _is_scribble(image: InputImage) -> bool:
    ink = extract_ink(image)
    ink_side = max(crop_to_ink(ink, SOLID_INK_FRACTION).shape)
    return estimate_stroke_length(ink) / ink_side > MAX_RELATIVE_STROKE_LENGTH
