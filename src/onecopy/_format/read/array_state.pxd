cdef struct Bytes:
    char* data
    Py_ssize_t size
    Py_ssize_t capacity

cdef bint add_plain_state(Bytes* states, obj) except -1
cdef bint has_plain_state(const Bytes* states, Py_ssize_t* at, obj) except -1
