"""Choosing an instruction set, and the microkernels of processors other than this machine's."""

import re
import shutil
import subprocess

import pytest
from numba.core.codegen import get_host_cpu_features
from support.cross_compilation import (
    ARM_ASSEMBLER,
    ARM_EMULATOR,
    ARM_LINKER,
    ARM_TRIPLE,
    ArmEmulator,
    compile_microkernels,
)
from support.microkernels import NativeMachine, check_microkernel

from nearkin.simd.instruction_sets import INSTRUCTION_SETS, find_instruction_sets
from nearkin.simd.microkernel import Microkernel, get_microkernel

INSTRUCTION_SETS_BY_NAME = {instruction_set.name: instruction_set for instruction_set in INSTRUCTION_SETS}
X86_TRIPLE = "x86_64-unknown-linux-gnu"
X86_DISASSEMBLER = "x86_64-linux-gnu-objdump"
VEX_PREFIX = "c4"
EVEX_PREFIX = "62"
LINUX_ARM_FEATURES = "+aes,+crc,+fp-armv8,+lse,+neon,+sha2"  # LLVM's host detection never lists dotprod


def test_every_instruction_set_is_covered_by_a_test():
    assert set(INSTRUCTION_SETS_BY_NAME) == {"avx512-vnni", "avx-vnni", "avx2", "arm-dot", "portable"}


@pytest.mark.parametrize(
    ("triple", "processor", "feature_list", "expected"),
    [
        (ARM_TRIPLE, "neoverse-n1", LINUX_ARM_FEATURES, "arm-dot"),
        (ARM_TRIPLE, "neoverse-v2", LINUX_ARM_FEATURES, "arm-dot"),
        (ARM_TRIPLE, "cortex-a76", LINUX_ARM_FEATURES, "arm-dot"),
        (ARM_TRIPLE, "cortex-a72", LINUX_ARM_FEATURES, "portable"),
        (ARM_TRIPLE, "generic", LINUX_ARM_FEATURES, "portable"),
        (ARM_TRIPLE, "generic", "+dotprod", "arm-dot"),
        (ARM_TRIPLE, "neoverse-n1", "-dotprod", "portable"),
        ("arm64-apple-darwin24.0.0", "apple-m1", "", "arm-dot"),
        (X86_TRIPLE, "alderlake", "+avx2,+avxvnni,-avx512bw,-avx512vnni", "avx-vnni"),
        (X86_TRIPLE, "x86-64", "", "portable"),
    ],
)
def test_the_fastest_instruction_set_of_a_target_is_chosen(triple, processor, feature_list, expected):
    assert find_instruction_sets(triple, processor, feature_list)[0].name == expected


@pytest.mark.skipif(
    not all(map(shutil.which, (ARM_ASSEMBLER, ARM_LINKER, ARM_EMULATOR))),
    reason="needs qemu-user and binutils-aarch64-linux-gnu",
)
@pytest.mark.parametrize(("name", "processor"), [("arm-dot", "neoverse-n1"), ("portable", "cortex-a72")])
def test_arm_microkernels_are_correct_under_emulation(name, processor, tmp_path):
    instruction_set = INSTRUCTION_SETS_BY_NAME[name]
    emulator = ArmEmulator(instruction_set, processor, tmp_path)
    for operation in instruction_set.accumulate_ops:
        check_microkernel(emulator, Microkernel(instruction_set, operation))


@pytest.mark.skipif(
    not {"+avx512vl", "+avx512vnni"} <= set(get_host_cpu_features().split(",")), reason="needs AVX-512 VNNI"
)
def test_avx_vnni_microkernels_are_correct_in_their_avx512_encoding():
    instruction_set = INSTRUCTION_SETS_BY_NAME["avx-vnni"]
    for operation in instruction_set.accumulate_ops:
        check_microkernel(NativeMachine(), get_microkernel(instruction_set, operation))


@pytest.mark.skipif(not shutil.which(X86_DISASSEMBLER), reason="needs binutils for x86-64")
def test_avx_vnni_microkernels_for_alder_lake_contain_no_avx512_instruction(tmp_path):
    object_code, _ = compile_microkernels(INSTRUCTION_SETS_BY_NAME["avx-vnni"], X86_TRIPLE, "alderlake")
    (tmp_path / "microkernels.o").write_bytes(object_code)
    listing = subprocess.check_output([X86_DISASSEMBLER, "-dw", tmp_path / "microkernels.o"], text=True)
    instructions = re.findall(r"^ *[0-9a-f]+:\t(\w\w)[^\t]*\t(.*)", listing, re.MULTILINE)
    assert {prefix for prefix, text in instructions if "vpdpbusd" in text} == {VEX_PREFIX}
    assert [
        text for prefix, text in instructions if prefix == EVEX_PREFIX or re.search(r"zmm|%k\d|\(bad\)", text)
    ] == []
