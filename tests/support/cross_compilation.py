"""Compiling microkernels for another processor, and running the Arm ones under qemu-user."""

import struct
import subprocess

import numpy as np
from llvmlite import binding, ir

from nearkin.simd.ir_builder import I64
from nearkin.simd.microkernel import FUNCTION_TYPE, QUERIES_PER_TILE, Microkernel, emit_microkernel

ARM_TRIPLE = "aarch64-unknown-linux-gnu"
ARM_ASSEMBLER = "aarch64-linux-gnu-as"
ARM_LINKER = "aarch64-linux-gnu-ld"
ARM_EMULATOR = "qemu-aarch64"
MEMORY_ADDRESS = 0x1000_0000
CALL_RECORD = struct.Struct("<6qd")  # the function's 1-based index in the table, then its arguments
CALL_LIST_SIZE = 32 * CALL_RECORD.size
# Reads a memory image from standard input, makes the calls listed at its start up to a function index of 0, and
# writes the image to standard output. System calls 63, 64 and 93 are read, write and exit.
DRIVER_SOURCE = """
    .global _start
_start:
    ldr x19, =memory
    mov x20, 0
1:  mov x0, 0; add x1, x19, x20; mov x2, 1 << 20; mov x8, 63; svc 0
    add x20, x20, x0
    cmp x0, 0; b.gt 1b
    mov x21, x19
2:  ldp x9, x0, [x21]; ldp x1, x2, [x21, 16]; ldp x3, x4, [x21, 32]; ldr d0, [x21, 48]
    cbz x9, 3f
    ldr x10, =table - 8; ldr x9, [x10, x9, lsl 3]; blr x9
    add x21, x21, 56; b 2b
3:  mov x0, 1; mov x1, x19; mov x2, x20; mov x8, 64; svc 0
    add x19, x19, x0; subs x20, x20, x0; b.gt 3b
    mov x0, 0; mov x8, 93; svc 0
    .data
table: .quad {function_names}
    .bss
memory: .skip 1 << 26
"""


def compile_microkernels(instruction_set, triple, processor):
    """Return the optimized object code of all microkernels of `instruction_set`, and their function names."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(triple)
    machine = target.create_target_machine(processor, opt=3, reloc="static", codemodel="small")
    source = ir.Module()
    source.triple = triple
    source.data_layout = str(machine.target_data)
    function_names = []
    for operation in instruction_set.accumulate_ops:
        for query_count in (QUERIES_PER_TILE, 1):
            function = ir.Function(source, FUNCTION_TYPE, f"{operation}_{query_count}")
            builder = ir.IRBuilder(function.append_basic_block())
            emit_microkernel(builder, Microkernel(instruction_set, operation), query_count, list(function.args))
            builder.ret(I64(0))
            function_names.append(function.name)
    module = binding.parse_assembly(str(source))
    pass_builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
    pass_builder.getModulePassManager().run(module, pass_builder)
    return machine.emit_object(module), function_names


class ArmEmulator:
    """Runs one instruction set's microkernels on an emulated processor. See `support.microkernels.NativeMachine`."""

    def __init__(self, instruction_set, processor, build_directory):
        object_code, self._function_names = compile_microkernels(instruction_set, ARM_TRIPLE, processor)
        (build_directory / "microkernels.o").write_bytes(object_code)
        driver_source = DRIVER_SOURCE.format(function_names=", ".join(self._function_names))
        subprocess.run([ARM_ASSEMBLER, "-o", "driver.o"], input=driver_source.encode(), cwd=build_directory, check=True)
        link_command = [ARM_LINKER, f"-Tbss={MEMORY_ADDRESS:#x}", "driver.o", "microkernels.o", "-o", "driver"]
        subprocess.run(link_command, cwd=build_directory, check=True)
        self._command = [ARM_EMULATOR, "-cpu", processor, build_directory / "driver"]
        self._input_image = bytearray(CALL_LIST_SIZE)
        self._output_image = b""

    def upload(self, array):
        address = MEMORY_ADDRESS + len(self._input_image)
        self._input_image.extend(array.tobytes())
        return address

    def run_calls(self, microkernel, calls):
        for call_index, (query_count, arguments) in enumerate(calls):
            function_index = 1 + self._function_names.index(f"{microkernel.operation}_{query_count}")
            CALL_RECORD.pack_into(self._input_image, call_index * CALL_RECORD.size, function_index, *arguments)
        process = subprocess.run(self._command, input=self._input_image, capture_output=True, check=True)
        self._output_image = process.stdout
        self._input_image = bytearray(CALL_LIST_SIZE)

    def download(self, address, template):
        values = np.frombuffer(self._output_image, template.dtype, template.size, address - MEMORY_ADDRESS)
        return values.reshape(template.shape)
