import datetime
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest

from nearkin import InputError
from nearkin.base.serializable import export_labels, get_stored_array, restore_labels


def test_object_labels_survive_strict_json_with_their_types():
    date = datetime.date(2020, 2, 29)
    timestamp = datetime.datetime(2020, 2, 29, 1, 2, 3)
    labels = ["a", "猫", 2**70, 1.5, True, None, float("inf"), b"\0\xff", Decimal("1.10"), date, timestamp]
    text = json.dumps(export_labels(np.array(labels, object)), allow_nan=False)
    assert [(type(x), x) for x in restore_labels(json.loads(text))] == [(type(x), x) for x in labels]


def test_plain_labels_keep_their_dtype():
    assert restore_labels(export_labels(np.array([3, 1], np.uint8))).dtype == np.uint8


def test_a_label_of_an_unknown_type_is_rejected():
    with pytest.raises(InputError, match="frozenset"):
        export_labels([frozenset()])


@pytest.mark.parametrize("stored", [None, "ab", [["eval", "1"]], [["date", 3]], [["decimal", "x"]], [[]], [{}]])
def test_corrupt_labels_are_rejected(stored):
    with pytest.raises(InputError, match="corrupt"):
        restore_labels(stored)


@pytest.mark.parametrize("value", [None, [[1, 2]], np.zeros((1, 2)), np.zeros((1, 3), int), np.zeros(2, int)])
def test_an_array_of_the_wrong_dtype_or_shape_is_rejected(value):
    with pytest.raises(InputError, match='"codes"'):
        get_stored_array({"codes": value}, "codes", "iu", (None, 2))


def test_importing_loads_neither_numba_nor_scikit_learn():
    code = "import sys, nearkin.base.serializable; sys.exit('numba' in sys.modules or 'sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
