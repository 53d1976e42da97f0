"""Private mappings of parts of a writable segment, each with a shared lock that keeps its part from being freed.

All of a process's mappings of one segment lock through one descriptor. A forked child shares that, and unlocking a
range would unlock it for both. So after a fork each process takes its locks again, on a descriptor of its own.
"""

cimport cython
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap,
)

from mmap import PAGESIZE
from weakref import WeakValueDictionary

from onecopy._shm.byte_locks import new_range_locks
from onecopy.errors import LostError

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil, void (*)() noexcept nogil)

cdef enum:
    MOST_PIECES = 8192  # Linux allows a process 65,530 mappings by default

cdef int64_t PAGE = PAGESIZE, fork_count = 0, piece_count = 0
cdef PyObject* latest = NULL  # borrowed: the head of the list of all mappings
cdef bint is_installed = False
cdef object all_pins = WeakValueDictionary()


cdef void count_fork() noexcept nogil:
    global fork_count
    fork_count += 1


@cython.final
@cython.no_gc
cdef class Pinned:
    """A range that this process has mapped, and what it still needs of that."""


@cython.final
@cython.no_gc
cdef class PinnedMapping:
    """A range of a log, mapped copy-on-write from its pieces of the file. A word after it is readable."""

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
        if self.needs_whole:
            self.pinned.whole_count -= 1
            self.pins.unlock_unused(self.pinned)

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

    cdef object keep_part(self, const void* data, int64_t size):
        """An object that keeps these bytes, and only these once `release_rest` has been called."""
        cdef PinnedPart part = PinnedPart.__new__(PinnedPart)
        key = self.pinned.start + (<const char*>data - self.data), size
        self.pinned.part_counts[key] = self.pinned.part_counts.get(key, 0) + 1
        part.mapping, part.key, self.pinned.changes = self, key, self.pinned.changes + 1
        return part

    cdef int release_rest(self) except -1:
        if self.needs_whole:
            self.needs_whole, self.pinned.whole_count = False, self.pinned.whole_count - 1
            self.pins.unlock_unused(self.pinned)
        return 0


@cython.final
@cython.no_gc
cdef class PinnedPart:
    """The base of an array on a mapping."""

    cdef PinnedMapping mapping
    cdef tuple key

    def __dealloc__(self):
        if self.mapping is None:
            return
        cdef dict counts = self.mapping.pinned.part_counts
        counts[self.key] -= 1
        if not counts[self.key]:
            del counts[self.key]
            self.mapping.pins.unlock_unused(self.mapping.pinned)


@cython.final
@cython.no_gc
cdef class Pins:
    """Makes the mappings of one segment."""

    def __cinit__(self, segment):
        global is_installed
        self.segment, self.ranges, self.forks = segment, {}, -1
        if not is_installed:
            is_installed = pthread_atfork(count_fork, NULL, NULL) == 0  # ForkHook.PINS

    cdef bint own_locks(self) except -1:
        """Make sure that no other process shares the locks. Returns False if there can be none."""
        cdef Pinned pinned
        cdef int64_t forks
        while is_installed and self.forks != fork_count:
            forks = fork_count
            try:
                locks = new_range_locks(self.segment)
            except (OSError, LostError):  # such as for a lack of descriptors
                return False
            if type(locks) is not FileLocks:
                self.forks = fork_count
                return False
            for pinned in list(self.ranges.values()):
                (<FileLocks>locks).lock(pinned.start, pinned.size, True, False)
            if forks == fork_count and self.forks != forks:  # another thread may have forked, or have been quicker
                self.locks, self.forks = locks, forks
                for pinned in list(self.ranges.values()):
                    self.unlock_unused(pinned)
        return self.locks is not None

    cdef int unlock_unused(self, Pinned pinned) except -1:
        """Unlock what is no longer needed of a range. It runs no Python code between looking and unlocking."""
        cdef int64_t start, size, at = pinned.start
        cdef Py_ssize_t changes = -1
        while changes != pinned.changes:  # making the list may start a collection, and so let another thread read
            changes = pinned.changes
            parts = [*sorted(pinned.part_counts), (pinned.start + pinned.size, 0)]
        if pinned.whole_count or self.ranges.get(pinned.start) is not pinned:
            return 0
        for start, size in parts:
            if start > at and self.forks == fork_count:
                self.locks.unlock_range(at, start - at)
            at = max(at, start + size)
        if not pinned.part_counts:
            del self.ranges[pinned.start]
            if not self.ranges and self.forks != fork_count:
                self.locks = None
        return 0

    cdef PinnedMapping pin(self, int64_t start, int64_t size):
        """Lock a range, and reserve addresses for it. None if this system cannot, or the process has too many."""
        global latest, piece_count
        cdef PinnedMapping mapping = PinnedMapping.__new__(PinnedMapping)
        cdef Pinned pinned = Pinned.__new__(Pinned)
        pinned.start, pinned.size, pinned.part_counts = start, size, {}
        if piece_count >= MOST_PIECES or not self.own_locks():
            return None
        pinned = self.ranges.setdefault(start, pinned)
        pinned.whole_count, pinned.changes = pinned.whole_count + 1, pinned.changes + 1
        mapping.pins, mapping.pinned, mapping.size, mapping.needs_whole = self, pinned, size, True
        if not self.locks.lock(start, size, True, False):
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


cdef Pins pins_of(segment):
    """This process's one `Pins` for the segment."""
    return all_pins.get(segment.name) or all_pins.setdefault(segment.name, Pins(segment))


def is_pinned(size_t address):
    """Whether this address lies in one of these mappings."""
    cdef PyObject* mapping = latest
    while mapping != NULL:
        if address - <size_t>(<PinnedMapping>mapping).pages < (<PinnedMapping>mapping).page_bytes:
            return True
        mapping = (<PinnedMapping>mapping).next
    return False
