import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from nearkin.workflow.model_selection.folds import choose_cv_strategy
from nearkin.workflow.model_selection.grouping import merge_groups, rank_times
from nearkin.workflow.model_selection.splitting import SplitKeys, assign_stratified_folds, split_train_test

class_sizes = st.lists(st.integers(1, 40), min_size=1, max_size=8)
seeds = st.integers(0, 99)


def make_keys(sizes):
    y = np.repeat(np.arange(len(sizes)), sizes)
    return SplitKeys(y, False, np.arange(len(y)))


def choose_folds(keys, seed=0, allow_leave_one_out=False):
    options = {"column_count": 1, "fold_count": None, "seed": seed, "allow_leave_one_out": allow_leave_one_out}
    return choose_cv_strategy(keys, **options).folds


@given(class_sizes, st.integers(2, 10), seeds)
def test_folds_are_balanced_in_total_and_in_each_class(sizes, fold_count, seed):
    keys = make_keys(sizes)
    fold_ids = assign_stratified_folds(keys, fold_count, seed)
    for ids in (fold_ids, *(fold_ids[keys.targets == label] for label in range(len(sizes)))):
        assert np.ptp(np.bincount(ids, minlength=fold_count)) <= 1


@given(class_sizes, st.floats(0.1, 0.5), seeds)
def test_test_set_is_stratified_and_leaves_every_class_in_training(sizes, test_fraction, seed):
    keys = make_keys(sizes)
    train_indices, test_indices = split_train_test(keys, test_fraction, seed)
    assume(max(sizes) > 1)
    assert sorted([*train_indices, *test_indices]) == list(range(sum(sizes)))
    assert len(set(keys.targets[train_indices])) == len(sizes)
    test_sizes = np.bincount(keys.targets[test_indices], minlength=len(sizes))
    assert np.abs(test_sizes - test_fraction * np.array(sizes)).max() < 2


@given(st.integers(6, 200), st.sampled_from([None, 12, 1000]), st.booleans(), seeds)
def test_no_split_puts_a_group_or_the_future_in_training(group_count, time_count, is_regression, seed):
    rng = np.random.default_rng(seed)
    time_ranks = None if time_count is None else rng.integers(time_count, size=200)
    keys = SplitKeys(rng.integers(3, size=200), is_regression, rng.integers(group_count, size=200), time_ranks)
    folds = [(np.flatnonzero(fold.is_train), fold.validation_indices) for fold in choose_folds(keys, seed)]
    assert folds
    for train_indices, test_indices in [split_train_test(keys, 0.2, seed), *folds]:
        assert len(train_indices) and len(test_indices)
        assert not set(keys.group_ids[train_indices]) & set(keys.group_ids[test_indices])
        if time_ranks is not None:
            assert time_ranks[train_indices].max() < time_ranks[test_indices].min()


@pytest.mark.parametrize("seed", range(10))
def test_group_that_holds_most_rows_stays_in_training(seed):
    keys = SplitKeys(np.zeros(100), False, np.maximum(np.arange(100), 79))
    assert len(split_train_test(keys, 0.2, seed)[1]) == 4


def test_merged_groups_are_connected_components():
    merged = merge_groups(np.array([0, 0, 1, 1, 2, 3]), np.array([0, 1, 1, 3, 4, 5]))
    assert len(set(merged[:4])) == 1 and len(set(merged)) == 3


def test_missing_time_ranks_first():
    assert rank_times(np.array(["2021", "NaT", "2020", "2021"], "datetime64[D]")).tolist() == [1, -1, 0, 1]


@pytest.mark.parametrize("allow_leave_one_out", [True, False])
def test_validation_rows_are_limited_and_stratified(allow_leave_one_out):
    [fold] = choose_folds(make_keys([150_000, 50_000]), allow_leave_one_out=allow_leave_one_out)
    assert len(fold.validation_indices) == 20_000 and np.sum(fold.validation_indices < 150_000) == 15_000


def test_regression_splits_are_stratified_by_target_and_depend_on_the_seed():
    keys = SplitKeys(np.arange(200) / 7, True, np.arange(200))
    test_sets = [split_train_test(keys, 0.2, seed)[1] for seed in (0, 1)]
    first_folds = [choose_folds(keys, seed)[0].validation_indices for seed in (0, 1)]
    for first, second in (test_sets, first_folds):
        assert len(np.intersect1d(first, second)) < 20
        assert np.bincount(first // 40).tolist() == [8] * 5
