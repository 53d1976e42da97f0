"""SlabView: a buffer over a slab's mapping, whose end can be noticed while the mapping stays for reuse.

A view can become private memory while other threads write to it. Copying it and swapping the copy in would lose
their writes, so the kernel copies it: first it is mapped copy-on-write, and then each page is written to.
"""

from cpython.buffer cimport PyBuffer_FillInfo

from onecopy._shm.memory_map cimport MemoryMap

from onecopy._os.file_ranges import punch

cdef extern from *:
    """
    #include <sys/mman.h>
    #include <unistd.h>
    /* Mapped elsewhere and then moved, because a MAP_FIXED that fails may have unmapped what was there. */
    static int onecopy_map_privately(char* data, size_t size, int fd) {
        void* private_copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, fd, 0);
        if (private_copy == MAP_FAILED) return 0;
        if (mremap(private_copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, data) != MAP_FAILED) return 1;
        munmap(private_copy, size);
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


cdef class SlabView:
    """A writable buffer over the first `size` bytes of a slab's mapping."""

    cdef readonly MemoryMap mapping
    cdef readonly Py_ssize_t size
    cdef object __weakref__

    def __cinit__(self, MemoryMap mapping not None, Py_ssize_t size):
        if not mapping.shared or not 0 <= size <= mapping.size:
            raise ValueError("A slab view must lie within a shared mapping.")
        self.mapping, self.size = mapping, size

    def leave_slab(self, int fd):
        """Become private memory, and empty the slab. If that fails the view stays in it.

        Either way the slab must not be used again, because cutting it short would unmap the private pages too.
        """
        if map_privately(self.mapping.data, self.size, fd):
            write_each_page(self.mapping.data, self.size)
            punch(fd, 0, self.mapping.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.mapping.data, self.size, False, flags)


def leave_slabs(leases):
    """Make the view of each lease private, and forget it. It is native, so Ctrl-C cannot leave it half done."""
    # The views are held until the leases are cleared, because their finalizers are Python code.
    ending = [(key(), lease) for key, lease in list(leases.items())]
    leases.clear()
    for view, lease in ending:
        if view is not None:
            view.leave_slab(lease.slab.fd)
