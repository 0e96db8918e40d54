import numpy as np
import pytest

from nearkin import Index, InputError, read
from nearkin.neighbors.audit import audit


def test_the_most_contradicted_label_comes_first():
    X = np.array([0, 1, 2, 3, 4, 5, 20, 21, 22, 23, 24, 25.0])[:, None]
    labels = np.array(list("aabbaa" + "bbabbb"))
    suspects = audit(Index(X), labels, k=4).suspects
    assert suspects.rows[:3].tolist() == [8, 2, 3]
    assert suspects.suggested[:3].tolist() == ["b", "a", "a"]
    assert suspects.support[:3].tolist() == [1, 0.75, 0.75]
    assert suspects.agreement[:3].tolist() == [0, 0.25, 0.25]
    assert suspects.neighbours[0].tolist() == [7, 9, 6, 10]


def test_most_randomly_corrupted_labels_rank_first(dataset_directory):
    data = read("mnist")
    rng = np.random.default_rng(0)
    corrupted_rows = rng.choice(len(data), 600, replace=False)
    labels = data.y.copy()
    labels[corrupted_rows] = (labels[corrupted_rows] + rng.integers(1, 10, 600)) % 10
    assert np.isin(corrupted_rows, audit(Index(data.X), labels).suspects.rows[:1200]).mean() >= 0.9


def test_a_small_class_is_not_suspect_for_being_small():
    X = np.append(np.arange(20), [50, 51, 90])[:, None]
    assert audit(Index(X), ["big"] * 20 + ["pair", "pair", "single"]).suspects.rows.size == 0


def test_duplicates_are_grouped_completely_even_beyond_k():
    X = np.array([7, 1, 7, 2, 1, 7, 7, 3])[:, None]
    result = audit(Index(X), test=[[5], [1], [7]])
    assert [group.tolist() for group in result.duplicates] == [[0, 2, 5, 6], [1, 4]]
    assert result.overlap.tolist() == [[1, 1], [2, 0]]
    assert result.suspects is None


def test_clean_data_gives_an_empty_audit():
    result = audit(Index([[0], [1], [8], [9]]), [0, 0, 1, 1])
    assert (len(result.suspects.rows), result.duplicates, len(result.overlap)) == (0, [], 0)


def test_one_row_or_the_wrong_number_of_labels_is_rejected():
    with pytest.raises(InputError, match="at least 2"):
        audit(Index([[0]]), [0])
    with pytest.raises(InputError, match="2 rows"):
        audit(Index([[0], [1]]), [0])


def test_mislabeled_copies_confirm_each_other_only_without_groups():
    X = np.array([0, 1, 2, 3, 2.5, 2.5, 2.5, 2.5, 20, 21, 22, 23])[:, None]
    labels = list("aaaa" + "bbbb" + "bbbb")
    groups = [0, 1, 2, 3, 4, 4, 4, 4, 5, 6, 7, 8]
    assert not np.isin(audit(Index(X), labels, k=3).suspects.rows, [4, 5, 6, 7]).any()
    result = audit(Index(X, groups=groups), labels, k=3, groups=groups)
    assert np.isin([4, 5, 6, 7], result.suspects.rows).all()
    assert [group.tolist() for group in result.duplicates] == [[4, 5, 6, 7]]


def test_a_class_with_a_single_group_is_not_suspect():
    X = np.array([0, 1, 2, 3, 9, 10])[:, None]
    groups = list("abcdee")
    assert audit(Index(X, groups=groups), list("xxxxyy"), groups=groups).suspects.rows.size == 0
