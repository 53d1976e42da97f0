cdef bint sort_members(list members, list companions, Py_ssize_t start) except -1
