cdef bint is_claimed(sample, int depth) except -1
cdef object collated_parts(parts)
