from libc.stdint cimport uint8_t

from onecopy._format.wire.array_layout cimport Layout

# An *element* is the number of a dtype that torch has. Those from 1 to LAST_SCALAR also have NumPy scalars that torch
# takes as they are.
cdef enum:
    NO_ELEMENT = 0
    BOOL_ELEMENT = 1
    INT32_ELEMENT = 2
    INT64_ELEMENT = 3
    FLOAT64_ELEMENT = 4
    LAST_SCALAR = 12

# What is known of a tensor that is to be described. The more, the fewer questions torch is asked.
cdef enum:
    UNKNOWN
    LIKELY_PLAIN  # torch's refusal, which is slow, can be risked
    DECODED  # it has no lazy sign either

cdef int element_of(dtype) except -1
cdef int element_of_scalar(cls) except -1
cdef int element_of_torch(dtype) except -1
cdef int size_of(int element) noexcept
cdef object numpy_dtype(int element)
cdef object torch_dtype(int element)
cdef bint is_tensor(obj) except -1
cdef bint has_exchange() except -1
cdef bint has_tensor_strides(const Layout* layout) noexcept
cdef object tensor_on(const Layout* layout, int element, const uint8_t* lowest, owner)
cdef int describe_tensor(tensor, Layout* layout, const uint8_t** lowest, int known) except -1
