"""Reads one field of many records as a column, and joins its arrays without making an object for each."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from onecopy._format.read.reader cimport constant_at, keys_at, read
from onecopy._format.read.source cimport ReadState, Source, begin_read
from onecopy._format.wire.array_layout cimport Layout, close_gaps, take_layout
from onecopy._format.wire.cursor cimport Cursor, seek, take, take_count, take_position
from onecopy._format.wire.ndarray cimport describe, plain_itemsize
from onecopy._format.wire.tags cimport (
    AGAIN, ARRAY, BY_NEW, CONSTANT, DICT, ELSEWHERE, GATHERED, HAS_ITEMS, HAS_PAIRS, INLINE, MARKED, NONE, REDUCED,
    SHAPED_DICT, STATE_FOR_SETTER, TAIL,
)

import numpy as np

from onecopy._format.pytypes.rebuilders import rebuild_tensor

cdef enum:
    MOST_AXES = 6
    MOST_LINKS = 4  # MARKED, AGAIN and REDUCED wrappers that are followed to reach one value
    MOST_COLUMNS = 1000
    NO_SHAPE = -1

# What `find_array` found.
cdef enum:
    FOUND_OTHER
    FOUND_ARRAY
    FOUND_TENSOR

# One record's array, where it is stored.
cdef struct Piece:
    const uint8_t* first
    int64_t shape[MOST_AXES]
    int64_t strides[MOST_AXES]


@cython.final
cdef class Column:
    """One field of many records: either decoded `values`, or stored arrays of one dtype and number of axes.

    A 0-d array counts as one of shape (1,).
    """

    cdef Piece* pieces
    cdef Py_ssize_t count
    cdef readonly list values
    cdef readonly object dtype
    cdef readonly int axes
    cdef readonly bint are_tensors
    cdef list owners  # keeps alive the memory that the pieces point into

    def __cinit__(self, list owners not None):
        self.owners, self.values = owners, []
        self.pieces = <Piece*>PyMem_RawMalloc(len(owners) * sizeof(Piece) + 1)
        if self.pieces == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_RawFree(self.pieces)

    cdef bint add(self, Source source, ReadState* reading) except -1:
        """Append the value at the cursor. Returns False if it is unlike the earlier ones."""
        cdef Layout layout
        cdef Cursor data = reading.cursor
        cdef int axis, found = find_array(source, reading, &layout, MOST_LINKS)
        if found == FOUND_OTHER:
            reading.cursor = data
            self.values.append(read(source, reading))
            return self.count == 0
        dtype = constant_at(source, layout.dtype)
        if self.count == 0:
            self.dtype, self.axes, self.are_tensors = dtype, layout.axes, found == FOUND_TENSOR
        if self.values or layout.axes != self.axes or self.are_tensors != (found == FOUND_TENSOR):
            return False
        if (dtype is not self.dtype and dtype != self.dtype) or plain_itemsize(dtype) != layout.itemsize:
            return False
        if layout.flags & GATHERED:
            close_gaps(&layout)
        seek(&data, layout.position)
        cdef Piece* piece = self.pieces + self.count
        piece.first, piece.shape[0], piece.strides[0] = take(&data, layout.span) + layout.lead, 1, layout.itemsize
        for axis in range(layout.axes):
            piece.shape[axis], piece.strides[axis] = layout.shape[axis], layout.strides[axis]
        self.count += 1
        return True

    def joined(self, bint along_last):
        """The concatenation and each array's length in it, or None if their other axes differ."""
        cdef int axis, axes = max(self.axes, 1), along = axes - 1 if along_last else 0
        cdef Py_ssize_t i
        cdef Layout layout, of_lengths
        if self.count == 0:
            return None
        lengths = np.empty(self.count, np.int64)
        cdef int64_t* length = <int64_t*>describe(lengths, &of_lengths)
        for i in range(self.count):
            length[i] = self.pieces[i].shape[along]
            for axis in range(axes):
                if axis != along and self.pieces[i].shape[axis] != self.pieces[0].shape[axis]:
                    return None
        shape = [lengths.sum() if axis == along else self.pieces[0].shape[axis] for axis in range(axes)]
        whole = np.empty(shape, self.dtype)
        cdef uint8_t* target = <uint8_t*>describe(whole, &layout)
        if layout.span:
            for i in range(self.count):
                copy(self.pieces + i, self.pieces[i].first, &layout, target, 0)
                target += length[i] * layout.strides[along]
        return whole, lengths


cdef void copy(const Piece* piece, const uint8_t* source, const Layout* whole, uint8_t* target, int axis) noexcept:
    """Copy a piece into the whole, from `axis` inwards. Inner axes that are contiguous in both take one memcpy."""
    cdef int64_t i, run = whole.itemsize
    cdef int inner = whole.axes - 1
    while inner >= axis and piece.strides[inner] == run and whole.strides[inner] == run:
        run *= piece.shape[inner]
        inner -= 1
    if inner < axis:
        memcpy(target, source, run)
        return
    for i in range(piece.shape[axis]):
        copy(piece, source + i * piece.strides[axis], whole, target + i * whole.strides[axis], axis + 1)


cdef int find_array(Source source, ReadState* reading, Layout* layout, int links) except -1:
    """Read the layout of the array or plain tensor at the cursor, and leave the cursor after it.

    Returns FOUND_ARRAY or FOUND_TENSOR. For any other value it returns FOUND_OTHER, and the caller must put the
    cursor back.
    """
    cdef Cursor* cursor = &reading.cursor
    cdef int found, tag = take(cursor, 1)[0]
    cdef const uint8_t* resume
    if links and (tag == MARKED or tag == AGAIN):
        position = take_position(cursor)
        resume = cursor.at
        if tag == AGAIN:
            seek(cursor, position)
        found = find_array(source, reading, layout, links - 1)
        if tag == AGAIN:
            cursor.at = resume
        return found
    if tag == ARRAY:
        take_layout(cursor, layout)
        if layout.flags & INLINE:
            seek(cursor, layout.position + layout.span)
        return FOUND_ARRAY if layout.axes <= MOST_AXES and not layout.flags & ELSEWHERE else FOUND_OTHER
    # A plain tensor is `rebuild_tensor(array, None)`: a REDUCED with no flags, that constant and two arguments.
    if not links or tag != REDUCED or take_count(cursor) or take(cursor, 1)[0] != CONSTANT:
        return FOUND_OTHER
    if constant_at(source, take_count(cursor)) is not rebuild_tensor or take_count(cursor) != 2:
        return FOUND_OTHER
    if find_array(source, reading, layout, links - 1) == FOUND_ARRAY and take(cursor, 1)[0] == NONE:
        return FOUND_TENSOR
    return FOUND_OTHER


cdef int unwrapped_tag(Cursor* cursor) except -1:
    """Read a value's tag, past any MARKED and AGAIN wrappers."""
    cdef int tag = 0, links
    for links in range(MOST_LINKS):
        tag = take(cursor, 1)[0]
        if tag == AGAIN:
            seek(cursor, take_position(cursor))
        elif tag == MARKED:
            take_position(cursor)
        else:
            break
    return tag


# The head of a stored dict.
cdef struct Entries:
    int64_t count
    int64_t shape  # the number of its SHAPE constant, or NO_SHAPE if each key stands before its value


cdef bint enter_dict(Source source, ReadState* reading, Entries* entries) except -1:
    """Move the cursor to the first entry of the dict at it. Returns False if the value is no dict."""
    cdef int tag = unwrapped_tag(&reading.cursor)
    if tag != DICT and tag != SHAPED_DICT:
        return False
    entries.shape, entries.count = NO_SHAPE, take_count(&reading.cursor)
    if tag == SHAPED_DICT:
        entries.shape = entries.count
        entries.count = len(keys_at(source, entries.shape))
    return True


cdef inline object next_key(Source source, ReadState* reading, Entries* entries, Py_ssize_t i):
    return read(source, reading) if entries.shape == NO_SHAPE else keys_at(source, entries.shape)[i]


cdef bint enter_attribute(Source source, ReadState* reading, cls, str name) except -1:
    """Move the cursor from an instance of `cls` to its attribute `name`. Returns False if there is no such thing."""
    cdef Cursor* cursor = &reading.cursor
    cdef Entries entries
    cdef Py_ssize_t i
    # It must be made by `cls.__new__(cls)`, with nothing between that and its state.
    if unwrapped_tag(cursor) != REDUCED:
        return False
    if take_count(cursor) & (BY_NEW | HAS_ITEMS | HAS_PAIRS | STATE_FOR_SETTER) != BY_NEW:
        return False
    if take(cursor, 1)[0] != CONSTANT or constant_at(source, take_count(cursor)) is not cls or take_count(cursor):
        return False
    if enter_dict(source, reading, &entries):
        for i in range(entries.count):
            if next_key(source, reading, &entries, i) == name:
                return True
            read(source, reading)
    return False


def columns_of(list places not None, list path not None):
    """A dict of columns, or None unless all the records have the same fields, of the same kinds.

    A place is a source, and a position in it or the padded bytes of one of its records. `path` is the
    (class, attribute) steps from a record to its dict of fields.
    """
    cdef ReadState reading
    cdef Entries entries
    cdef Source source
    cdef Py_ssize_t i
    cdef const uint8_t* start
    cdef list keys = None, columns = None, owners = places.copy()
    for source, place in owners:
        begin_read(&reading, <Source?>source)
        if type(place) is bytes:
            start = <const uint8_t*>PyBytes_AS_STRING(place)
            reading.cursor = Cursor(start, start + 1, start + max(len(<bytes>place) - TAIL, 1))
        else:
            seek(&reading.cursor, place)
        for cls, name in path:
            if not enter_attribute(source, &reading, cls, name):
                return None
        if not enter_dict(source, &reading, &entries):
            return None
        if keys is None:
            keys, columns = [], [Column(owners) for _ in range(min(entries.count, <int64_t>MOST_COLUMNS))]
        if entries.count != len(columns):
            return None
        for i in range(entries.count):
            key = next_key(source, &reading, &entries, i)
            if len(keys) == i:
                keys.append(key)
            if (key is not keys[i] and key != keys[i]) or not (<Column>columns[i]).add(source, &reading):
                return None
    return None if keys is None else dict(zip(keys, columns))
