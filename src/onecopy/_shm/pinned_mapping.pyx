"""Private mappings of parts of a writable segment, each with a shared lock that keeps its part from being freed.

All of a process's mappings of one segment lock through one descriptor. A forked child shares that, and unlocking a
range would unlock it for both. So the locks that exist at a fork stay until both have dropped all of those mappings.
"""

cimport cython
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap,
)

from mmap import PAGESIZE

from onecopy._shm.byte_locks import new_range_locks
from onecopy.errors import LostError

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept nogil)

cdef enum:
    MOST_PIECES = 8192  # Linux allows a process 65,530 mappings by default

cdef int64_t PAGE = PAGESIZE, fork_count = 0, piece_count = 0
cdef PyObject* latest = NULL  # borrowed: the head of the list of all mappings
cdef bint is_installed = False


cdef void count_fork() noexcept nogil:
    global fork_count
    fork_count += 1


@cython.final
@cython.no_gc
cdef class PinOwner:
    """The locks of the mappings that were made between two forks."""


@cython.final
@cython.no_gc
cdef class PinnedMapping:
    """A range of a log, mapped copy-on-write from the pieces of the file that it lies in. A word after it is readable."""

    def __dealloc__(self):
        global latest, piece_count
        if self.pages != NULL:
            munmap(self.pages, self.page_bytes)
            piece_count -= self.pieces
            if self.next != NULL:
                (<PinnedMapping>self.next).previous = self.previous
            if self.previous != NULL:
                (<PinnedMapping>self.previous).next = self.next
            else:
                latest = self.next
        if self.owner is not None:
            unpin(self.owner, self.start, self.size)

    cdef bint append(self, int fd, int64_t offset, int64_t size) noexcept:
        """Map the next bytes from the file, and return whether that succeeded. Pieces must meet at a page's edge."""
        global piece_count
        cdef char* at = self.data + self.filled
        cdef int64_t lead = <size_t>at % PAGE
        if offset % PAGE != lead or (lead and self.filled) or size > self.size - self.filled:
            return False
        cdef int flags = MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE
        if mmap(at - lead, lead + size, PROT_READ | PROT_WRITE, flags, fd, offset - lead) == MAP_FAILED:
            return False
        self.filled, self.pieces, piece_count = self.filled + size, self.pieces + 1, piece_count + 1
        return True


cdef int unpin(PinOwner owner, start, int64_t size) except -1:
    count = owner.counts.pop(start) - 1
    if count:
        owner.counts[start] = count
    elif owner.forks == fork_count:
        owner.locks.unlock_range(start, size)
    elif not owner.counts:
        owner.locks = None
    return 0


@cython.final
cdef class Pins:
    """Makes the mappings of one segment."""

    def __cinit__(self, segment):
        global is_installed
        self.segment = segment
        if not is_installed:
            is_installed = pthread_atfork(count_fork, NULL, NULL) == 0  # ForkHook.PINS

    cdef PinnedMapping pin(self, int64_t start, int64_t size):
        """Lock a range, and reserve addresses for it. None if this system cannot, or the process has too many."""
        global latest, piece_count
        cdef PinOwner owner = self.owner
        if piece_count >= MOST_PIECES or not is_installed:
            return None
        while owner is None or owner.forks != fork_count:
            owner = PinOwner.__new__(PinOwner)
            owner.forks, owner.counts = fork_count, {}
            try:
                locks = new_range_locks(self.segment)
            except (OSError, LostError):  # such as for a lack of descriptors
                return None
            owner.locks, self.owner = locks if type(locks) is FileLocks else None, owner
        if owner.locks is None:
            return None
        cdef PinnedMapping mapping = PinnedMapping.__new__(PinnedMapping)
        mapping.start, mapping.size = start, size
        owner.counts[mapping.start] = owner.counts.get(mapping.start, 0) + 1
        mapping.owner = owner
        if not owner.locks.lock(start, size, True, False):
            return None
        mapping.page_bytes = (start % PAGE + size + PAGE - 1) // PAGE * PAGE + PAGE
        cdef void* pages = mmap(NULL, mapping.page_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
        if pages == MAP_FAILED:
            return None
        mapping.pages, mapping.data = <char*>pages, <char*>pages + start % PAGE
        mapping.pieces, piece_count, mapping.next = 1, piece_count + 1, latest
        if latest != NULL:
            (<PinnedMapping>latest).previous = <PyObject*>mapping
        latest = <PyObject*>mapping
        return mapping


def is_pinned(size_t address):
    """Whether this address lies in one of these mappings."""
    cdef PyObject* mapping = latest
    while mapping != NULL:
        if address - <size_t>(<PinnedMapping>mapping).pages < (<PinnedMapping>mapping).page_bytes:
            return True
        mapping = (<PinnedMapping>mapping).next
    return False
