"""Stores arrays' data so that views of one base still overlap.

An array that nothing else can overlap is written at once. For any other, only a descriptor is written: the ARRAY
value without its data. At the end those views are sorted by address, and each run of views that overlap or touch is
stored as one block. A run that is mostly gaps is stored view by view without them. The runs are stored in
the order of their descriptors, because that of their addresses differs between processes.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort

from onecopy._format.wire.array_layout cimport gather, put_layout, take_layout
from onecopy._format.wire.cursor cimport seek
from onecopy._format.wire.ndarray cimport describe, owns_data
from onecopy._format.wire.sink cimport Window, put_count, tell
from onecopy._format.wire.tags cimport (
    ARRAY_FLAGS, ARRAY_POSITION, ELSEWHERE, GATHERED, INLINE, OVERLAPS, TAIL, store_position,
)

from mmap import PAGESIZE

from onecopy import _thresholds

cdef int64_t ALIGNED_ARRAY = _thresholds.ALIGNED_ARRAY
cdef int64_t PAGE_ALIGNED_ARRAY = _thresholds.PAGE_ALIGNED_ARRAY
cdef int64_t GAPS_KEPT_IN_STORE = _thresholds.GAPS_KEPT_IN_STORE
cdef int64_t SPARSE_RATIO = _thresholds.SPARSE_RATIO

cdef enum:
    TINY = 16  # no larger than the descriptor
    CACHE_LINE = 64


cdef int by_address(const void* left, const void* right) noexcept nogil:
    if (<View*>left).lowest != (<View*>right).lowest:
        return -1 if (<View*>left).lowest < (<View*>right).lowest else 1
    return -1 if (<View*>left).descriptor < (<View*>right).descriptor else 1


cdef int by_descriptor(const void* left, const void* right) noexcept nogil:
    return -1 if (<Group*>left).descriptor < (<Group*>right).descriptor else 1


cdef int64_t alignment(int64_t size) noexcept:
    return CACHE_LINE if size >= PAGE_ALIGNED_ARRAY else TINY


cdef void point_at_data(Cursor* written, int64_t descriptor, int64_t position, int flags) noexcept:
    """Complete a descriptor that was written earlier: set the position of its data, and add `flags`."""
    cdef uint8_t* head = <uint8_t*>written.start + descriptor
    head[ARRAY_FLAGS] |= flags
    store_position(head + ARRAY_POSITION, position)


@cython.final
cdef class ArrayWriter:
    """Writes the arrays of one store. `finish` writes the data that `put` has put off."""

    def __cinit__(self, Sink sink not None):
        self.sink, self.owners = sink, [None]

    def __dealloc__(self):
        PyMem_RawFree(self.views)
        PyMem_RawFree(self.groups)

    cdef int put(self, array, int64_t dtype, bint alone) except -1:
        """Write an array. `alone` says that only one reference leads to it, so no view of it exists."""
        cdef Layout layout
        cdef const uint8_t* lowest = describe(array, &layout)
        cdef int64_t descriptor = tell(self.sink)
        cdef void* grown
        layout.dtype = dtype
        if layout.span == 0 or (alone and (owns_data(array) or (layout.span <= TINY and not self.keeps_overlaps))):
            layout.flags |= INLINE
            put_layout(self.sink, &layout)
            if layout.span >= ALIGNED_ARRAY or (layout.span and not owns_data(array)):
                self.sink.pad(alignment(layout.span), 0)
            self.sink.patch_position(descriptor + ARRAY_POSITION, tell(self.sink))
            return self.sink.put(lowest, layout.span)
        put_layout(self.sink, &layout)
        if self.count == self.capacity:
            grown = PyMem_RawRealloc(self.views, (2 * self.capacity + 64) * sizeof(View))
            if grown == NULL:
                raise MemoryError()
            self.views, self.capacity = <View*>grown, 2 * self.capacity + 64
        self.views[self.count] = View(lowest, layout.span, descriptor)
        self.count += 1
        owner = array if owns_data(array) or array.base is None else array.base
        if owner is not self.owners[-1]:
            self.owners.append(owner)
        return 0

    cdef int put_elsewhere(self, array, int64_t dtype, int64_t referenced, int64_t first) except -1:
        """Write an array whose first element is at position `first` of the source with the LIVE number `referenced`."""
        cdef Layout layout
        describe(array, &layout)
        layout.dtype, layout.position = dtype, first - layout.lead
        layout.flags |= ELSEWHERE | OVERLAPS
        put_layout(self.sink, &layout)
        return put_count(self.sink, referenced)

    cdef int layout_of(self, Cursor* written, Py_ssize_t view, Layout* layout) except -1:
        seek(written, self.views[view].descriptor + 1)
        return take_layout(written, layout)

    cdef Group group_from(self, Cursor* written, Py_ssize_t first) except *:
        """The group that starts with view `first`."""
        cdef Group group = Group(first, first, self.views[first].descriptor, 0, 0, True, False)
        cdef Layout layout
        cdef int64_t offset
        while group.stop < self.count:
            offset = self.views[group.stop].lowest - self.views[first].lowest
            if offset > group.span:
                break
            group.overlaps = group.overlaps or offset < group.span
            self.layout_of(written, group.stop, &layout)
            group.span = max(group.span, offset + layout.span)
            group.cost = min(group.cost + layout.cost, <int64_t>1 << 56)
            group.descriptor = min(group.descriptor, self.views[group.stop].descriptor)
            group.stop += 1
        group.overlaps = group.overlaps if self.keeps_overlaps else group.cost > group.span
        return group

    cdef Py_ssize_t list_groups(self, Cursor* written) except -1:
        """Fill `groups`, and return their number. The first few that are mostly gaps are still stored whole."""
        cdef Py_ssize_t i, count = 0, capacity = 0, first = 0
        cdef int64_t gap_budget = GAPS_KEPT_IN_STORE
        cdef Group* group
        qsort(self.views, self.count, sizeof(View), by_address)
        while first < self.count:
            if count == capacity:
                capacity = min(2 * capacity + 64, self.count)
                if (group := <Group*>PyMem_RawRealloc(self.groups, capacity * sizeof(Group))) == NULL:
                    raise MemoryError()
                self.groups = group
            self.groups[count] = self.group_from(written, first)
            first, count = self.groups[count].stop, count + 1
        qsort(self.groups, count, sizeof(Group), by_descriptor)
        for i in range(count):
            group = self.groups + i
            if group.span > SPARSE_RATIO * group.cost and not group.overlaps:
                group.whole = group.span <= gap_budget
                gap_budget -= group.span if group.whole else 0
        return count

    cdef bytes spans(self):
        """The lowest address of each view that has been put off, and that past its highest, as 64-bit numbers."""
        cdef Py_ssize_t i
        cdef bytes spans = PyBytes_FromStringAndSize(NULL, 16 * self.count)
        for i in range(self.count):
            (<const uint8_t**><char*>spans)[2 * i] = self.views[i].lowest
            (<const uint8_t**><char*>spans)[2 * i + 1] = self.views[i].lowest + self.views[i].span
        return spans

    cdef int put_group(self, Cursor* written, Group group) except -1:
        cdef Py_ssize_t i, first = group.first
        cdef const uint8_t* lowest = self.views[first].lowest
        cdef Layout layout
        cdef Window window
        if group.whole:
            if group.span >= PAGE_ALIGNED_ARRAY:
                self.sink.pad(PAGESIZE, 0)  # so that a write to its neighbour copies none of it
            self.sink.pad(alignment(group.span), <uint64_t>lowest % TINY)  # what an allocator keeps the same
            for i in range(first, group.stop):
                point_at_data(
                    written, self.views[i].descriptor, tell(self.sink) + (self.views[i].lowest - lowest),
                    OVERLAPS if group.overlaps else 0,
                )
            return self.sink.put(lowest, group.span)
        for i in range(first, group.stop):
            self.layout_of(written, i, &layout)
            self.sink.pad(alignment(layout.cost), 0)
            point_at_data(written, self.views[i].descriptor, tell(self.sink), GATHERED)
            window = self.sink.reserve(layout.cost)
            gather(&layout, self.views[i].lowest, window.data)
            window.commit()
        return 0

    cdef int64_t plan(self) except -1:
        """Group the views, and return the size of their data. No value may be written after this."""
        cdef Py_ssize_t i
        cdef int64_t size = 0
        cdef Window window
        cdef Cursor written
        if self.count and not self.group_count:
            self.sink.put(b"\0\0\0\0\0\0\0\0", TAIL)
            self.sink.flush()
            window = self.sink.window(0, tell(self.sink))
            written = Cursor(window.data, window.data, window.data + window.size - TAIL)
            self.group_count = self.list_groups(&written)
        for i in range(self.group_count):
            size += self.groups[i].span if self.groups[i].whole else self.groups[i].cost
        return size

    cdef int finish(self) except -1:
        cdef Py_ssize_t i
        cdef int64_t size = self.plan()
        if self.count == 0:
            return 0
        self.sink.expected = tell(self.sink) + size
        self.sink.will_reach(self.sink.expected)  # so that a lack of memory shows before any data is written
        cdef Window window = self.sink.window(0, tell(self.sink))
        cdef Cursor written = Cursor(window.data, window.data, window.data + window.size - TAIL)
        for i in range(self.group_count):
            self.put_group(&written, self.groups[i])
        return window.commit()
