"""Memory mappings, and the way back from an address to the mapping that holds it.

`mmap.mmap` will not do: it would duplicate the descriptor for every mapping, and hides its address.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.ref cimport PyObject
from libc.errno cimport errno
from libc.string cimport memcmp, memmove
from posix.mman cimport (
    MAP_FAILED, MAP_FIXED, MAP_NORESERVE, MAP_POPULATE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, mprotect,
    munmap,
)

from mmap import PAGESIZE

from onecopy._os.syscall_errors import mapping_error

cdef enum:
    MOST_CLAIMS = 1024
    CLAIMS_PER_ALLOCATION = 8
    NO_FILE = -2  # for a piece, which is given its memory afterwards

# The mappings that have a segment, in address order. The references are borrowed: each removes itself, under the GIL.
cdef PyObject** by_address = NULL
cdef Py_ssize_t by_address_count = 0
cdef Py_ssize_t by_address_capacity = 0


@cython.final
@cython.no_gc
cdef class MemoryMap:
    """A part of a file, mapped into memory until this object is dropped.

    With a `segment`, it is writable, its writes are private, and it keeps that segment alive. If it is `sparse`,
    only the parts given to `allow_writes` are writable. Without a segment it is read-only. Either way, a `shared`
    one writes to the file.
    """

    def __cinit__(
        self, int fd, Py_ssize_t offset, Py_ssize_t size, segment=None, bint shared=False, bint populate=False,
        bint sparse=False,
    ):
        cdef bint is_writable = shared or (segment is not None and not sparse)
        # Read-only ones are private too: before Linux 6.7, and in gVisor, a sealed file refuses MAP_SHARED.
        cdef int flags = (MAP_SHARED if shared else MAP_PRIVATE | MAP_NORESERVE) | (MAP_POPULATE if populate else 0)
        self.shared, self.size, self.offset = shared, size, offset
        if fd == NO_FILE:
            return
        cdef void* address = mmap(NULL, size, PROT_READ | (PROT_WRITE if is_writable else 0), flags, fd, offset)
        cdef int code = errno
        if address == MAP_FAILED:
            raise mapping_error(code, size, is_writable and not shared)
        self.data = <char*>address
        if segment is not None:
            self.whole_address, self.whole_offset, self.whole_size = <size_t>address, offset, size
            reserve_entries(1)
            add_entry(self)
            self.segment = segment

    def __dealloc__(self):
        PyMem_RawFree(self.claims)
        if self.data != NULL and self.pieces is None:
            remove_entry(self)
            munmap(self.data, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef MemoryMap mapped = self if self.pieces is None else self.pieces[0]
        cdef bint is_read_only = self.segment is None and not self.shared
        PyBuffer_FillInfo(view, self, mapped.data, mapped.size, is_read_only, flags)

    def replace(self, Py_ssize_t start, Py_ssize_t end, int fd, Py_ssize_t offset, bint is_writable):
        """Put pages of another file in the place of these, before the mapping is used."""
        cdef int code, protection = PROT_READ | (PROT_WRITE if is_writable else 0)
        cdef int flags = MAP_FIXED | MAP_PRIVATE | MAP_NORESERVE
        if not 0 <= start < end <= self.size:
            raise ValueError("The pages lie outside the mapping.")
        if mmap(self.data + start, end - start, protection, flags, fd, offset) == MAP_FAILED:
            code = errno
            raise mapping_error(code, end - start, is_writable)

    def allow_writes(self, Py_ssize_t start, Py_ssize_t end):
        cdef int code
        if mprotect(self.data + start, end - start, PROT_READ | PROT_WRITE):
            code = errno
            raise mapping_error(code, end - start, True)

    def keep_only(self, list runs not None):
        """Unmap all but these runs of whole pages, which are in order. Each becomes a mapping that this one owns."""
        cdef MemoryMap piece
        cdef char* unused = self.data
        pieces = [MemoryMap(NO_FILE, self.offset + start, end - start) for start, end in runs]
        reserve_entries(len(pieces))
        remove_entry(self)
        self.pieces = pieces
        for piece in pieces:
            piece.data, piece.segment = self.data + (piece.offset - self.offset), self.segment
            piece.whole_address = self.whole_address
            piece.whole_offset, piece.whole_size = self.whole_offset, self.whole_size
            add_entry(piece)
            if unused < piece.data:
                munmap(unused, piece.data - unused)
            unused = piece.data + piece.size
        if unused < self.data + self.size:
            munmap(unused, self.data + self.size - unused)

    def differing_pages(self, MemoryMap original not None, Py_ssize_t start, Py_ssize_t end):
        """A byte for each page in this range: whether it differs from that in a mapping of the whole file."""
        cdef Py_ssize_t page, at, page_size = PAGESIZE
        flags = bytearray((end - start + page_size - 1) // page_size)
        for page in range(len(flags)):
            at = start + page * page_size
            if memcmp(self.data + at, original.data + self.offset + at, min(page_size, end - at)):
                flags[page] = 1
        return flags

    @property
    def is_used_up(self):
        """Whether so much is claimed that a fresh mapping of the same range is worth its cost."""
        return self.claim_count == MOST_CLAIMS or 2 * self.claimed_bytes >= self.size

    def claim(self, Py_ssize_t start, Py_ssize_t end):
        """Claim these bytes of the file for one array, and return whether that succeeded.

        It fails if some were claimed before, or are not mapped here. It keeps the GIL, so it is atomic.
        """
        cdef int i, capacity
        cdef void* grown
        if start < self.offset or end > self.offset + self.size or self.claim_count == MOST_CLAIMS:
            return False
        for i in range(self.claim_count):
            if start < self.claims[2 * i + 1] and self.claims[2 * i] < end:
                return False
        if self.claim_count % CLAIMS_PER_ALLOCATION == 0:
            capacity = self.claim_count + CLAIMS_PER_ALLOCATION
            grown = PyMem_RawRealloc(self.claims, 2 * capacity * sizeof(Py_ssize_t))
            if grown == NULL:
                raise MemoryError()
            self.claims = <Py_ssize_t*>grown
        self.claims[2 * self.claim_count], self.claims[2 * self.claim_count + 1] = start, end
        self.claim_count += 1
        self.claimed_bytes += end - start
        return True

    @property
    def address(self):
        return <size_t>self.data


cdef Py_ssize_t count_up_to(size_t address) noexcept:
    """How many entries of `by_address` start at or below `address`."""
    cdef Py_ssize_t low = 0, high = by_address_count, middle
    while low < high:
        middle = (low + high) // 2
        if <size_t>(<MemoryMap>by_address[middle]).data <= address:
            low = middle + 1
        else:
            high = middle
    return low


cdef int reserve_entries(Py_ssize_t more) except -1:
    """Grow `by_address` ahead of `add_entry`, which then cannot fail."""
    global by_address, by_address_capacity
    cdef Py_ssize_t wanted = 2 * (by_address_count + more)
    cdef void* grown
    if by_address_count + more > by_address_capacity:
        grown = PyMem_RawRealloc(by_address, wanted * sizeof(PyObject*))
        if grown == NULL:
            raise MemoryError()
        by_address, by_address_capacity = <PyObject**>grown, wanted
    return 0


cdef void add_entry(MemoryMap mapping) noexcept:
    global by_address_count
    cdef Py_ssize_t at = count_up_to(<size_t>mapping.data)
    memmove(by_address + at + 1, by_address + at, (by_address_count - at) * sizeof(PyObject*))
    by_address[at] = <PyObject*>mapping
    by_address_count += 1


cdef void remove_entry(MemoryMap mapping) noexcept:
    global by_address_count
    cdef Py_ssize_t at = count_up_to(<size_t>mapping.data) - 1
    if at >= 0 and by_address[at] == <PyObject*>mapping:
        by_address_count -= 1
        memmove(by_address + at, by_address + at + 1, (by_address_count - at) * sizeof(PyObject*))


def mapping_at(size_t address):
    """The mapping that holds `address`, or None. Only those with a segment are found, private or `shared`."""
    cdef Py_ssize_t at = count_up_to(address) - 1
    if at >= 0 and address < <size_t>(<MemoryMap>by_address[at]).data + (<MemoryMap>by_address[at]).size:
        return <MemoryMap>by_address[at]
    return None


def are_equal(one, other):
    """Whether two buffers have the same bytes. `==` on memoryviews takes them one at a time."""
    cdef Py_buffer left, right
    PyObject_GetBuffer(one, &left, PyBUF_SIMPLE)
    try:
        PyObject_GetBuffer(other, &right, PyBUF_SIMPLE)
        is_equal = left.len == right.len and memcmp(left.buf, right.buf, left.len) == 0
        PyBuffer_Release(&right)
        return is_equal
    finally:
        PyBuffer_Release(&left)


def segment_mapping_count():
    """How many mappings `mapping_at` can find. That includes the `shared` one of each writable segment."""
    return by_address_count
