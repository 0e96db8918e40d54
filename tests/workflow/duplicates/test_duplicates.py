import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

import nearkin
from nearkin import InputError
from nearkin.data import Dataset, Schema
from nearkin.workflow.duplicates import find_duplicate_groups, find_overlap


def make_dataset(X, kind=None):
    kind = kind or ("table" if isinstance(X, pd.DataFrame) else "vectors" if X[0].ndim == 1 else "images")
    return Dataset(X, None, Schema(kind, X[0].shape if kind == "images" else X.shape[1:]))


def make_photos(count, seed=0):
    """Return smooth random RGB images."""
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(count, 32, 32, 3)), (0, 3, 3, 1))
    return np.clip(128 + 50 * fields / fields.std(), 0, 255).astype(np.uint8)


def make_embeddings(count, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, 128)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def recompress_images(images, seed=0, restore_size=True):
    """Resize each image to between half and double size, and save it as a JPEG of quality 50 to 90."""
    rng = np.random.default_rng(seed)
    copies = []
    for pixels in images:
        side = round(len(pixels) * rng.choice([0.5, 0.7, 1, 1.4, 2]))
        stream = io.BytesIO()
        Image.fromarray(pixels).resize((side, side)).save(stream, "JPEG", quality=int(rng.integers(50, 91)))
        copy = Image.open(stream)
        copies.append(np.asarray(copy.resize(pixels.shape[:2], Image.Resampling.BILINEAR) if restore_size else copy))
    return np.array(copies) if restore_size else copies


def assert_finds_planted_copies(originals, copies):
    """`copies` are of the first originals. At least 98% must be found, and at most 1% of the groups may be false."""
    rows = [*originals, *copies] if isinstance(copies, list) else np.concatenate([originals, copies])
    result = find_duplicate_groups(make_dataset(rows))
    assert np.mean(result.group_ids[: len(copies)] == result.group_ids[len(originals) :]) >= 0.98
    assert np.mean([np.ptp(group % len(originals)) > 0 for group in result.list_groups()]) <= 0.01


@pytest.mark.parametrize("name", ["cifar10", "fashion-mnist", "mnist"])
def test_recompressed_real_images_are_grouped(dataset_directory, name):
    images = nearkin.read(name).X[:1000]
    assert_finds_planted_copies(images, recompress_images(images))


@pytest.mark.parametrize(("image_count", "copy_count"), [(10, 10), (400, 400), (400, 5), (3000, 300)])
def test_recompressed_images_are_grouped_at_any_fraction_of_copies(image_count, copy_count):
    images = make_photos(image_count)
    assert_finds_planted_copies(images, recompress_images(images[:copy_count]))


def test_images_that_keep_their_own_sizes_are_grouped():
    images = make_photos(100)
    assert_finds_planted_copies(images, recompress_images(images, restore_size=False))


def test_many_recompressed_copies_of_one_image_form_one_group():
    images = make_photos(300)
    result = find_duplicate_groups(make_dataset(np.concatenate([images, recompress_images([images[7]] * 60)])))
    [group] = result.list_groups()
    assert_array_equal(group, [7, *range(300, 360)])
    assert not result.is_exact(group)


def test_images_of_equal_luminance_but_other_colors_are_distinct():
    masks = make_photos(50)[..., :1] > 128
    red, green = (np.where(masks, color, 0).astype(np.uint8) for color in ([255, 0, 0], [0, 130, 0]))
    assert find_duplicate_groups(make_dataset(np.concatenate([red, green]))).duplicate_count == 0


def test_compact_classes_are_not_duplicates():
    noise = np.random.default_rng(0).integers(20, size=(36, 16, 16))
    images = (np.repeat([20, 110, 200], 12)[:, None, None] + noise).astype(np.uint8)
    assert find_duplicate_groups(make_dataset(images)).duplicate_count == 0
    assert find_duplicate_groups(nearkin.read("digits")).duplicate_count == 0


@pytest.mark.parametrize("row_count", [200, 5000])
@pytest.mark.parametrize("noise_norm", [6e-7, 3e-3])
def test_recomputed_embeddings_are_grouped(row_count, noise_norm):
    embeddings = make_embeddings(row_count)
    assert_finds_planted_copies(embeddings, embeddings[:200] + noise_norm * make_embeddings(200, seed=1))


def test_embeddings_that_were_all_recomputed_many_times_are_grouped():
    embeddings = np.tile(make_embeddings(20), (50, 1)) + 6e-7 * make_embeddings(1000, seed=1)
    assert_array_equal(find_duplicate_groups(make_dataset(embeddings)).group_ids, np.arange(1000) % 20)


def test_one_embedding_recomputed_for_every_other_row_is_one_group():
    embeddings = make_embeddings(4000)
    embeddings[::2] = embeddings[0] + 6e-7 * embeddings[::2]
    [group] = find_duplicate_groups(make_dataset(embeddings)).list_groups()
    assert_array_equal(group, range(0, 4000, 2))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_near_duplicates_are_invariant_to_scale(scale):
    embeddings = make_embeddings(200).astype(np.float64)
    assert_finds_planted_copies(scale * embeddings, scale * (embeddings + 1e-3 * make_embeddings(200, seed=1)))


@pytest.mark.parametrize(("factor", "offset"), [(1e3, 0), (1e9, 0), (1, 1e9)])
def test_one_column_of_large_values_creates_no_duplicates(factor, offset):
    X = make_embeddings(3000).astype(np.float64)
    X[:, 0] = X[:, 0].round(2) * factor + offset
    assert find_duplicate_groups(make_dataset(X)).duplicate_count == 0


@pytest.mark.parametrize("copy_count", [2, 4, 100])
def test_identical_embeddings_are_grouped_however_many(copy_count):
    result = find_duplicate_groups(make_dataset(np.tile(make_embeddings(30), (copy_count, 1))))
    assert_array_equal(result.group_ids, np.arange(30 * copy_count) % 30)
    assert result.near_duplicate_count == 0
    assert all(result.is_exact(group) for group in result.list_groups())


@given(arrays(np.float32, st.tuples(st.integers(1, 30), st.integers(1, 3)), elements=st.sampled_from([-0.0, 0, 1])))
def test_threshold_zero_groups_exactly_the_equal_rows(X):
    expected = (X[:, None] == X).all(axis=2).argmax(axis=1)
    assert_array_equal(find_duplicate_groups(make_dataset(X), threshold=0).group_ids, expected)
    assert_array_equal(find_duplicate_groups(make_dataset(pd.DataFrame(X)), threshold=0).group_ids, expected)


def test_mapped_vectors_are_grouped_equally_under_a_small_memory_budget(tmp_path):
    rows = np.random.default_rng(0).integers(200, size=(3000, 300), dtype=np.uint8)
    rows[-100:] = rows[:100] + np.eye(100, 300, dtype=np.uint8)
    np.save(tmp_path / "rows.npy", rows)
    dataset = make_dataset(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    expected = find_duplicate_groups(dataset)
    assert expected.near_duplicate_count == 100
    assert_array_equal(find_duplicate_groups(dataset, memory=10**6).group_ids, expected.group_ids)


def test_images_are_matched_equally_under_a_small_memory_budget():
    images = make_photos(2500)
    train = make_dataset(np.concatenate([images, recompress_images(images[:50])]))
    test = make_dataset(recompress_images(images[100:200]))
    assert_array_equal(find_duplicate_groups(train, memory=10**6).group_ids, find_duplicate_groups(train).group_ids)
    assert_array_equal(find_overlap(train, test, memory=10**6).train_indices, range(100, 200))


def test_an_explicit_threshold_is_applied():
    embeddings = make_embeddings(300)
    dataset = make_dataset(np.concatenate([embeddings, embeddings[:10] + 0.2 * make_embeddings(10, seed=1)]))
    assert [find_duplicate_groups(dataset, threshold).duplicate_count for threshold in (None, 0.3)] == [0, 10]


@pytest.mark.parametrize("threshold", [-0.1, 1, float("nan")])
def test_a_threshold_out_of_range_is_rejected(threshold):
    with pytest.raises(InputError, match="duplicate_threshold"):
        find_duplicate_groups(make_dataset(make_embeddings(5)), threshold)


@pytest.mark.parametrize(("row_count", "column_count", "value_count"), [(1000, 1, 90), (5000, 2, 2), (3000, 6, 5)])
def test_repeats_among_few_possible_rows_are_chance(row_count, column_count, value_count):
    codes = np.random.default_rng(0).integers(value_count, size=(row_count, column_count))
    table = pd.DataFrame(codes)
    for dataset in make_dataset(table), make_dataset(codes):
        result = find_duplicate_groups(dataset)
        assert (result.duplicate_count, result.chance_repeat_count) == (0, table.duplicated().sum())
        assert len(find_overlap(dataset.take(slice(500)), dataset.take(slice(500, None)))) == 0


def test_repeats_of_one_hot_rows_are_chance():
    codes = np.random.default_rng(0).integers(12, size=(5000, 2))
    assert find_duplicate_groups(make_dataset(np.eye(12)[codes].reshape(5000, -1))).duplicate_count == 0


def test_copied_records_with_missing_values_and_categories_are_grouped():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"size": rng.normal(size=200), "weight": np.nan, "color": rng.choice(["red", None], 200)})
    table = pd.concat([table] * 3).astype({"color": "category"})
    assert_array_equal(find_duplicate_groups(make_dataset(table)).group_ids, np.arange(600) % 200)


def test_sentences_that_differ_in_case_or_spacing_are_grouped():
    sentences = pd.DataFrame({"text": ["Where is my card?", "Close my account", "where is  my CARD? "]})
    assert_array_equal(find_duplicate_groups(make_dataset(sentences, "text")).group_ids, [0, 1, 0])


@pytest.mark.parametrize(
    ("path", "label", "expected_count"),
    [
        ("tables/winequality-red.csv", "quality", 240),
        ("tables/titanic.csv", "Survived", 0),
        ("benchmark_tables/letter.csv", "target", 0),
        ("benchmark_tables/coil2000.csv", "target", 0),
        ("benchmark_tables/adult.csv", "target", 0),
    ],
)
def test_real_tables_are_grouped_only_where_records_were_copied(shared, path, label, expected_count):
    dataset = nearkin.read(shared / "data" / path, label=label)
    assert find_duplicate_groups(dataset).duplicate_count == expected_count
    doubled = dataset.take(np.tile(np.arange(len(dataset)), 2))
    assert find_duplicate_groups(doubled).duplicate_count >= len(dataset)


def test_overlap_pairs_test_images_with_their_training_originals():
    train = make_dataset(make_photos(300))
    test_images = np.concatenate([make_photos(20, seed=1), train.X[[9]], recompress_images(train.X[:30])])
    overlap = find_overlap(train, replace(train, X=test_images))
    assert_array_equal(overlap.test_indices, np.arange(20, 51))
    assert_array_equal(overlap.train_indices, [9, *range(30)])
    assert_array_equal(overlap.is_exact, [True] + [False] * 30)


def test_overlap_ignores_the_dtype_and_duplicates_within_the_test_set():
    embeddings = make_embeddings(5000)
    test = make_dataset(embeddings[[*range(2000, 5000), 4000, 3]].astype(np.float64))
    overlap = find_overlap(make_dataset(embeddings[:2000]), test)
    assert (overlap.test_indices.tolist(), overlap.train_indices.tolist()) == ([3001], [3])
    assert overlap.is_exact.all()
