"""The start of a mapping as a buffer of its own, whose end can be noticed while the mapping stays."""

from cpython.buffer cimport PyBuffer_FillInfo
from posix.mman cimport madvise

from onecopy._segment.mapping cimport Mapping

cdef extern from *:
    """
    #include <sys/mman.h>
    #ifndef MADV_REMOVE
    #define MADV_REMOVE MADV_NORMAL
    #endif
    #include <string.h>
    static int onecopy_leave_file(char* data, size_t size, size_t used, int empty_it) {
    #ifdef MREMAP_FIXED
        void* copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (copy == MAP_FAILED) return 0;
        memcpy(copy, data, used);
        void* twin = empty_it ? mremap(data, 0, size, MREMAP_MAYMOVE) : MAP_FAILED;
        int has_moved = mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, data) != MAP_FAILED;
        if (!has_moved) munmap(copy, size);
        if (twin != MAP_FAILED && has_moved) madvise(twin, size, MADV_REMOVE);
        if (twin != MAP_FAILED) munmap(twin, size);
        return has_moved;
    #else
        return 0;
    #endif
    }
    """
    bint move_out "onecopy_leave_file"(char* data, size_t size, size_t used, bint empty_it)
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

    def leave_file(self, bint empty_it):
        """Put a private copy at the same address, in one step. Returns whether that was possible."""
        return move_out(self.mapping.data, self.mapping.size, self.size, empty_it)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.mapping.data, self.size, False, flags)


def free_pages(Mapping mapping not None):
    """Return the file's memory to the system, whoever else still maps it."""
    madvise(mapping.data, mapping.size, REMOVE)
