"""Calls a microkernel as its module documents, and checks it against NumPy. Nothing here uses the search package."""

import ctypes
import math
from dataclasses import dataclass, field

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.simd import microkernel as layout
from nearkin.simd.instruction_sets import NARROW_CODE_RANGE
from nearkin.simd.microkernel import QUERIES_PER_TILE, SLOT_FIELD_COUNT

MINKOWSKI_P = 2.5
MAX_WIDE_QUERY_CODE = 2000
MASK_ONLY_TOLERANCE = 2
# (row count, query count, column count), around the boundaries of panels, tiles and steps
SHAPES = [(1, 1, 1), (63, 5, 3), (64, 6, 4), (65, 7, 7), (129, 13, 9), (1030, 4, 65), (40, 2, 3072)]
MICROKERNEL_PROTOTYPE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6, ctypes.c_double)


@dataclass
class NativeMachine:
    """Runs microkernels in this process. `support.cross_compilation.ArmEmulator` has the same methods."""

    arrays: dict = field(default_factory=dict)

    def upload(self, array):
        """Copy `array` to the machine, and return its address."""
        array = array.copy()
        self.arrays[array.ctypes.data] = array
        return array.ctypes.data

    def run_calls(self, microkernel, calls):
        """`calls` lists (query count, arguments)."""
        for query_count, arguments in calls:
            address = microkernel.single_query_address if query_count == 1 else microkernel.tile_address
            MICROKERNEL_PROTOTYPE(address)(*arguments)

    def download(self, address, template):
        return self.arrays[address].reshape(template.shape)


def generate_codes(microkernel, random, shape, *, is_query):
    if microkernel.accumulate_op.row_dtype is np.float32:
        return random.normal(0, 9, shape).astype(np.float32)
    if microkernel.operation == "narrow_dot":
        min_code, max_code = -NARROW_CODE_RANGE, NARROW_CODE_RANGE
    elif microkernel.operation == "wide_dot" and is_query:
        min_code, max_code = -MAX_WIDE_QUERY_CODE, MAX_WIDE_QUERY_CODE
    else:
        min_code, max_code = -128, 127
    codes = random.integers(min_code, max_code + 1, shape)
    codes[0] = max_code if is_query else min_code  # the largest products, which must not saturate
    codes[-1] = max_code
    return codes


def pack_inputs(microkernel, X, Q):
    """Return the panels, the rows' squared norms, the query codes and the queries' squared norms."""
    op = microkernel.accumulate_op
    column_padding = (0, -X.shape[1] % op.columns_per_step)
    X = np.pad(X, [(0, -len(X) % microkernel.rows_per_panel), column_padding])
    Q = np.pad(Q, [(0, 0), column_padding])
    row_norms = (X * (X + 2 * op.query_offset)).sum(axis=1).astype(np.int64)  # cancels the offset in the dot product
    query_norms = (Q * Q).sum(axis=1).astype(np.int64)
    if microkernel.operation == "narrow_dot":
        row_norms = ((row_norms + 1) // 2).astype(np.uint16)
        query_norms //= 2
    else:
        row_norms = row_norms.astype(np.uint32)
    rows = (X + op.row_offset).astype(op.row_dtype)
    panels = rows.reshape(-1, microkernel.rows_per_panel, X.shape[1] // op.columns_per_step, op.columns_per_step)
    query_steps = (Q + op.query_offset).astype(op.query_dtype).reshape(len(Q), -1, op.columns_per_step)
    query_codes = query_steps.repeat(op.query_copies, axis=1).reshape(len(Q), -1)
    return panels.transpose(0, 2, 1, 3), row_norms, query_codes, query_norms


def run_microkernel(machine, microkernel, X, Q, thresholds, *, is_mask_only=False):
    """Return the uint32 scores and the boolean candidate mask, each of shape (query count, row count)."""
    panels, row_norms, query_codes, query_norms = pack_inputs(microkernel, X, Q)
    scores = np.zeros((len(Q), len(row_norms)), np.uint32)
    mask_bytes = np.zeros((len(Q), len(row_norms) // 8), np.uint8)
    scores_address = machine.upload(scores)
    mask_address = machine.upload(mask_bytes)

    query_indices = np.arange(len(Q))
    slots = np.zeros((len(Q), SLOT_FIELD_COUNT), np.int64)
    slots[:, layout.SLOT_CODES] = machine.upload(query_codes) + query_indices * query_codes[0].nbytes
    slots[:, layout.SLOT_SQUARED_NORM] = query_norms
    slots[:, layout.SLOT_THRESHOLD] = thresholds
    slots[:, layout.SLOT_SCORES] = 0 if is_mask_only else scores_address + query_indices * scores[0].nbytes
    slots[:, layout.SLOT_CANDIDATE_MASK] = mask_address + query_indices * mask_bytes[0].nbytes
    slots_address = machine.upload(slots)

    row_arguments = (machine.upload(panels), machine.upload(row_norms), *panels.shape[:2])
    calls = []
    start = 0
    while start < len(Q):
        query_count = QUERIES_PER_TILE if len(Q) - start >= QUERIES_PER_TILE else 1
        calls.append((query_count, (*row_arguments, slots_address + start * slots[0].nbytes, MINKOWSKI_P)))
        start += query_count
    machine.run_calls(microkernel, calls)

    mask = np.unpackbits(machine.download(mask_address, mask_bytes), axis=1, bitorder="little") > 0
    return machine.download(scores_address, scores)[:, : len(X)], mask[:, : len(X)]


def assert_scores_are_correct(operation, scores, X, Q):
    differences = abs(Q[:, None].astype(float) - X)
    exponent = {"sum": 1, "max": math.inf, "powers": MINKOWSKI_P}.get(operation.removeprefix("float_"), 2)
    expected = differences.max(axis=2) if exponent == math.inf else (differences**exponent).sum(axis=2)
    if operation == "narrow_dot":
        assert ((scores - expected // 2) % 2**16 <= expected % 2).all()
    elif operation == "float_powers":
        assert (0.75 * expected <= scores.view(np.float32)).all()
        assert (scores.view(np.float32) <= expected).all()
    elif operation.startswith("float"):
        assert_allclose(scores.view(np.float32), expected, rtol=(X.shape[1] + 64) * 2.0**-24)
    else:
        assert_array_equal(scores, expected % 2**32)


def assert_masks_are_correct(machine, microkernel, X, Q, scores, thresholds):
    is_within_threshold = scores <= thresholds[:, None]
    assert_array_equal(run_microkernel(machine, microkernel, X, Q, thresholds)[1], is_within_threshold)
    mask = run_microkernel(machine, microkernel, X, Q, thresholds, is_mask_only=True)[1]
    assert mask[is_within_threshold].all()
    assert not mask[scores > thresholds[:, None] + MASK_ONLY_TOLERANCE].any()


def check_microkernel(machine, microkernel):
    """Check the scores and both kinds of mask at each of `SHAPES`."""
    random = np.random.default_rng(0)
    for row_count, query_count, column_count in SHAPES:
        X = generate_codes(microkernel, random, (row_count, column_count), is_query=False)
        Q = generate_codes(microkernel, random, (query_count, column_count), is_query=True)
        scores, _ = run_microkernel(machine, microkernel, X, Q, thresholds=0)
        assert_scores_are_correct(microkernel.operation, scores, X, Q)
        thresholds = np.sort(scores, axis=1)[:, row_count // 3].astype(np.int64)
        assert_masks_are_correct(machine, microkernel, X, Q, scores, thresholds)
