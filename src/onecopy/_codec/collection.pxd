cdef class Collection:
    cdef object __weakref__
