"""Calibration of class scores by temperature scaling, for the models other than k-NN."""

import math
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
lazy from scipy.optimize import minimize

from nearkin.base.serializable import make_corrupt_state_error
from nearkin.workflow.type_aliases import JsonObject

LOG_SCALE_BOUNDS = (-15.0, 6.0)
BIAS_BOUNDS = (-10.0, 10.0)
MAX_SMOOTHING = 0.99


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Normalize each row of `logits` to probabilities."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class LogitCalibrator:
    """Maps logits to (1 - smoothing) * softmax(scale * logits + bias) + smoothing / class_count.

    `bias` applies to the second of two classes, as in Platt scaling. With more classes it is unused, so that the
    parameters do not depend on which classes a fold contains.
    """

    scale: float
    bias: float
    smoothing: float

    @classmethod
    def fit(cls, logits: np.ndarray, class_indices: np.ndarray) -> LogitCalibrator:
        """Minimize the log loss on held-out rows, whose true classes are `class_indices`."""
        row_indices = np.arange(len(logits))
        logit_std = float(logits.std(axis=1).mean()) or 1.0

        def make_calibrator(parameters: np.ndarray) -> LogitCalibrator:
            log_scale, bias, smoothing = parameters.tolist()
            return cls(math.exp(log_scale) / logit_std, bias, smoothing)

        def compute_log_loss(parameters: np.ndarray) -> float:
            probabilities = make_calibrator(parameters).predict_proba(logits)
            return float(-np.log(probabilities[row_indices, class_indices]).mean())

        # With n validation rows, no probability nearer to 0 or 1 than about 1 / n is supported by the data.
        min_smoothing = 1 / (len(logits) + 2)
        bounds = [LOG_SCALE_BOUNDS, BIAS_BOUNDS, (min_smoothing, MAX_SMOOTHING)]
        return make_calibrator(minimize(compute_log_loss, [0.0, 0.0, min_smoothing], bounds=bounds).x)

    def predict_proba(self, logits: np.ndarray) -> np.ndarray:
        class_count = logits.shape[1]
        scaled_logits = self.scale * logits
        if class_count == 2:
            scaled_logits[:, 1] += self.bias
        return (1 - self.smoothing) * compute_softmax(scaled_logits) + self.smoothing / class_count

    def to_json(self) -> JsonObject:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        try:
            calibrator = cls(**{name: float(value) for name, value in stored.items()})
        except (AttributeError, TypeError, ValueError) as error:
            raise make_corrupt_state_error("calibration") from error
        if not (0 < calibrator.scale < math.inf and math.isfinite(calibrator.bias) and 0 <= calibrator.smoothing <= 1):
            raise make_corrupt_state_error("calibration")
        return calibrator
