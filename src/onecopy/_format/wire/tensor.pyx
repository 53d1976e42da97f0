# cython: boundscheck=False, wraparound=False
"""Converts between layouts and torch's tensors, without importing torch.

Recent versions of torch have DLPack's table of C functions, through which a tensor is made or described without an
ndarray or a Python call. `has_exchange` says whether this one has.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from cpython.ref cimport Py_XDECREF, Py_XINCREF, PyObject
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from onecopy._format.wire.array_layout cimport LONG_COPY, MAX_AXES, measure
from onecopy._format.wire.tags cimport prefetch

import sys

import numpy as np

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil

# The structs of DLPack 1.
cdef struct DLTensor:
    const uint8_t* data
    int32_t device_type
    int32_t device_number
    int32_t axes
    uint32_t dtype  # a code, the bits and the lanes
    int64_t* shape
    int64_t* strides
    uint64_t offset

cdef struct DLManagedTensor:
    uint32_t major
    uint32_t minor
    PyObject* owner
    void (*deleter)(DLManagedTensor*) noexcept nogil
    uint64_t flags
    DLTensor tensor

cdef struct Exchange:
    uint32_t major
    uint32_t minor
    void* older
    void* allocate
    void* export
    int (*to_object)(DLManagedTensor*, PyObject**) except -1
    int (*describe)(PyObject*, DLTensor*) except -1

cdef enum:
    ON_CPU = 1
    FLOAT_CODE = 2
    BFLOAT_CODE = 4
    COMPLEX_CODE = 5
    MALLOC_ALIGNMENT = 16
    CACHE_LINE = 64
    PREFETCHED = 1024  # bytes
    ELEMENTS = 17

# For each element: its name in torch, its letter in NumPy, its code in DLPack, and its size.
cdef tuple DESCRIPTIONS = (
    None, ("bool", "?", 6, 1), ("int32", "i", 0, 4), ("int64", "l", 0, 8), ("float64", "d", 2, 8),
    ("float32", "f", 2, 4), ("float16", "e", 2, 2), ("int8", "b", 0, 1), ("int16", "h", 0, 2), ("int64", "q", 0, 8),
    ("uint8", "B", 1, 1), ("uint16", "H", 1, 2), ("uint32", "I", 1, 4), ("uint64", "L", 1, 8),
    ("complex64", "F", 5, 8), ("complex128", "D", 5, 16), ("bfloat16", None, 4, 2),
)
cdef uint32_t[ELEMENTS] codes
cdef int[ELEMENTS] sizes
cdef list numpy_dtypes = [None] * ELEMENTS, torch_dtypes = [None] * ELEMENTS
cdef dict by_dtype_class = {}, by_scalar_class = {}, by_torch_dtype = {}, modules = sys.modules
cdef object recent_dtype = None, tensor_class = None, strided = None
cdef int recent_element = NO_ELEMENT
cdef Exchange* exchange = NULL
cdef bint has_names = False  # whether this version can name axes


cdef int list_elements() except -1:
    cdef int element
    for element in range(1, ELEMENTS):
        _, letter, code, size = DESCRIPTIONS[element]
        codes[element], sizes[element] = code | 8 * size << 8 | 1 << 16, size
        if letter is not None:
            numpy_dtypes[element] = dtype = np.dtype(letter)
            by_dtype_class[type(dtype)] = element
            if element <= LAST_SCALAR:
                by_scalar_class[dtype.type] = element
    return 0


list_elements()


cdef bint has_torch() except -1:
    """Whether torch is imported. The first time that it is, this notes its classes."""
    global exchange, has_names, strided, tensor_class
    cdef int element
    cdef Exchange* table
    if tensor_class is not None:
        return True
    torch = modules.get("torch")
    if torch is None or not hasattr(torch, "Tensor") or not hasattr(torch, "from_numpy"):
        return False
    for element in range(ELEMENTS - 1, 0, -1):
        if (dtype := getattr(torch, DESCRIPTIONS[element][0], None)) is not None:
            torch_dtypes[element], by_torch_dtype[dtype] = dtype, element
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        table = <Exchange*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
        if table.major == 1 and table.describe != NULL:
            exchange = table
    has_names, strided, tensor_class = hasattr(torch.Tensor, "names"), torch.strided, torch.Tensor
    return True


cdef bint has_exchange() except -1:
    return has_torch() and exchange != NULL


cdef bint is_tensor(obj) except -1:
    """Whether its class is `torch.Tensor` itself."""
    return has_torch() and type(obj) is tensor_class


cdef int element_of(dtype) except -1:
    global recent_dtype, recent_element
    cdef int element = recent_element
    if dtype is not recent_dtype:
        element = by_dtype_class.get(type(dtype), 0)
        if element and not dtype.isnative:
            element = NO_ELEMENT
        recent_element, recent_dtype = element, dtype
    return element


cdef int element_of_scalar(cls) except -1:
    return by_scalar_class.get(cls, 0)


cdef int element_of_torch(dtype) except -1:
    return by_torch_dtype.get(dtype, 0) if has_torch() else NO_ELEMENT


cdef int size_of(int element) noexcept:
    return sizes[element]


cdef object numpy_dtype(int element):
    return numpy_dtypes[element]


cdef object torch_dtype(int element):
    return torch_dtypes[element] if has_torch() else None


cdef bint has_tensor_strides(const Layout* layout) noexcept:
    """Whether torch accepts them. The item size must be a power of two."""
    cdef int axis
    for axis in range(layout.axes):
        if layout.strides[axis] < 0 or layout.strides[axis] & (layout.itemsize - 1):
            return False
    return True


cdef void delete(DLManagedTensor* managed) noexcept nogil:
    """Called by torch when the storage is dropped: in any thread, and even after the interpreter has ended."""
    if managed.owner != NULL and Py_IsInitialized():
        with gil:
            Py_XDECREF(managed.owner)
    free(managed)


cdef object tensor_on(const Layout* layout, int element, const uint8_t* lowest, owner):
    """A tensor over memory that `owner` keeps alive, or over a copy if that is None.

    It needs `has_exchange` and `has_tensor_strides`.
    """
    cdef int axis, line, shift = 0
    cdef size_t head = sizeof(DLManagedTensor) + MALLOC_ALIGNMENT * layout.axes  # the shape and the strides follow it
    cdef DLManagedTensor* managed = <DLManagedTensor*>malloc(head + (layout.span if owner is None else 0))
    cdef PyObject* made
    if managed == NULL:
        raise MemoryError()
    memset(managed, 0, sizeof(DLManagedTensor))
    cdef DLTensor* tensor = &managed.tensor
    managed.major, managed.deleter = 1, delete
    tensor.device_type, tensor.axes, tensor.dtype = ON_CPU, layout.axes, codes[element]
    tensor.shape = <int64_t*>(managed + 1)
    tensor.strides = tensor.shape + layout.axes
    while 1 << shift < layout.itemsize:
        shift += 1
    for axis in range(layout.axes):
        tensor.shape[axis], tensor.strides[axis] = layout.shape[axis], layout.strides[axis] >> shift
    cdef uint8_t* copy = <uint8_t*>managed + head
    if owner is None:
        tensor.data = copy
    else:
        tensor.data, managed.owner = lowest, <PyObject*>owner
        Py_XINCREF(managed.owner)
    for line in range((min(layout.span, <int64_t>PREFETCHED) + CACHE_LINE - 1) // CACHE_LINE):
        prefetch(lowest + line * CACHE_LINE)  # they arrive while torch makes the tensor
    exchange.to_object(managed, &made)
    result = <object>made
    Py_XDECREF(made)
    if owner is None and layout.span < LONG_COPY:
        memcpy(copy, lowest, layout.span)
    elif owner is None:
        with nogil:
            memcpy(copy, lowest, layout.span)
    return result


cdef int describe_tensor(tensor, Layout* layout, const uint8_t** lowest, int known) except -1:
    """Fill in a tensor's geometry and address, and return its element.

    That is NO_ELEMENT unless the tensor is nothing but the numbers in its memory, on the CPU.
    """
    cdef DLTensor described
    cdef int axis, element = NO_ELEMENT
    if not is_tensor(tensor):
        return NO_ELEMENT
    if exchange == NULL or known == UNKNOWN:
        if not tensor.is_cpu or tensor.layout is not strided or tensor.is_nested:
            return NO_ELEMENT
        if (element := element_of_torch(tensor.dtype)) == NO_ELEMENT or (has_names and any(tensor.names)):
            return NO_ELEMENT
    try:
        if exchange == NULL:
            described.data, shape, strides = <uint8_t*><size_t>tensor.data_ptr(), tensor.shape, tensor.stride()
            described.axes, described.offset = len(shape), 0
        else:
            exchange.describe(<PyObject*>tensor, &described)
            element = element_of_code(described.dtype) if described.device_type == ON_CPU else NO_ELEMENT
    except (RuntimeError, BufferError):  # it has no memory of its own
        return NO_ELEMENT
    if element == NO_ELEMENT or described.axes > MAX_AXES:
        return NO_ELEMENT
    cdef int code = codes[element] & 0xFF
    cdef bint is_real_or_complex = code in (FLOAT_CODE, BFLOAT_CODE, COMPLEX_CODE)
    if is_real_or_complex and (tensor.requires_grad or (code == COMPLEX_CODE and tensor.is_conj())):
        return NO_ELEMENT
    # No public call gives integers a lazy sign, and to ask takes as long as to describe.
    if (known == UNKNOWN or (known == LIKELY_PLAIN and is_real_or_complex)) and tensor.is_neg():
        return NO_ELEMENT
    layout.flags, layout.axes, layout.itemsize = 0, described.axes, sizes[element]
    for axis in range(layout.axes):
        if exchange == NULL:
            layout.shape[axis], layout.strides[axis] = shape[axis], strides[axis] * layout.itemsize
        else:
            layout.shape[axis], layout.strides[axis] = described.shape[axis], described.strides[axis] * layout.itemsize
    lowest[0] = described.data + described.offset
    return element if measure(layout) and (described.data != NULL or layout.span == 0) else NO_ELEMENT


cdef inline int element_of_code(uint32_t code) noexcept:
    cdef int element
    for element in range(1, ELEMENTS):
        if codes[element] == code:
            return element
    return NO_ELEMENT
