"""The start of a slab's mapping as a buffer of its own, whose end can be noticed while the mapping stays.

A loan can become private memory while other threads write to it. Copying it and swapping the copy in would lose
their writes, so the kernel copies it: first it is mapped copy-on-write, and then each page is written to.
"""

from cpython.buffer cimport PyBuffer_FillInfo
from posix.mman cimport MADV_REMOVE, madvise

from onecopy._segment.mapping cimport Mapping

cdef extern from *:
    """
    #include <sys/mman.h>
    #include <unistd.h>
    /* Mapped elsewhere and then moved, because a MAP_FIXED that fails may have unmapped what was there. */
    static int onecopy_map_privately(char* data, size_t size, int fd) {
        void* private_twin = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
        if (private_twin == MAP_FAILED) return 0;
        if (mremap(private_twin, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, data) != MAP_FAILED) return 1;
        munmap(private_twin, size);
        return 0;
    }
    /* A compare-and-swap, since a compiler may turn an atomic addition of zero into a load. */
    static void onecopy_write_each_page(char* data, size_t size) {
        size_t page = sysconf(_SC_PAGESIZE);
        for (size_t at = 0; at < size; at += page) {
            volatile char* byte = data + at;
            char seen = 0;
            while (!__atomic_compare_exchange_n(byte, &seen, seen, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {}
        }
    }
    """
    bint map_privately "onecopy_map_privately"(char* data, size_t size, int fd)
    void write_each_page "onecopy_write_each_page"(char* data, size_t size)


cdef class Loan:
    cdef readonly Mapping mapping
    cdef readonly Py_ssize_t size
    cdef bint is_copy_on_write
    cdef object __weakref__

    def __cinit__(self, Mapping mapping not None, Py_ssize_t size):
        if not mapping.shared or not 0 <= size <= mapping.size:
            raise ValueError("A loan must lie within a shared mapping.")
        self.mapping, self.size = mapping, size

    def copy_on_write(self, int fd):
        """Keep further writes from the slab, if possible. The slab must never be cut short afterwards."""
        self.is_copy_on_write = map_privately(self.mapping.data, self.size, fd)

    def copy_all(self):
        """Returns whether the loan is now independent of its slab's contents."""
        if self.is_copy_on_write:
            write_each_page(self.mapping.data, self.size)
        return self.is_copy_on_write

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.mapping.data, self.size, False, flags)


def free_pages(Mapping mapping not None):
    """Return the file's memory to the system, whoever else still maps it."""
    madvise(mapping.data, mapping.size, MADV_REMOVE)
