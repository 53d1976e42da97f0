from libc.stdint cimport uint8_t, uint64_t

from onecopy._format.wire.tags cimport high_product

cdef enum:
    NO_HASH = 0

cdef uint64_t bytes_hash(const uint8_t* data, size_t size) noexcept nogil
cdef uint64_t text_hash(text) except 0  # that of the characters' bytes, as CPython holds them
cdef uint64_t stable_hash(key) except? 0
cdef uint64_t local_hash(key) except 0
cdef object identity_part(key)
cdef object as_int(key)


cdef inline uint64_t fold(uint64_t a, uint64_t b) noexcept nogil:
    """Mix two words: the two halves of their 128-bit product, combined by xor."""
    return (a * b) ^ high_product(a, b)
