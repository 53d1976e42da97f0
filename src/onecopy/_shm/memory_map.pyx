"""Memory mappings, and the way back from an address to the mapping that holds it.

`mmap.mmap` would duplicate the descriptor for every mapping, and hides its address.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.ref cimport PyObject
from libc.errno cimport errno
from libc.string cimport memcmp, memmove
from posix.mman cimport (
    MAP_FAILED, MAP_NORESERVE, MAP_POPULATE, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, mprotect, munmap,
)

from mmap import PAGESIZE

from onecopy._os.syscall_errors import mapping_error

cdef enum:
    MOST_LOANS = 1024
    FEW_LOANS = 8
    NO_FILE = -2  # for a piece, which is given its memory afterwards

# The live private mappings in address order. Borrowed: each removes itself, under the GIL.
cdef PyObject** by_address = NULL
cdef Py_ssize_t by_address_count = 0
cdef Py_ssize_t by_address_capacity = 0


@cython.final
@cython.no_gc
cdef class MemoryMap:
    """Part of a file in memory.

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
            self.origin = <size_t>address, offset, size
            make_room(1)
            enlist(self)
            self.segment = segment

    def __dealloc__(self):
        PyMem_RawFree(self.loans)
        if self.data != NULL and self.pieces is None:
            delist(self)
            munmap(self.data, self.size)

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef MemoryMap mapped = self if self.pieces is None else self.pieces[0]
        PyBuffer_FillInfo(view, self, mapped.data, mapped.size, self.segment is None and not self.shared, flags)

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
        make_room(len(pieces))
        delist(self)
        self.pieces = pieces
        for piece in pieces:
            piece.data, piece.segment = self.data + (piece.offset - self.offset), self.segment
            piece.origin = self.origin
            enlist(piece)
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
    def is_spent(self):
        return self.loan_count == MOST_LOANS or 2 * self.lent >= self.size

    def lend(self, Py_ssize_t start, Py_ssize_t end):
        """Claim these bytes of the file for one array, unless some were lent before or are not mapped here.

        No other thread runs meanwhile.
        """
        cdef int i
        cdef void* grown
        if start < self.offset or end > self.offset + self.size or self.loan_count == MOST_LOANS:
            return False
        for i in range(self.loan_count):
            if start < self.loans[2 * i + 1] and self.loans[2 * i] < end:
                return False
        if self.loan_count % FEW_LOANS == 0:
            grown = PyMem_RawRealloc(self.loans, 2 * (self.loan_count + FEW_LOANS) * sizeof(Py_ssize_t))
            if grown == NULL:
                raise MemoryError()
            self.loans = <Py_ssize_t*>grown
        self.loans[2 * self.loan_count], self.loans[2 * self.loan_count + 1] = start, end
        self.loan_count += 1
        self.lent += end - start
        return True

    @property
    def address(self):
        return <size_t>self.data


cdef Py_ssize_t count_up_to(size_t address) noexcept:
    cdef Py_ssize_t low = 0, high = by_address_count, middle
    while low < high:
        middle = (low + high) // 2
        if <size_t>(<MemoryMap>by_address[middle]).data <= address:
            low = middle + 1
        else:
            high = middle
    return low


cdef int make_room(Py_ssize_t more) except -1:
    global by_address, by_address_capacity
    cdef Py_ssize_t wanted = 2 * (by_address_count + more)
    cdef void* grown
    if by_address_count + more > by_address_capacity:
        grown = PyMem_RawRealloc(by_address, wanted * sizeof(PyObject*))
        if grown == NULL:
            raise MemoryError()
        by_address, by_address_capacity = <PyObject**>grown, wanted
    return 0


cdef void enlist(MemoryMap mapping) noexcept:
    global by_address_count
    cdef Py_ssize_t at = count_up_to(<size_t>mapping.data)
    memmove(by_address + at + 1, by_address + at, (by_address_count - at) * sizeof(PyObject*))
    by_address[at] = <PyObject*>mapping
    by_address_count += 1


cdef void delist(MemoryMap mapping) noexcept:
    global by_address_count
    cdef Py_ssize_t at = count_up_to(<size_t>mapping.data) - 1
    if at >= 0 and by_address[at] == <PyObject*>mapping:
        by_address_count -= 1
        memmove(by_address + at, by_address + at + 1, (by_address_count - at) * sizeof(PyObject*))


def mapping_at(size_t address):
    """The private mapping that holds `address`, or None."""
    cdef Py_ssize_t at = count_up_to(address) - 1
    if at >= 0 and address < <size_t>(<MemoryMap>by_address[at]).data + (<MemoryMap>by_address[at]).size:
        return <MemoryMap>by_address[at]
    return None


def private_mappings():
    """How many private mappings this process holds."""
    return by_address_count
