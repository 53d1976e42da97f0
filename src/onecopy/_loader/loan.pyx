"""The start of a mapping as a buffer of its own, whose end can be noticed while the mapping stays."""

from cpython.buffer cimport PyBuffer_FillInfo
from posix.mman cimport madvise

from onecopy._segment.mapping cimport Mapping

cdef extern from *:
    """
    #ifndef MADV_REMOVE
    #define MADV_REMOVE MADV_NORMAL
    #endif
    """
    enum:
        REMOVE "MADV_REMOVE"


cdef class Loan:
    cdef readonly Mapping mapping
    cdef readonly Py_ssize_t size
    cdef object __weakref__

    def __cinit__(self, Mapping mapping not None, Py_ssize_t size):
        if not mapping.shared or not 0 <= size <= mapping.size:
            raise ValueError("A loan must lie within a shared mapping.")
        self.mapping, self.size = mapping, size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.mapping.data, self.size, False, flags)


def free_pages(Mapping mapping not None):
    """Return the file's memory to the system, whoever else still maps it."""
    madvise(mapping.data, mapping.size, REMOVE)
