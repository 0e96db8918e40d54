"""Text embeddings from a model of the sentence-transformers library."""

import hashlib
import json
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
lazy import sentence_transformers
lazy import torch

from nearkin.base.validation import normalize_input
from nearkin.features.pretrained.encoder import PretrainedEncoder
from nearkin.features.pretrained.network import compute_fingerprint, guard_model_loading, validate_device
from nearkin.features.scaling import normalize_rows
from nearkin.features.validation import validate_texts
from nearkin.runtime.errors import import_extra


class SentenceNetwork:
    """A sentence-transformers model, with its own tokenizer and pooling."""

    def __init__(self, model_name: str, device: str | None) -> None:
        import_extra("torch", "sentence")
        device = validate_device(device)
        import_extra("sentence_transformers", "sentence")
        with guard_model_loading(model_name):
            self._model = sentence_transformers.SentenceTransformer(
                model_name,
                device="cpu",
                trust_remote_code=False,
                model_kwargs={"use_safetensors": True, "dtype": torch.float32},
            )
        # BERT's pooler does not affect the embedding, and is randomly initialized if the checkpoint lacks it.
        weights = [weight for name, weight in self._model.named_parameters() if ".pooler." not in name]
        self.fingerprint = compute_fingerprint(self._serialize_settings(), weights)
        self._model.to(device)

    def _serialize_settings(self) -> bytes:
        """Return the settings other than weights that determine an embedding."""
        settings = [
            self._model.max_seq_length,
            [module.pooling_mode for module in self._model if hasattr(module, "pooling_mode")],
            self._model.prompts.get(self._model.default_prompt_name or ""),
            sorted(self._model.tokenizer.get_vocab().items()),
        ]
        return json.dumps(settings).encode()

    def get_cache_key(self, network_input: str) -> bytes:
        return hashlib.sha256(network_input.encode()).digest()

    def embed_batch(self, inputs: list[str]) -> np.ndarray:
        return normalize_rows(self._model.encode(inputs, batch_size=len(inputs), show_progress_bar=False))


load_sentence_network = lru_cache(maxsize=2)(SentenceNetwork)


class SentenceEncoder(PretrainedEncoder[str]):
    """A pretrained network's embedding of each text, with unit norm. It requires the `sentence` extra.

    The input is a sequence of strings, or a table whose columns are joined by a space. A missing value is an empty
    text. A text is truncated to the model's maximum length: 256 tokens for the default model.

    Parameters
    ----------
    model : str, default="sentence-transformers/all-MiniLM-L6-v2"
        The name of a text model on the Hugging Face hub, or a directory that contains one. The transformer's weights
        must be in safetensors format, and no code from the model's repository is run.
    cache : bool, default=True
        Whether to cache embeddings in nearkin's cache directory, keyed by a hash of the weights and the text.
    device : {"cpu", "cuda", "cuda:N"}, optional
        Where the network runs. The default is the CPU. It is not stored in a model file.
    """

    requires_text = True
    cpu_batch_size = 64

    def __init__(
        self, model: str = "sentence-transformers/all-MiniLM-L6-v2", cache: bool = True, device: str | None = None
    ) -> None:
        self.model = model
        self.cache = cache
        self.device = device

    def _load_network(self) -> SentenceNetwork:
        return load_sentence_network(str(self.model), self.device)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Return float32 rows. The default model gives 384 values."""
        texts = validate_texts(normalize_input(self, X))
        if not texts:
            return self.transform([""])[:0]
        # Each batch is padded to its longest text, so texts are batched by length. Equal texts are embedded once.
        unique_texts = sorted(dict.fromkeys(texts), key=len)
        embeddings = self._embed_inputs(self._load_network(), unique_texts, len(unique_texts))
        row_index_by_text = {text: index for index, text in enumerate(unique_texts)}
        return embeddings[[row_index_by_text[text] for text in texts]]
