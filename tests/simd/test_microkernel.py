"""Every microkernel that this machine can run, against NumPy."""

import numpy as np
import pytest
from support.microkernels import NativeMachine, assert_masks_are_correct, check_microkernel, generate_codes

from nearkin.simd.instruction_sets import get_supported_instruction_sets
from nearkin.simd.microkernel import MAX_MASK_ONLY_COLUMNS, QUERIES_PER_TILE, get_microkernel

MICROKERNELS = [
    get_microkernel(instruction_set, operation)
    for instruction_set in get_supported_instruction_sets()
    for operation in instruction_set.accumulate_ops
]


@pytest.mark.parametrize("microkernel", MICROKERNELS, ids=lambda item: f"{item.instruction_set.name}-{item.operation}")
def test_scores_and_masks_are_correct_at_boundary_shapes(microkernel):
    check_microkernel(NativeMachine(), microkernel)


@pytest.mark.parametrize("instruction_set", get_supported_instruction_sets(), ids=lambda item: item.name)
@pytest.mark.parametrize("column_count", [1, 64, MAX_MASK_ONLY_COLUMNS])
def test_dot_product_mask_is_correct_at_extreme_thresholds_and_column_counts(instruction_set, column_count):
    microkernel = get_microkernel(instruction_set, "dot")
    random = np.random.default_rng(1)
    X = generate_codes(microkernel, random, (128, column_count), is_query=False)
    Q = generate_codes(microkernel, random, (QUERIES_PER_TILE, column_count), is_query=True)
    scores = np.array([((X - query) ** 2).sum(axis=1) for query in Q])
    thresholds = np.array([2**32, 0, *np.sort(scores)[2:, 40]])
    assert_masks_are_correct(NativeMachine(), microkernel, X, Q, scores, thresholds)
