cimport cython
from cpython.pythread cimport PyThread_type_lock
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.write.state.constant_table cimport ConstantTable

cdef enum:
    CHAINS = 1 << 12

# It does not move or change while the pool lives.
cdef struct Constant:
    int64_t number
    int64_t size
    uint8_t* encoded
    Constant* next_in_chain
    Constant* previous  # by number

cdef struct Pool:
    PyThread_type_lock lock
    Constant* chains[CHAINS]
    Constant* last
    int64_t count  # of the store's constants, which is the next number
    int64_t texts_left, keys_left


@cython.final
cdef class ConstantPool:
    cdef Pool pool
    cdef ConstantTable table

    cdef void resume(self) noexcept
    cdef int pause(self) except -1


cdef const Constant* constant_for(
    Pool* pool, const uint8_t* encoded, int64_t size, int64_t* budget, int64_t cost
) noexcept nogil
