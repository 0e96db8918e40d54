"""Makes NumPy allocate every array next to an unreadable page, so that an out-of-bounds access kills the process.

Importing this module installs the allocator. GUARD_PAGE names the guarded side of each array: "after" or "before".
As a pytest plugin: `pytest -p support.guard_pages`.
"""

import ctypes
import mmap
import os
import sys
import threading

import numba
import numpy as np
from numba import types

from nearkin.search.arrays import allocate_aligned

IS_GUARD_AFTER = os.environ["GUARD_PAGE"] == "after"
PAGE_SIZE = mmap.PAGESIZE
MAPPING_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
READ_WRITE = mmap.PROT_READ | mmap.PROT_WRITE
NO_ACCESS = 0
SET_HANDLER_API_INDEX = 304  # PyDataMem_SetHandler in NumPy's C API table
WORD = types.intp

# A mapping holds a header page, a guard page, the data pages and another guard page. The header has two words.
MAPPING_SIZE_FIELD = 0
DATA_SIZE_FIELD = 1


def declare_libc_function(name, argument_count):
    return types.ExternalFunction(name, WORD(*[WORD] * argument_count))


libc_mmap = declare_libc_function("mmap", 6)
libc_mprotect = declare_libc_function("mprotect", 3)
libc_munmap = declare_libc_function("munmap", 2)
libc_memcpy = declare_libc_function("memcpy", 3)


@numba.extending.intrinsic
def cast_to_pointer(_context, address):
    pointer_type = types.CPointer(WORD)

    def generate_code(context, builder, _signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(pointer_type))

    return pointer_type(WORD), generate_code


@numba.njit
def get_mapping_address(data):
    return data - data % PAGE_SIZE - 2 * PAGE_SIZE


@numba.cfunc(WORD(WORD, WORD))
def guarded_malloc(_context, size):
    occupied_size = max(size, 1)
    data_pages_size = (occupied_size + PAGE_SIZE - 1) // PAGE_SIZE * PAGE_SIZE
    mapping_size = data_pages_size + 3 * PAGE_SIZE
    mapping = libc_mmap(0, mapping_size, READ_WRITE, MAPPING_FLAGS, -1, 0)
    if mapping == -1:
        return 0
    data_pages = mapping + 2 * PAGE_SIZE
    libc_mprotect(data_pages - PAGE_SIZE, PAGE_SIZE, NO_ACCESS)
    libc_mprotect(data_pages + data_pages_size, PAGE_SIZE, NO_ACCESS)
    header = cast_to_pointer(mapping)
    header[MAPPING_SIZE_FIELD] = mapping_size
    header[DATA_SIZE_FIELD] = size
    return data_pages + data_pages_size - occupied_size if IS_GUARD_AFTER else data_pages


@numba.cfunc(WORD(WORD, WORD, WORD))
def guarded_calloc(context, item_count, item_size):
    return guarded_malloc(context, item_count * item_size)  # a new anonymous mapping is already zeroed


@numba.cfunc(types.none(WORD, WORD, WORD))
def guarded_free(_context, data, _size):
    if data:
        mapping = get_mapping_address(data)
        libc_munmap(mapping, cast_to_pointer(mapping)[MAPPING_SIZE_FIELD])


@numba.cfunc(WORD(WORD, WORD, WORD))
def guarded_realloc(context, old_data, size):
    new_data = guarded_malloc(context, size)
    if old_data and new_data:
        old_size = cast_to_pointer(get_mapping_address(old_data))[DATA_SIZE_FIELD]
        libc_memcpy(new_data, old_data, min(size, old_size))
        guarded_free(context, old_data, 0)
    return new_data


class MemoryHandler(ctypes.Structure):
    """NumPy's PyDataMem_Handler."""

    _fields_ = (("name", ctypes.c_char * 127), ("version", ctypes.c_uint8), ("allocator", ctypes.c_void_p * 5))


def get_python_api_function(name, return_type, *argument_types):
    return ctypes.PYFUNCTYPE(return_type, *argument_types)((name, ctypes.pythonapi))


def install_allocator():
    functions = (guarded_malloc, guarded_calloc, guarded_realloc, guarded_free)
    handler = MemoryHandler(b"guarded", 1, (None, *(function.address for function in functions)))
    capsule_name = ctypes.create_string_buffer(b"mem_handler")
    make_capsule = get_python_api_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
    capsule = make_capsule(ctypes.addressof(handler), ctypes.addressof(capsule_name), None)
    # Arrays are still being freed after this module has been unloaded, so these objects must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((handler, capsule_name, functions)))

    get_capsule_pointer = get_python_api_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    api_table = get_capsule_pointer(np._core._multiarray_umath._ARRAY_API, None)
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(api_table[SET_HANDLER_API_INDEX])
    run_thread = threading.Thread.run

    def run_guarded_thread(thread):
        set_handler(capsule)  # each thread has its own handler
        run_thread(thread)

    set_handler(capsule)
    threading.Thread.run = run_guarded_thread


def disable_aligned_allocation():
    """The padding of an aligned array would hide a small overrun. Modules imported later get the replacement too."""
    for name, module in list(sys.modules.items()):
        if name.startswith("nearkin.") and vars(module).get(allocate_aligned.__name__) is allocate_aligned:
            setattr(module, allocate_aligned.__name__, np.empty)


def is_guarded(array):
    """Whether the byte next to `array` is unreadable. A system call reports that without a crash."""
    adjacent_address = array.ctypes.data + array.nbytes if IS_GUARD_AFTER else array.ctypes.data - 1
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor), os.fdopen(write_descriptor, "w"):
        return ctypes.CDLL(None).write(write_descriptor, ctypes.c_void_p(adjacent_address), 1) == -1


install_allocator()
disable_aligned_allocation()
