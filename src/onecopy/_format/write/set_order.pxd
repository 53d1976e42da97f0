cdef list common_order(list members)
