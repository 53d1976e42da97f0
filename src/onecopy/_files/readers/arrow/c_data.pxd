# Arrow's C data interface, through which an array's buffers are reached without linking to Arrow.

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const void** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void* release
    void* private_data


cdef inline const ArrowArray* array_in(capsules) except NULL:
    """The array in what `__arrow_c_array__` returned. It lives as long as that."""
    return <const ArrowArray*>PyCapsule_GetPointer(capsules[1], "arrow_array")
