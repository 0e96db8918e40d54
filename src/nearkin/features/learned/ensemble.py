"""Training one network and forest per fold, validating them, and merging them into one embedding."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.base.validation import Matrix
from nearkin.features.blocks import map_blocks
from nearkin.features.learned.boosting import train_forest
from nearkin.features.learned.config import TrainingConfig
from nearkin.features.learned.embedding import Embedding
from nearkin.features.learned.encoders import ENCODERS, Encoder, PiecewiseLinearEncoder
from nearkin.features.learned.folds import Fold
from nearkin.features.learned.forest import Forest
from nearkin.features.learned.histogram_tree import bin_rows
from nearkin.features.learned.losses import normalize_rows
from nearkin.features.learned.network import Network
from nearkin.features.learned.targets import Targets
from nearkin.features.learned.training import train_network
from nearkin.features.learned.validation import BlockWeightSearch, VotingResult
from nearkin.runtime.progress import track_progress
from nearkin.runtime.threads import limit_blas_threads, parallel_for

# Candidate weights of a block of coordinates, relative to the network's. The first is used if there is no holdout.
FOREST_WEIGHTS = (0.5, 0.15, 1.5, 5.0)
REGRESSION_FOREST_WEIGHTS = (2.0, 0.6, 6.0, 20.0)  # standardized targets span a smaller range than logits
PLAIN_WEIGHTS = (0.0, 0.7, 2.0)
PLAIN_AXIS_COUNT = 16
STATISTICS_SAMPLE_SIZE = 20_000
PROJECTION_SAMPLE_SIZE = 4000
ROWS_PER_BLOCK = 1024


class _Members(NamedTuple):
    networks: list[Network]
    forests: list[Forest]


class _TrainingCancelledError(Exception):
    """Ends a worker thread's training after the calling thread was interrupted."""


def fit_embedding(
    rows: Matrix,
    targets: Targets,
    folds: list[Fold],
    *,
    input_type: str,
    config: TrainingConfig,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> tuple[Embedding, VotingResult | None]:
    """Return the merged embedding, and the members' best voting result on their holdouts, if they have any."""
    sample = np.concatenate(folds[0])[:STATISTICS_SAMPLE_SIZE]
    encoder = ENCODERS[input_type].from_rows(rows[sample])
    features = _encode_rows(encoder, rows, n_jobs)
    is_normalized = config.cosine_scale is not None
    with limit_blas_threads():  # for reproducible sums, and because the members already use the cores
        networks, forests = _train_members(rows, features, targets, folds, config, rng, n_jobs)
        outputs = [network.compute_outputs(features) for network in networks]
    if is_normalized:
        outputs = [normalize_rows(output)[0] for output in outputs]
    sample = sample[:PROJECTION_SAMPLE_SIZE]

    search = BlockWeightSearch(outputs, folds, targets, n_jobs)
    # Dividing the concatenated outputs by sqrt(members) averages their squared distances.
    network_weight = len(networks) ** -0.5
    networks = [network.scale_outputs(network_weight) for network in networks]
    merged_blocks = [network_weight * output[sample] for output in outputs]
    forest_blocks = []
    forest_weight = 0.0
    if forests:
        coordinates = [map_blocks(forest.compute_coordinates, rows, ROWS_PER_BLOCK, n_jobs) for forest in forests]
        candidates = REGRESSION_FOREST_WEIGHTS if targets.is_regression else FOREST_WEIGHTS
        forest_weight = search.add_block(coordinates, candidates)
        forest_blocks.append(forest_weight * np.mean([member[sample] for member in coordinates], axis=0))
    if isinstance(encoder, PiecewiseLinearEncoder):
        with limit_blas_threads():
            plain_network = _create_plain_network(encoder, features[sample], outputs[0][sample])
            plain_outputs = plain_network.compute_outputs(features)
        plain_weight = search.add_block([plain_outputs] * len(folds), PLAIN_WEIGHTS)
        networks.append(plain_network.scale_outputs(plain_weight))
        merged_blocks.append(plain_weight * plain_outputs[sample])

    network_width = sum(block.shape[1] for block in merged_blocks)
    with limit_blas_threads():
        merged_outputs = np.hstack(merged_blocks + forest_blocks)
        axes = _compute_principal_axes(merged_outputs, config.component_count, center=not is_normalized)
        network = Network.from_members(networks, axes[:network_width])
    forest = Forest.from_members(forests) if forests else None
    embedding = Embedding(input_type, encoder, network, forest, forest_weight * axes[network_width:], is_normalized)
    return embedding, search.get_best_result()


def _encode_rows(encoder: Encoder, rows: Matrix, n_jobs: int | None) -> Matrix:
    if not isinstance(rows, np.ndarray):
        return encoder.encode(rows)
    return map_blocks(encoder.encode, rows, ROWS_PER_BLOCK, n_jobs)


def _train_members(
    rows: Matrix,
    features: Matrix,
    targets: Targets,
    folds: list[Fold],
    config: TrainingConfig,
    rng: np.random.Generator,
    n_jobs: int | None,
) -> _Members:
    """Train all networks and forests in parallel. Each has its own generator, so the thread count changes nothing."""
    jobs: list[Callable[..., Network | Forest]] = [
        partial(train_network, features, targets, fold, config) for fold in folds
    ]
    if config.uses_forest:
        table = np.ascontiguousarray(rows, np.float64)
        binned = bin_rows(table)
        jobs += [partial(train_forest, table, binned, targets, fold) for fold in folds]
    generators = rng.spawn(len(jobs))
    results: list[Network | Forest | None] = [None] * len(jobs)
    is_cancelled = False

    def report_progress(fraction: float) -> None:
        if is_cancelled:
            raise _TrainingCancelledError
        progress.advance(fraction)

    def run_job(index: int, _: int) -> None:
        results[index] = jobs[index](generators[index], report_progress)

    with track_progress("Learning the metric", len(jobs)) as progress:
        try:
            parallel_for(run_job, len(jobs), 1, n_jobs, may_overrun=True)
        finally:
            is_cancelled = True
    networks = [result for result in results if isinstance(result, Network)]
    return _Members(networks, [result for result in results if isinstance(result, Forest)])


def _create_plain_network(encoder: PiecewiseLinearEncoder, features: np.ndarray, outputs: np.ndarray) -> Network:
    """Return the projection onto the principal axes of the standardized columns, with the variance of `outputs`.

    It restores the fine local structure that training on small batches discards, and that 1-NN thrives on.
    """
    _, first_ramps = np.unique(encoder.columns, return_index=True)
    axes = _compute_principal_axes(features[:, first_ramps], PLAIN_AXIS_COUNT, center=True)
    linear = np.zeros((encoder.feature_count, axes.shape[1]), np.float32)
    linear[first_ramps] = axes
    variance = float((features @ linear).var(axis=0).sum())
    scale = (float(outputs.var(axis=0).sum()) / variance) ** 0.5 if variance else 0.0
    return Network.from_linear(linear * scale)


def _compute_principal_axes(rows: np.ndarray, axis_count: int, *, center: bool) -> np.ndarray:
    """Return the leading orthonormal axes as float32 columns. The members' outputs are redundant, so little is lost."""
    rows = rows.astype(np.float64)
    if center:
        rows -= rows.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(rows.T @ rows)
    return np.ascontiguousarray(eigenvectors[:, ::-1][:, :axis_count], np.float32)
