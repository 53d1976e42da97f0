cdef class SharedObject:
    cdef object __weakref__


cdef class Collection(SharedObject):
    pass
