"""What a snapshot keeps of an array or a tensor, to see whether it has been changed.

A state is a tuple of the geometry and then the elements. These are None where they lie in another part of the record,
or in a PrivateMemory, where writes stick anyway.
"""

from libc.stdint cimport uint8_t

from onecopy._format.read.private_memory cimport is_in_private_memory
from onecopy._format.wire.array_layout cimport Layout
from onecopy._format.wire.ndarray cimport describe, owns_data

import pickle
from mmap import PAGESIZE

from numpy import frombuffer, ndarray

from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import MemoryMap, mapping_at
from onecopy._thresholds import WORTH_MOVING

cdef object base_of = ndarray.base.__get__, dtype_of = ndarray.dtype.__get__


def array_state(array):
    """The array's state, or None if it cannot be known."""
    cdef Layout layout
    cdef const uint8_t* lowest = describe(array, &layout)
    cdef Py_ssize_t axes = layout.axes * sizeof(Py_ssize_t)
    dtype = dtype_of(array)
    if dtype.hasobject and dtype.kind != "O":
        return None
    elements = None
    if owns_data(array) or type(base_of(array)) is MemoryMap:
        elements = elements_at(<size_t>lowest, layout.span)
    return (<char*>layout.shape)[:axes], (<char*>layout.strides)[:axes], layout.flags, dtype, elements


def tensor_state(tensor):
    """The tensor's state, or None if it cannot be known."""
    try:
        address, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
    except Exception:  # it is sparse or nested
        return None
    elements = None
    if not is_in_private_memory(address) and 0 not in shape:
        if not address or not tensor.is_cpu or tensor.is_quantized:
            return None
        last = sum([(length - 1) * stride for length, stride in zip(shape, strides)])
        elements = elements_at(address, (last + 1) * tensor.element_size())
    is_trained = tensor.requires_grad or tensor.grad is not None
    return address, shape, strides, tensor.dtype, is_trained, elements


def pickled_state(obj):
    """The pickle of an object that has its state in C, and the addresses of its large buffers."""
    addresses = []

    def is_in_band(buffer):
        elements = frombuffer(buffer.raw(), "B")
        if len(elements) >= WORTH_MOVING:
            addresses.append(elements.ctypes.data)
        return len(elements) < WORTH_MOVING

    try:
        return pickle.dumps(obj, 5, buffer_callback=is_in_band), addresses
    except Exception:
        return b"", []


cdef object elements_at(size_t address, Py_ssize_t size):
    """A copy of these bytes. For those of a mapping, only whether they have been written to."""
    mapping = mapping_at(address)
    if mapping is None:
        return (<char*>address)[:size]
    return is_written(mapping, address - mapping.address, size)


def is_written_by_holder(segment, Py_ssize_t position, Py_ssize_t size):
    """Whether an array outside the records lies on these bytes of the segment, and has been written to there."""
    for whole in list(segment.holder_mappings):
        mapping = mapping_at(whole.address + position - whole.offset) if position >= whole.offset else None
        if mapping is not None and mapping.whole_address == whole.address:
            start = position - mapping.offset
            if is_written(mapping, start, min(size, mapping.size - start)):
                return True
    return False


cdef bint is_written(mapping, Py_ssize_t start, Py_ssize_t size) except -1:
    stored = memoryview(mapping.segment.buffer)[mapping.offset:]
    for low, high in WrittenPages(mapping).within(start, start + size):
        low, high = max(low, start), min(high, start + size)
        # A neighbour may have written to the first page or the last.
        if high - low >= PAGESIZE or memoryview(mapping)[low:high] != stored[low:high]:
            return True
    return False
