"""Minibatch training of one network, with the best checkpoint chosen on held-out rows."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from nearkin.base.validation import Matrix
from nearkin.features.learned.config import TrainingConfig
from nearkin.features.learned.folds import Fold
from nearkin.features.learned.losses import compute_gradient, compute_holdout_loss
from nearkin.features.learned.network import Network
from nearkin.features.learned.optimizer import Parameter
from nearkin.features.learned.targets import Targets

WARMUP_STEP_COUNT = 10
CHECKPOINT_COUNT = 6
MAX_CHECKPOINT_QUERIES = 1000
MAX_CHECKPOINT_CANDIDATES = 1500
INITIAL_BIAS_STD = 0.3
BIAS_LEARNING_RATE_FACTOR = 1 / 6
SCALE_SAMPLE_SIZE = 2000


class NetworkTrainer:
    """The trainable form of a `Network`.

    Weights are kept at unit scale, and multiplied by `1 / sqrt(fan-in)` or its equivalent in the forward pass, so that
    one learning rate suits all widths. An optional *gate* scales each feature; its L1 penalty selects features.
    """

    def __init__(self, feature_sample: Matrix, config: TrainingConfig, rng: np.random.Generator) -> None:
        row_count, feature_count = feature_sample.shape
        self._config = config
        self._rng = rng
        self._input_scale = float((feature_sample * feature_sample).sum() / row_count or 1.0) ** -0.5
        self._output_scale = max(config.hidden_width, 1) ** -0.5

        def create_parameter(values: np.ndarray, rate_factor: float = 1.0) -> Parameter:
            return Parameter(values, learning_rate=config.learning_rate * rate_factor, weight_decay=config.weight_decay)

        # The linear and the hidden layer share one matrix, so that the features are multiplied once.
        weights = rng.standard_normal((feature_count, config.output_width + config.hidden_width), np.float32)
        weights[:, : config.output_width] *= config.initial_scale / config.output_width**0.5
        self._weights = create_parameter(weights)
        bias = rng.normal(0, INITIAL_BIAS_STD, (1, config.hidden_width))
        self._bias = create_parameter(bias, BIAS_LEARNING_RATE_FACTOR)
        self._output = create_parameter(np.zeros((config.hidden_width, config.output_width)))
        self._gates = create_parameter(np.ones((1, feature_count)))

    def create_network(self) -> Network:
        weights = self._weights.values * (self._gates.values.T * self._input_scale)
        width = self._config.output_width
        output = self._output.values * self._output_scale
        return Network(weights[:, :width], weights[:, width:], self._bias.values[0].copy(), output)

    def train_batch(self, features: Matrix, targets: Targets, rate_factor: float) -> None:
        """Take one optimizer step. `features` is overwritten."""
        config = self._config
        width = config.output_width
        weight_rows = None
        weights = self._weights.values
        if not isinstance(features, np.ndarray):
            self._apply_dropout(features.data, config.input_dropout)
            features, weight_rows = _compact_columns(features)
            weights = weights[weight_rows]
        else:
            self._apply_dropout(features, config.input_dropout)
        inputs = features * self._input_scale
        gated_weights = weights if config.gate_penalty is None else weights * self._gates.values.T
        projections = inputs @ gated_weights
        activations = np.maximum(projections[:, width:] + self._bias.values, 0)
        self._apply_dropout(activations, config.hidden_dropout)
        output_weights = self._output.values * self._output_scale
        outputs = projections[:, :width] + activations @ output_weights

        # Adam ignores a gradient's scale, so constant factors are omitted.
        output_gradient = compute_gradient(outputs, targets, config.cosine_scale)
        hidden_gradient = (output_gradient @ output_weights.T) * (activations > 0)
        weight_gradient = inputs.T @ np.hstack([output_gradient, hidden_gradient])
        if config.gate_penalty is not None:
            gate_gradient = (weight_gradient * weights).sum(axis=1)
            weight_gradient *= self._gates.values.T
            self._gates.apply_gradient(gate_gradient[None], rate_factor)
            self._gates.shrink_toward_zero(config.gate_penalty, rate_factor)
        self._weights.apply_gradient(weight_gradient, rate_factor, weight_rows)
        self._bias.apply_gradient(hidden_gradient.sum(axis=0, keepdims=True), rate_factor)
        self._output.apply_gradient(activations.T @ output_gradient, rate_factor)

    def _apply_dropout(self, values: np.ndarray, probability: float) -> None:
        random_bytes = np.frombuffer(self._rng.bytes(values.size), np.uint8).reshape(values.shape)
        values *= random_bytes >= round(256 * probability)
        values *= 1 / (1 - probability)


def train_network(
    features: Matrix,
    targets: Targets,
    fold: Fold,
    config: TrainingConfig,
    rng: np.random.Generator,
    report_progress: Callable[[float], None],
) -> Network:
    """Train on the fold's training rows. `report_progress` receives fractions of the work that sum to 1."""
    trainer = NetworkTrainer(features[fold.training_rows[:SCALE_SAMPLE_SIZE]], config, rng)
    query_rows = fold.holdout_rows[:MAX_CHECKPOINT_QUERIES]
    candidate_rows = fold.training_rows[:MAX_CHECKPOINT_CANDIDATES]

    def compute_checkpoint_loss(network: Network) -> float:
        return compute_holdout_loss(
            network.compute_outputs(features[query_rows]),
            targets.select_rows(query_rows),
            network.compute_outputs(features[candidate_rows]),
            targets.select_rows(candidate_rows),
            config.cosine_scale,
        )

    checkpoint_steps = {config.step_count * index // CHECKPOINT_COUNT for index in range(1, CHECKPOINT_COUNT + 1)}
    batch_size = min(config.batch_size, len(fold.training_rows))
    best_network = None
    best_loss = np.inf
    for step in range(1, config.step_count + 1):
        batch_rows = rng.choice(fold.training_rows, batch_size, replace=False)
        rate_factor = min(1, step / WARMUP_STEP_COUNT) * (1 - step / (config.step_count + 1))
        trainer.train_batch(features[batch_rows], targets.select_rows(batch_rows), rate_factor)
        report_progress(1 / config.step_count)
        if step in checkpoint_steps and len(query_rows):
            network = trainer.create_network()
            if (loss := compute_checkpoint_loss(network)) < best_loss:
                best_network = network
                best_loss = loss
    return best_network or trainer.create_network()


def _compact_columns(batch: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the batch without its zero elements and empty columns, and the original index of each column."""
    batch.eliminate_zeros()
    is_used = np.zeros(batch.shape[1], bool)
    is_used[batch.indices] = True
    used_columns = np.flatnonzero(is_used)
    new_indices = np.cumsum(is_used, dtype=batch.indices.dtype)[batch.indices] - 1
    return sparse.csr_array((batch.data, new_indices, batch.indptr), (batch.shape[0], len(used_columns))), used_columns
