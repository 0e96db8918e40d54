"""Loading and fingerprinting of pretrained networks."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np
lazy import torch
lazy from safetensors import SafetensorError

from nearkin.runtime.errors import InputError, format_parameter

FINGERPRINT_LENGTH = 32  # hexadecimal digits
DEVICE_PATTERN = re.compile(r"cpu|cuda(?::(?P<index>\d+))?")


class Network[Input](Protocol):
    """A loaded network."""

    fingerprint: str  # identifies the weights and settings that determine the embeddings

    def get_cache_key(self, network_input: Input) -> bytes: ...

    def embed_batch(self, inputs: list[Input]) -> np.ndarray:
        """Return one float32 row of unit norm per input."""


def validate_device(device: str | None) -> str:
    """Return the name of an available PyTorch device. None means the CPU."""
    name = "cpu" if device is None else str(device)
    match = DEVICE_PATTERN.fullmatch(name)
    if match is None:
        raise InputError(f'{format_parameter("device")} must be "cpu", "cuda" or "cuda:N", got {name!r}.')
    if name != "cpu" and int(match["index"] or 0) >= torch.cuda.device_count():
        raise InputError(
            f"{format_parameter('device', name)} requires a CUDA GPU, but PyTorch detects {torch.cuda.device_count()}. "
            f"Pass {format_parameter('device', 'cpu')}."
        )
    return name


@contextmanager
def guard_model_loading(model_name: str) -> Iterator[None]:
    """Translate loading errors, and seed the initialization of any weights that the checkpoint lacks."""
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            yield
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f'The pretrained model "{model_name}" could not be loaded: {reason} '
            "Check the name and the network connection, or name a directory that contains the model."
        ) from error


def compute_fingerprint(settings: bytes, weights: Iterable[torch.Tensor]) -> str:
    """Hash `settings` and `weights`, which must be on the CPU.

    The weights' digests are sorted, because their names and order change between versions of transformers.
    """
    digest = hashlib.sha256(settings)
    for weight_digest in sorted(hashlib.sha256(weight.detach().numpy().tobytes()).digest() for weight in weights):
        digest.update(weight_digest)
    return digest.hexdigest()[:FINGERPRINT_LENGTH]
