"""The kernels compile for real GPUs, which Triton can do without one, to the instructions that exactness relies on."""

import re

import pytest

triton = pytest.importorskip("triton", reason="needs the cuda extra")
pytest.importorskip("torch", reason="needs the cuda extra")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource  # noqa: E402

from nearkin.search.backends.cuda import device, distances, encoder, scan  # noqa: E402

pytestmark = pytest.mark.skipif(device.IS_INTERPRETED, reason="TRITON_INTERPRET disables the compiler")
WARP_SIZE = 32
MIN_SHARED_MEMORY_BYTES = 99 * 1024  # per block, on compute capabilities 8.6 and 8.9


def compile_kernel(kernel, capability, types, constants, **options):
    """`types` lists the types of the arguments that are not in `constants`. Pointers are 16-byte aligned."""
    variable_names = [name for name in kernel.arg_names if name not in constants]
    type_by_name = dict(zip(variable_names, types.split(), strict=True))
    signature = {name: type_by_name.get(name, "constexpr") for name in kernel.arg_names}
    alignments = {(index,): [["tt.divisibility", 16]] for index, type_ in enumerate(signature.values()) if "*" in type_}
    source = ASTSource(kernel, signature, constants, alignments)
    return triton.compile(source, GPUTarget("cuda", capability, WARP_SIZE), options)


def compile_distance_kernel(capability, metric, dtype, **options):
    constants = {"METRIC": metric, "COLUMN_COUNT": 83, "BLOCK": distances.PAIRS_PER_PROGRAM}
    types = f"*{dtype} *{dtype} *i64 *i64 *fp64 i32"
    return compile_kernel(distances.distance_kernel, capability, types, constants, **options).asm["ptx"]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(("metric", "dtype"), [("euclidean", "fp32"), ("cosine", "bf16"), ("inner_product", "fp16")])
def test_distance_kernel_rounds_each_float64_operation(capability, metric, dtype):
    ptx = compile_distance_kernel(capability, metric, dtype, **distances.COMPILER_OPTIONS)
    instructions = set(re.findall(r"\b(?:add|sub|mul|div|sqrt|rsqrt|rcp|fma|mad)[.\w]*\.f64\b", ptx))
    # The assembler may fuse an addition or multiplication that has no explicit rounding mode.
    assert {"add.rn.f64", "mul.rn.f64"} <= instructions
    assert instructions <= {f"{name}.rn.f64" for name in ("add", "sub", "mul", "div", "sqrt")}
    assert ".ftz" not in ptx


def test_default_options_would_fuse_multiply_add():
    assert "fma.rn.f64" in compile_distance_kernel(90, "euclidean", "fp32")


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("query_count", "width", "has_groups"), [(1, 32, False), (1000, 128, True), (1000, 768, False)]
)
def test_scan_uses_int8_tensor_cores(capability, query_count, width, has_groups):
    config = scan.get_scan_config(query_count, width)
    constants = {
        "REQUIRES_SAME_GROUP": False,
        "WIDTH": width,
        "STEP": scan.get_column_step(width),
        "QUERY_BLOCK": config.query_block,
    }
    if not has_groups:
        constants |= {"query_groups": None, "row_groups": None}
    types = "*i8 *i8" + " *i32" * (5 if has_groups else 3) + " i32" * 3
    options = {"num_warps": config.warp_count, "num_stages": config.stage_count}
    kernel = compile_kernel(scan.minima_kernel, capability, types, constants, **options)
    assert re.search(r"mma\S*\.s32\.s8\.s8", kernel.asm["ptx"])
    assert capability == 90 or kernel.metadata.shared <= MIN_SHARED_MEMORY_BYTES


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("kernel", "types"),
    [
        (encoder.norm_kernel, "*u8 *fp64 *fp64 i32"),
        (encoder.quantize_kernel, "*bf16 *fp64 *fp64 *fp64 *fp64 *fp64 *i8 *i32 *fp64 i32"),
        (scan.bucket_scores_kernel, "*i8 *i8 *i32 *i64 *i64 *i32 i32"),
    ],
    ids=["norm", "quantize", "bucket_scores"],
)
def test_other_kernels_compile(capability, kernel, types):
    sizes = {"COLUMN_COUNT": 100, "WIDTH": 128, "STEP": 128, "DEPTH": 8, "BLOCK": 8}
    constants = {name: value for name, value in sizes.items() if name in kernel.arg_names}
    assert compile_kernel(kernel, capability, types, constants).asm["cubin"]
