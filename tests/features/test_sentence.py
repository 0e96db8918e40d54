"""Sentence embeddings, from sentence-transformers/all-MiniLM-L6-v2."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin.features import SentenceEncoder, make_steps
from nearkin.features.pretrained import cache
from nearkin.features.pretrained.sentence import SentenceNetwork, load_sentence_network
from nearkin.runtime.errors import InputError

torch = pytest.importorskip("torch", reason="requires the sentence extra")
sentence_transformers = pytest.importorskip("sentence_transformers", reason="requires the sentence extra")

TEXTS = ["Will it rain this afternoon in the city?", "Play some jazz", "My debit card was stolen"]
LABELS = ["weather", "music", "bank"]
PARAPHRASES = ["forecast for tomorrow", "put on a song", "block our Visa, a thief took it"]


@pytest.fixture(scope="module")
def reference_network():
    try:
        return sentence_transformers.SentenceTransformer(SentenceEncoder().model, device="cpu")
    except OSError as error:
        pytest.skip(f"requires the model from the Hugging Face hub: {error}")


@pytest.fixture(autouse=True)
def isolate_cache(reference_network, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directory", lambda name: tmp_path / name)


def test_embeddings_match_sentence_transformers(reference_network):
    texts = [*TEXTS, "", TEXTS[1], "word " * 1000]
    rows = SentenceEncoder().transform(texts)
    assert rows.dtype == np.float32
    assert_allclose(rows, reference_network.encode(texts), atol=1e-5)
    assert SentenceEncoder().transform([]).shape == (0, 384)


def test_only_distinct_uncached_texts_are_embedded(monkeypatch):
    embedded_texts = []
    embed_batch = SentenceNetwork.embed_batch

    def record_batch(network, inputs):
        embedded_texts.extend(inputs)
        return embed_batch(network, inputs)

    monkeypatch.setattr(SentenceNetwork, "embed_batch", record_batch)
    first_rows = SentenceEncoder().transform(TEXTS[:2] * 100)
    assert_array_equal(SentenceEncoder().transform(TEXTS)[:2], first_rows[:2])
    assert sorted(embedded_texts) == sorted(TEXTS)


@pytest.mark.parametrize("expression", ["sentence", "sentence+tfidf"])
def test_a_saved_model_classifies_paraphrases(expression, tmp_path):
    model = make_pipeline(*make_steps(expression, "text"), nearkin.KNeighborsClassifier(1, metric="cosine"))
    nearkin.save(model.fit(TEXTS, LABELS), tmp_path / "model.nearkin")
    assert nearkin.load(tmp_path / "model.nearkin").predict(PARAPHRASES).tolist() == LABELS


def test_a_local_copy_has_the_same_fingerprint_until_its_pooling_changes(reference_network, tmp_path):
    directory = tmp_path / "network"
    reference_network.save(str(directory), create_model_card=False)
    encoder = SentenceEncoder(str(directory)).fit(TEXTS)
    assert encoder.fingerprint_ == SentenceEncoder().fit(TEXTS).fingerprint_

    config_path = directory / "1_Pooling/config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"pooling_mode": "cls"}))
    load_sentence_network.cache_clear()
    with pytest.raises(InputError, match="other weights"):
        encoder.transform(TEXTS)


def test_a_directory_without_a_model_is_rejected(tmp_path):
    with pytest.raises(InputError, match="could not be loaded"):
        SentenceEncoder(str(tmp_path)).fit(TEXTS)


def test_cuda_without_a_gpu_raises_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match="requires a CUDA GPU"):
        SentenceEncoder(device="cuda:7").fit(TEXTS)
