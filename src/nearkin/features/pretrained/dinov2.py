"""Image embeddings from DINOv2, or from another image model of the transformers library."""

import hashlib
import warnings
from functools import lru_cache
from typing import Self

import numpy as np
from numba.core.codegen import get_host_cpu_features
from numpy.typing import ArrayLike
from PIL import Image
lazy import torch
lazy import transformers

from nearkin.base.serializable import State
from nearkin.base.validation import normalize_input
from nearkin.features.images.conversion import ImageCollection, scale_to_unit_range, validate_mixed_images
from nearkin.features.pretrained.encoder import PretrainedEncoder
from nearkin.features.pretrained.network import Network, compute_fingerprint, guard_model_loading, validate_device
from nearkin.features.scaling import normalize_rows
from nearkin.features.validation import validate_integer
from nearkin.runtime.errors import import_extra

DEFAULT_SIDE = 224
MIN_SIDE = 16
MAX_SIDE = 1024
MAX_ASPECT_RATIO = 1.5
DEFAULT_NORMALIZATION = 0.5  # the mean and standard deviation for a model that specifies none
CLASS_TOKEN_SUFFIXES = ("cls_token", "class_embedding")


class ImageNetwork:
    """An image model with its input normalization and output pooling."""

    def __init__(self, model_name: str, device: str | None) -> None:
        import_extra("torch", "dinov2")
        import_extra("transformers", "dinov2")
        self._device = validate_device(device)
        with guard_model_loading(model_name):
            preprocessing, _ = transformers.ImageProcessingMixin.get_image_processor_dict(model_name)
            model, loading_info = transformers.AutoModel.from_pretrained(
                model_name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
            )
        self._model = getattr(model, "vision_model", model).eval()
        self._mean = np.float32(preprocessing.get("image_mean") or DEFAULT_NORMALIZATION)
        self._std = np.float32(preprocessing.get("image_std") or DEFAULT_NORMALIZATION)
        # Where the CPU supports bfloat16 natively, it is twice as fast as float32.
        self._uses_bfloat16 = self._device == "cpu" and "+avx512bf16" in get_host_cpu_features()
        has_class_token = any(name.endswith(CLASS_TOKEN_SUFFIXES) for name, _ in self._model.named_parameters())
        self._averages_tokens = hasattr(self._model.config, "num_attention_heads") and not has_class_token
        accepts_any_size = model.config.model_type.startswith("dinov2")
        self.default_side = (
            DEFAULT_SIDE if accepts_any_size else getattr(self._model.config, "image_size", DEFAULT_SIDE)
        )

        # Weights that the checkpoint lacks, such as the unused pooler of a ViT classifier, are randomly initialized.
        missing_names = set(loading_info["missing_keys"])
        loaded_weights = [weight for name, weight in model.named_parameters() if name not in missing_names]
        settings = self._mean.tobytes() + self._std.tobytes() + (b"mean" if self._averages_tokens else b"")
        self.has_missing_weights = bool(missing_names)
        self.fingerprint = compute_fingerprint(settings, loaded_weights)
        self._model.to(self._device)

    def get_cache_key(self, network_input: np.ndarray) -> bytes:
        return hashlib.sha256(network_input.tobytes()).digest()

    def embed_batch(self, inputs: list[np.ndarray]) -> np.ndarray:
        pixels = (np.array(inputs, np.float32) / 255 - self._mean) / self._std
        with torch.inference_mode(), torch.autocast("cpu", enabled=self._uses_bfloat16):
            output = self._model(pixel_values=torch.from_numpy(pixels).to(self._device).permute(0, 3, 1, 2))
        hidden = output.last_hidden_state.float().cpu().numpy()
        if hidden.ndim == 4:  # the last feature map of a convolutional network
            return normalize_rows(hidden.mean(axis=(2, 3)))
        return normalize_rows(hidden.mean(axis=1) if self._averages_tokens else hidden[:, 0])


load_image_network = lru_cache(maxsize=2)(ImageNetwork)


class DINOv2(PretrainedEncoder[np.ndarray]):
    """A pretrained network's embedding of each image, with unit norm. It requires the `dinov2` extra.

    The input is one array, or a list of arrays and Pillow images of different sizes and modes.

    Parameters
    ----------
    model : str, default="facebook/dinov2-small"
        The name of an image model on the Hugging Face hub, or a directory that contains one. Only safetensors weights
        are loaded, and no code from the model's repository is run.
    side : int, optional
        The side of the network's square input. The default is 224 for DINOv2, and otherwise the model's own.
    cache : bool, default=True
        Whether to cache embeddings in nearkin's cache directory, keyed by a hash of the weights and the pixels.
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where the network runs. The default is the CPU. It is not stored in a model file.
    """

    requires_images = True
    decode_size = DEFAULT_SIDE
    cpu_batch_size = 8
    # Fingerprints of the first format also hashed randomly initialized weights, so those can't be reproduced.
    _fingerprint_covers_missing_weights = False

    def __init__(
        self,
        model: str = "facebook/dinov2-small",
        side: int | None = None,
        cache: bool = True,
        device: str | None = None,
    ) -> None:
        self.model = model
        self.side = side
        self.cache = cache
        self.device = device

    def _load_network(self) -> ImageNetwork:
        return load_image_network(str(self.model), self.device)

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        self._fingerprint_covers_missing_weights = False
        return super().fit(X, y)

    def transform(self, X: ImageCollection) -> np.ndarray:
        """Return float32 rows. The default model gives 384 values."""
        X = normalize_input(self, X)
        images = validate_mixed_images(X)
        if not len(images):
            return self.transform(np.zeros((1, 1, 1), np.uint8))[:0]
        network = self._load_network()
        side = network.default_side if self.side is None else validate_integer("side", self.side, MIN_SIDE, MAX_SIDE)
        return self._embed_inputs(network, (_resize_to_square(image, side) for image in images), len(images))

    def _validate_fingerprint(self, network: Network[np.ndarray]) -> None:
        if self.fingerprint_ and self._fingerprint_covers_missing_weights and self._load_network().has_missing_weights:
            warnings.warn(
                f'This model file cannot verify that the weights of "{self.model}" are unchanged. Fit it again.',
                stacklevel=4,
            )
        else:
            super()._validate_fingerprint(network)

    def export_state(self) -> State:
        return super().export_state() | {"covers_missing_weights": self._fingerprint_covers_missing_weights}

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        self._fingerprint_covers_missing_weights = state.get("covers_missing_weights", True) is True


def _resize_to_square(image: np.ndarray, side: int) -> np.ndarray:
    """Center-crop `image` to at most `MAX_ASPECT_RATIO`, and resize it to uint8 RGB of shape (side, side, 3)."""
    if image.dtype != np.uint8:
        image = (255 * scale_to_unit_range(image[None])[0].clip(0, 1) + 0.5).astype(np.uint8)
    height, width, channel_count = image.shape
    left = max(0, width - MAX_ASPECT_RATIO * height) / 2
    top = max(0, height - MAX_ASPECT_RATIO * width) / 2
    rgb_image = Image.fromarray(image if channel_count == 3 else image[..., 0]).convert("RGB")
    crop_box = (left, top, width - left, height - top)
    return np.asarray(rgb_image.resize((side, side), Image.Resampling.BICUBIC, crop_box))
