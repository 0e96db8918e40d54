"""`nearkin predict --number`: reading each image of a batch as a line of digits."""

from collections.abc import Iterator

from nearkin.data import Dataset, SavedModel
from nearkin.recognition.model_loading import INPUT_SCHEMA
from nearkin.recognition.recognizer import Recognizer
from nearkin.recognition.results import InputImage
from nearkin.runtime.errors import InputError, format_parameter
from nearkin.workflow.predict import Columns, PredictionBatch

PROBABILITY_DECIMALS = 6


class NumberPredictor:
    """Has the interface of `BatchPredictor`. Read its input with its `schema`, which preserves the aspect ratio."""

    schema = INPUT_SCHEMA

    def __init__(self, saved: SavedModel) -> None:
        self._recognizer = Recognizer(saved)
        if not self._recognizer.capabilities.is_character_model:
            raise InputError(
                f"{format_parameter('number')} needs a model of characters. "
                "Create one with: nearkin fit DATA --features handwriting"
            )

    def iterate_predictions(self, batch: Dataset) -> Iterator[PredictionBatch]:
        """Yield "label" as text, to preserve leading zeros, and as "share" the lowest probability of any digit."""
        names: Columns = {"row": batch.rows.tolist()} if batch.names is None else {"file": batch.names.tolist()}
        columns: Columns = {"label": [], "share": [], "unsure": []}
        for pixels in batch.X:
            result = self._recognizer.recognize_image(InputImage(pixels), as_line=True)
            probabilities = [max(prediction.probabilities.values(), default=1.0) for prediction in result.predictions]
            columns["label"].append(result.text)
            columns["share"].append(round(min(probabilities, default=0.0), PROBABILITY_DECIMALS))
            columns["unsure"].append(result.is_rejected)
        yield PredictionBatch(names | columns, [])
