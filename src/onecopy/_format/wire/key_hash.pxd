from libc.stdint cimport uint64_t

cdef enum:
    NO_HASH = 0

cdef uint64_t text_hash(text) except 0
cdef uint64_t stable_hash(key) except? 0
cdef uint64_t local_hash(key) except 0
cdef object identity_part(key)
cdef object as_int(key)
