"""SIMD code for the search kernels, generated as LLVM IR through llvmlite.

Functions named `emit_*` run at compile time: they append instructions to an IR builder. Intrinsics wrap such code so
that a Numba kernel can call it like a function.

ir_builder        Helpers for emitting vector IR
intrinsics        How an intrinsic is defined, and scalar ones such as prefetch and popcount
instruction_sets  The multiply-accumulate instruction of each processor family
microkernel       A tile of queries against packed rows, as in a BLIS matrix product
reductions        The distance between one pair of rows
bounding_boxes    One query against eight points or boxes of a kd-tree
sorted_insert     Branchless insertion into a top-k list
quantize          Scalar quantization of one row
"""
