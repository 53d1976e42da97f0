"""What a snapshot keeps of an array or a tensor, to see whether it has been changed.

A state is a tuple of the geometry and then the elements. These are None where they lie in another part of the record,
or in a PrivateMemory, where writes stick anyway.

Most are *plain*: of the base class and a common dtype, with nothing attached, and with elements that are their own or
lie in a PrivateMemory. Their state is a few words and any elements of their own, and no object is made for it.
"""

from cpython.mem cimport PyMem_Realloc
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcmp, memcpy

from onecopy._format.read.private_memory cimport PrivateMemory, is_in_private_memory
from onecopy._format.wire.array_layout cimport MAX_AXES, Layout
from onecopy._format.wire.ndarray cimport base_of, describe, dtype_of, owns_data
from onecopy._format.wire.tensor cimport DECODED, NO_ELEMENT, describe_tensor, element_of, is_tensor

import pickle
from mmap import PAGESIZE

from numpy import frombuffer, ndarray

from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import MemoryMap, mapping_at
from onecopy._thresholds import WORTH_MOVING

cdef extern from "Python.h":
    object PyObject_GenericGetDict(object, void*)

cdef object array_class = ndarray

cdef enum:
    FIRST_AXIS = 3  # words before the shape

cdef struct PlainState:
    int64_t words[FIRST_AXIS + 2 * MAX_AXES]
    Py_ssize_t size  # of the words that are in use, in bytes
    const uint8_t* elements
    Py_ssize_t own_size  # of the elements that are its own


cdef bint find_plain_state(obj, PlainState* state, bint was_plain) except -1:
    cdef Layout layout
    cdef int axis, element
    state.own_size = 0
    if type(obj) is array_class:
        dtype = dtype_of(obj)
        state.elements, element, state.words[0] = describe(obj, &layout), element_of(dtype), <int64_t><void*>dtype
        if owns_data(obj):
            state.own_size = layout.span
        elif type(base_of(obj)) is not PrivateMemory:
            return False
    elif is_tensor(obj):
        try:
            if not was_plain and not is_in_private_memory(obj.data_ptr()):
                return False
        except RuntimeError:  # it is sparse or nested
            return False
        element, state.words[0] = describe_tensor(obj, &layout, &state.elements, DECODED), 0
        if (was_plain and obj.grad is not None) or PyObject_GenericGetDict(obj, NULL):
            return False
    else:
        return False
    if element == NO_ELEMENT:
        return False
    state.words[1], state.words[2] = element | layout.flags << 8 | layout.axes << 16, <int64_t>state.elements
    for axis in range(layout.axes):
        state.words[FIRST_AXIS + 2 * axis] = layout.shape[axis]
        state.words[FIRST_AXIS + 2 * axis + 1] = layout.strides[axis]
    state.size = 8 * (FIRST_AXIS + 2 * layout.axes)
    return True


cdef bint add_plain_state(Bytes* states, obj) except -1:
    """Append the state of a plain array or tensor. Returns False for any other object."""
    cdef PlainState state
    cdef void* grown
    if not find_plain_state(obj, &state, False):
        return False
    cdef Py_ssize_t size = states.size + state.size + state.own_size
    if size > states.capacity:
        if (grown := PyMem_Realloc(states.data, size + states.size + 64)) == NULL:
            raise MemoryError()
        states.data, states.capacity = <char*>grown, size + states.size + 64
    memcpy(states.data + states.size, state.words, state.size)
    memcpy(states.data + states.size + state.size, state.elements, state.own_size)
    states.size = size
    return True


cdef bint has_plain_state(const Bytes* states, Py_ssize_t* at, obj) except -1:
    """Whether `obj` still has the state at this offset, which is then moved past it."""
    cdef PlainState state
    cdef Py_ssize_t start = at[0]
    if not find_plain_state(obj, &state, True) or start + state.size + state.own_size > states.size:
        return False
    at[0] = start + state.size + state.own_size
    if memcmp(states.data + start, state.words, state.size):
        return False
    return memcmp(states.data + start + state.size, state.elements, state.own_size) == 0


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
