cdef object collated_parts(parts)
