"""An iterator of ints that lie in arrays."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t

from onecopy._format.batch.indices cimport Indices, new_indices
from onecopy._format.wire.array_layout cimport Layout
from onecopy._format.wire.ndarray cimport describe

from copy import copy
from operator import length_hint


@cython.final
cdef class Order:
    """Gives the numbers of flat int32 or int64 arrays in turn.

    It asks `chunks` for an array only when it needs a number, and has dropped the last by then. So random numbers are
    drawn at the same moments as by a generator, and two permutations never exist together.
    """

    cdef object chunks, chunk
    cdef const uint8_t* at
    cdef Py_ssize_t remaining, stride
    cdef bint is_wide

    def __cinit__(self, chunks):
        self.chunks = chunks

    cdef bint has_more(self) except -1:
        cdef Layout layout
        while self.remaining == 0:
            self.chunk = None
            if (chunk := next(self.chunks, None)) is None:
                return False
            lowest = describe(chunk, &layout)
            if layout.axes != 1 or layout.itemsize not in (4, 8):
                raise TypeError("An order is made of flat arrays of int32 or int64.")
            self.at, self.stride, self.is_wide = lowest + layout.lead, layout.strides[0], layout.itemsize == 8
            self.remaining, self.chunk, chunk = layout.shape[0], chunk, None
        return True

    cdef inline int64_t pop(self) noexcept:
        cdef int64_t number = (<const int64_t*>self.at)[0] if self.is_wide else (<const int32_t*>self.at)[0]
        self.at, self.remaining = self.at + self.stride, self.remaining - 1
        return number

    def __iter__(self):
        return self

    def __next__(self):
        if not self.has_more():
            raise StopIteration
        return self.pop()

    def take(self, Py_ssize_t count):
        """The next `count` as `Indices`, or fewer at the end."""
        cdef Indices indices = new_indices(count)
        cdef Py_ssize_t row = 0
        while row < count and (self.remaining or self.has_more()):
            indices.items[row] = self.pop()
            row += 1
        indices.count = row
        return indices

    def __length_hint__(self):
        is_known = length_hint(self.chunks, -1) >= 0
        return self.remaining + sum(map(len, copy(self.chunks))) if is_known else NotImplemented

    def __reduce__(self):
        """As a list's iterator, which DistributedSampler's own is."""
        rest = [] if self.chunk is None else [self.chunk[len(self.chunk) - self.remaining :]]
        return iter, ([number for chunk in (*rest, *copy(self.chunks)) for number in chunk.tolist()],)
