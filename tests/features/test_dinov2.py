"""Image embeddings, from tiny networks with random weights, so that nothing is downloaded."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline

import nearkin
from nearkin.features import DINOv2, make_steps
from nearkin.features.pretrained import cache
from nearkin.features.pretrained.dinov2 import ImageNetwork, load_image_network
from nearkin.runtime.errors import InputError

torch = pytest.importorskip("torch", reason="requires the dinov2 extra")
transformers = pytest.importorskip("transformers", reason="requires the dinov2 extra")

MEAN = [0.485, 0.456, 0.406]
STD = [0.229, 0.224, 0.225]
IMAGES = np.random.default_rng(0).integers(0, 256, (10, 4, 4, 3), np.uint8).repeat(56, axis=1).repeat(56, axis=2)
LABELS = list(range(10))
TRANSFORMER_OPTIONS = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.2}
DINOV2_CONFIG = transformers.Dinov2Config(**TRANSFORMER_OPTIONS)


def write_network(directory, config=DINOV2_CONFIG, seed=0, model_class=transformers.AutoModel):
    torch.manual_seed(seed)
    network = model_class.from_config(config).eval()
    network.save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    load_image_network.cache_clear()
    return network


def write_vit_classifier(directory, seed=0):
    """The checkpoint has no pooler, so AutoModel initializes one randomly."""
    config = transformers.ViTConfig(intermediate_size=32, **TRANSFORMER_OPTIONS)
    return write_network(directory, config, seed, transformers.AutoModelForImageClassification)


@pytest.fixture
def network_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "get_cache_directory", lambda name: tmp_path / name)
    write_network(tmp_path / "network")
    return tmp_path / "network"


@pytest.fixture
def batch_sizes(monkeypatch):
    """The size of each batch that a network embeds."""
    sizes = []
    embed_batch = ImageNetwork.embed_batch

    def record_batch(network, inputs):
        sizes.append(len(inputs))
        return embed_batch(network, inputs)

    monkeypatch.setattr(ImageNetwork, "embed_batch", record_batch)
    return sizes


@pytest.mark.parametrize(
    "config",
    [
        DINOV2_CONFIG,
        transformers.ResNetConfig(hidden_sizes=[16], depths=[1], embedding_size=8),
        transformers.SwinConfig(embed_dim=8, depths=[1], num_heads=[1], initializer_range=0.2),  # no class token
    ],
)
def test_embeddings_are_the_normalized_pooler_output(network_directory, config):
    network = write_network(network_directory, config)
    pixels = torch.tensor((IMAGES / 255 - MEAN) / STD, dtype=torch.float32).permute(0, 3, 1, 2)
    expected = torch.nn.functional.normalize(network(pixels).pooler_output.flatten(1)).detach().numpy()
    [encoder] = make_steps(f"dinov2:{network_directory}")
    assert_allclose(encoder.transform(IMAGES), expected, atol=0.02)


def test_images_may_differ_in_size_dtype_and_mode(network_directory):
    gray = IMAGES[0, ..., 0]
    variants = [gray, gray / 255, Image.fromarray(gray).convert("RGBA"), gray[:1, :90], np.zeros_like(gray)]
    encoder = DINOv2(str(network_directory))
    rows = encoder.transform(variants)
    assert_array_equal(rows[[1, 2]], rows[[0, 0]])
    assert_allclose(np.linalg.norm(rows, axis=1), 1, rtol=1e-5)
    assert encoder.transform([]).shape == (0, 32)


def test_only_uncached_images_are_embedded(network_directory, batch_sizes):
    model_name = str(network_directory)
    first_rows = DINOv2(model_name).transform(IMAGES[:7])
    assert_array_equal(DINOv2(model_name).transform(IMAGES)[:7], first_rows)
    assert batch_sizes == [7, 1, 2]
    DINOv2(model_name, cache=False).transform(IMAGES[:3])
    DINOv2(model_name, side=112).transform(IMAGES[:4])
    assert batch_sizes[3:] == [3, 4]


def test_a_corrupt_cache_is_ignored(network_directory, tmp_path):
    encoder = DINOv2(str(network_directory))
    expected = encoder.transform(IMAGES)
    [database_path] = (tmp_path / "embeddings").iterdir()
    database_path.write_bytes(b"corrupt" * 1000)
    assert_array_equal(encoder.transform(IMAGES), expected)


@pytest.mark.parametrize("write_checkpoint", [write_network, write_vit_classifier])
def test_a_saved_model_accepts_the_same_weights_and_rejects_others(network_directory, tmp_path, write_checkpoint):
    model_path = tmp_path / "photos.nearkin"
    write_checkpoint(network_directory)
    model = make_pipeline(DINOv2(str(network_directory), device="cpu"), nearkin.KNeighborsClassifier(1))
    nearkin.save(model.fit(IMAGES, LABELS), model_path)
    original_rows = model[0].transform(IMAGES)

    load_image_network.cache_clear()
    loaded = nearkin.load(model_path)
    assert loaded[0].device is None
    assert loaded.predict(IMAGES).tolist() == LABELS

    write_checkpoint(network_directory, seed=1)
    with pytest.raises(InputError, match="other weights"):
        nearkin.load(model_path).predict(IMAGES)
    assert not np.allclose(DINOv2(str(network_directory)).transform(IMAGES), original_rows, atol=0.05)


def test_a_first_format_fingerprint_is_skipped_only_if_it_covers_random_weights(network_directory):
    encoder = DINOv2(str(network_directory))
    encoder.restore_state({"fingerprint": "0" * 32})
    with pytest.raises(InputError, match="other weights"):
        encoder.transform(IMAGES)
    write_vit_classifier(network_directory)
    with pytest.warns(UserWarning, match="cannot verify"):
        assert encoder.transform(IMAGES).shape == (10, 32)


def test_truncated_weights_pickled_weights_and_a_missing_directory_are_rejected(network_directory):
    def assert_loading_fails():
        with pytest.raises(InputError, match="could not be loaded"):
            DINOv2(str(network_directory)).fit(IMAGES)

    state_dict = write_network(network_directory).state_dict()
    weights_path = network_directory / "model.safetensors"
    weights_path.write_bytes(weights_path.read_bytes()[:1000])
    assert_loading_fails()
    weights_path.unlink()
    torch.save(state_dict, network_directory / "pytorch_model.bin")
    assert_loading_fails()
    shutil.rmtree(network_directory)
    assert_loading_fails()


@pytest.mark.parametrize(("device", "message"), [("cuda", "requires a CUDA GPU"), ("gpu", 'must be "cpu", "cuda"')])
def test_an_unavailable_device_raises_a_one_line_error(network_directory, monkeypatch, device, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(InputError, match=rf"\A.*{message}.*\Z"):
        DINOv2(str(network_directory), device=device).fit(IMAGES)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")
def test_cuda_embeddings_match_cpu_embeddings(network_directory):
    expected = DINOv2(str(network_directory), cache=False).fit_transform(IMAGES)
    assert_allclose(DINOv2(str(network_directory), cache=False, device="cuda").transform(IMAGES), expected, atol=0.02)
