"""Memory mappings, and the way back from an address to the mapping that holds it.

`mmap.mmap` would duplicate the descriptor for every mapping, and hides its address.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc, PyMem_RawRealloc
from cpython.ref cimport PyObject
from libc.errno cimport errno
from libc.string cimport memmove
from posix.mman cimport (
    MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap,
)

import os

from onecopy._errors import SystemLimitError

cdef extern from *:
    """
    #ifndef MAP_POPULATE
    #define MAP_POPULATE 0
    #endif
    """
    enum:
        POPULATE "MAP_POPULATE"

cdef enum:
    MOST_LOANS = 256
    MOST_LENT = 64 << 20  # written pages stay until the mapping's last array goes

# The live private mappings in address order. Borrowed: each removes itself, under the GIL.
cdef PyObject** live = NULL
cdef Py_ssize_t live_count = 0
cdef Py_ssize_t live_capacity = 0


@cython.final
@cython.no_gc
cdef class Mapping:
    """Part of a file in memory.

    With a `segment`, it is writable, its writes are private, and it keeps that segment alive.
    Without one it is read-only. Either way, a `shared` one writes to the file.
    """

    def __cinit__(self, int fd, Py_ssize_t offset, Py_ssize_t size, segment=None, bint shared=False, bint populate=False):
        cdef void* address
        self.shared = shared
        if shared:
            address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | (POPULATE if populate else 0), fd, offset)
        elif segment is None:
            address = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, offset)
        else:
            address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, offset)
        if address == MAP_FAILED:
            code = errno
            raise SystemLimitError(
                f"onecopy cannot map {size:,} bytes of shared memory: {os.strerror(code)}. "
                "Raise `ulimit -v` or `vm.max_map_count`, or keep fewer large arrays at once."
            )
        self.data, self.size, self.offset = <char*>address, size, offset
        if segment is not None:
            enlist(self)
            self.segment = segment

    def __dealloc__(self):
        global live_count
        PyMem_RawFree(self.loans)
        if self.data == NULL:
            return
        cdef Py_ssize_t at = count_up_to(<size_t>self.data) - 1
        if at >= 0 and live[at] == <PyObject*>self:
            live_count -= 1
            memmove(live + at, live + at + 1, (live_count - at) * sizeof(PyObject*))
        munmap(self.data, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, self.segment is None and not self.shared, flags)

    @property
    def is_spent(self):
        return self.loan_count == MOST_LOANS or self.lent >= MOST_LENT

    def lend(self, Py_ssize_t start, Py_ssize_t end):
        """Claim these bytes for one array, unless some were lent before. No other thread runs meanwhile."""
        cdef int i
        if self.loans == NULL:
            self.loans = <Py_ssize_t*>PyMem_RawMalloc(2 * MOST_LOANS * sizeof(Py_ssize_t))
        if self.loans == NULL or self.loan_count == MOST_LOANS:
            return False
        for i in range(self.loan_count):
            if start < self.loans[2 * i + 1] and self.loans[2 * i] < end:
                return False
        self.loans[2 * self.loan_count], self.loans[2 * self.loan_count + 1] = start, end
        self.loan_count += 1
        self.lent += end - start
        return True

    @property
    def address(self):
        return <size_t>self.data


cdef Py_ssize_t count_up_to(size_t address) noexcept:
    cdef Py_ssize_t low = 0, high = live_count, middle
    while low < high:
        middle = (low + high) // 2
        if <size_t>(<Mapping>live[middle]).data <= address:
            low = middle + 1
        else:
            high = middle
    return low


cdef int enlist(Mapping mapping) except -1:
    global live, live_count, live_capacity
    cdef void* grown
    if live_count == live_capacity:
        grown = PyMem_RawRealloc(live, (2 * live_capacity + 16) * sizeof(PyObject*))
        if grown == NULL:
            raise MemoryError()
        live, live_capacity = <PyObject**>grown, 2 * live_capacity + 16
    cdef Py_ssize_t at = count_up_to(<size_t>mapping.data)
    memmove(live + at + 1, live + at, (live_count - at) * sizeof(PyObject*))
    live[at] = <PyObject*>mapping
    live_count += 1
    return 0


def mapping_at(size_t address):
    """The private mapping that holds `address`, or None."""
    cdef Py_ssize_t at = count_up_to(address) - 1
    if at >= 0 and address < <size_t>(<Mapping>live[at]).data + (<Mapping>live[at]).size:
        return <Mapping>live[at]
    return None


def private_mappings():
    """How many private mappings this process holds."""
    return live_count
