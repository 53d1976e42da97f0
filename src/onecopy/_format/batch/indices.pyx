"""The indices of one batch, without an object for each."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc


class Irregular(Exception):
    """These samples cannot be gathered. The caller reads them one by one, which gives the right batch or error."""


cdef int refuse() except -1:
    raise Irregular


@cython.final
@cython.no_gc
cdef class Indices:
    """A sequence of ints, which pickles as a list."""

    def __dealloc__(self):
        PyMem_Free(self.items)

    def __len__(self):
        return self.count

    def __getitem__(self, key):
        return self.tolist()[key]

    def __iter__(self):
        return iter(self.tolist())

    def tolist(self):
        cdef Py_ssize_t row
        return [self.items[row] for row in range(self.count)]

    def __reduce__(self):
        return listed, (PyBytes_FromStringAndSize(<char*>self.items, self.count * sizeof(int64_t)),)


def listed(bytes packed not None):
    return memoryview(packed).cast("q").tolist()


cdef Indices new_indices(Py_ssize_t count):
    """With room for `count`, which the caller fills in."""
    cdef Indices indices = Indices.__new__(Indices)
    indices.items = <int64_t*>PyMem_Malloc(count * sizeof(int64_t)) if count < <int64_t>1 << 40 else NULL
    if indices.items == NULL:
        raise MemoryError()
    indices.count, indices.are_ints = count, True
    return indices
