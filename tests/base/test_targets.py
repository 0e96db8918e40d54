import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import compute_class_weight

from nearkin.base.targets import ClassTargets, compute_balanced_class_weights

LABEL_LISTS = st.lists(st.text("abc", max_size=3), min_size=1, max_size=12)


def assert_encodes(targets, labels):
    classes, codes = np.unique(labels, return_inverse=True)
    assert_array_equal(targets.classes[0], classes)
    assert_array_equal(targets.codes[0], codes)


@pytest.mark.parametrize("dtypes", [(str, str), (object, object), (object, str), (str, object)])
@given(LABEL_LISTS, LABEL_LISTS)
def test_concatenating_equals_encoding_all_labels(dtypes, old_labels, new_labels):
    old_targets = ClassTargets.from_array(np.array(old_labels, dtypes[0]))
    new_targets = ClassTargets.from_array(np.array(new_labels, dtypes[1]))
    assert_encodes(old_targets.concatenate(new_targets), old_labels + new_labels)


@given(LABEL_LISTS)
def test_selecting_rows_equals_encoding_their_labels(labels):
    assert_encodes(ClassTargets.from_array(np.array(labels)).select_rows(slice(None, None, 2)), labels[::2])


def test_adding_a_label_compares_it_with_few_classes():
    class CountingLabel(str):
        comparison_count = 0

        def __lt__(self, other):
            CountingLabel.comparison_count += 1
            return super().__lt__(other)

    labels = np.array([CountingLabel(number) for number in range(5000)], object)
    targets = ClassTargets.from_array(labels[1:])
    CountingLabel.comparison_count = 0
    assert len(targets.concatenate(ClassTargets.from_array(labels[:1])).classes[0]) == 5000
    assert CountingLabel.comparison_count < 100


def test_balanced_class_weights_equal_scikit_learns():
    codes = np.array([0, 0, 0, 2, 2, 3])
    expected = compute_class_weight("balanced", classes=np.array([0, 2, 3]), y=codes)
    assert_allclose(compute_balanced_class_weights(codes, 4), np.insert(expected, 1, 0))
