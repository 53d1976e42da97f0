"""Private memory for one tensor of a batch.

torch's allocator uses `posix_memalign`, and glibc before 2.38 cannot reuse such a block once small objects
have settled beside it. A loop that kept a label from each batch would then hold most of the batches too.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdlib cimport free, malloc

cdef enum:
    ALIGNMENT = 64  # as torch's own


@cython.final
cdef class AlignedBlock:
    """A writable buffer from plain `malloc`, whose start is aligned by hand."""

    def __cinit__(self, Py_ssize_t size):
        self.size = size
        self.memory = malloc(size + ALIGNMENT) if size >= 0 else NULL
        if self.memory == NULL:
            raise MemoryError()
        self.address = <size_t>self.memory + -<size_t>self.memory % ALIGNMENT

    def __dealloc__(self):
        free(self.memory)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.address, self.size, False, flags)
