"""A buffer in the binary format, with its header checked, and the state of one read from it."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.dict cimport PyDict_GetItemWithError
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.stdint cimport uint32_t
from libc.string cimport memcmp

from onecopy._format.read.snapshot cimport forget_links
from onecopy._format.wire.cursor cimport damaged, seek, take
from onecopy._format.wire.key_table cimport SLOT
from onecopy._format.wire.packed_numbers cimport packed_width
from onecopy._format.wire.tags cimport (
    FILE_CONSTANT_COUNT, FILE_CONSTANTS, FILE_HEADER, FILE_NODE_COUNT, FILE_NODES, FILE_SIZE, FILE_VERSION,
    LAZY_COUNT, LAZY_DICT, LAZY_HEADER, LAZY_INDEX, LAZY_LIST, LAZY_PACKING, LAZY_PLAIN_KIND, LAZY_SET, LAZY_SLOTS,
    LAZY_TABLE, MAGIC, OF_DICT, OF_FROZENSET, OF_SET, POSITION, TAIL, UNPACKED, load_position, load_word,
)

import os

from onecopy import _hooks, _thresholds
from onecopy._format.pytypes.shared_object import for_other_picklers
from onecopy._format.wire.file_header import check_version
from onecopy.errors import DamagedError


cdef class Source:
    """A buffer that values are read from, with this process's caches for it.

    `segment`, if the buffer belongs to one, lets large arrays be mapped. `referenced` has the objects that are held
    by reference. `Store` and `RecordSource` add a format. A bare `Source` is any bytes in which another source's
    arrays lie.
    """

    def __cinit__(self, buffer, segment=None, list referenced=None, list known_constants=None, bint untrusted=False):
        PyObject_GetBuffer(buffer, &self.view, PyBUF_SIMPLE)
        self.buffer, self.segment, self.referenced, self.key_tables = buffer, segment, referenced or [], {}
        cdef const uint8_t* data = <const uint8_t*>self.view.buf
        self.whole, self.untrusted = Cursor(data, data, data + self.view.len), untrusted
        self.map_from = _thresholds.MAPPED_ARRAY
        _hooks.activate()  # a source that arrived by value has no segment to do this

    cdef int open_header(self, list known_constants) except -1:
        cdef const uint8_t* data = self.whole.start
        segment = self.segment
        if self.view.len < FILE_HEADER + TAIL or memcmp(data, MAGIC, FILE_VERSION):
            raise DamagedError("These bytes are not in onecopy's format.")
        self.version = <uint32_t>load_word(data + FILE_VERSION)
        check_version(self.version, "The shared data")
        self.whole = Cursor(data, data, data + self.view.len - TAIL)
        cdef Cursor cursor = self.whole
        if load_position(data + FILE_SIZE) != self.view.len:
            damaged(&cursor, f"it is {self.view.len:,} bytes long, not {load_position(data + FILE_SIZE):,}")
        cdef int64_t count = load_position(data + FILE_CONSTANT_COUNT)
        seek(&cursor, load_position(data + FILE_CONSTANTS))
        self.constant_index = take(&cursor, POSITION * count)
        self.constants = known_constants if known_constants is not None else [None] * count
        self.node_count, self.node_classes = load_position(data + FILE_NODE_COUNT), {}
        seek(&cursor, load_position(data + FILE_NODES))
        self.node_index = take(&cursor, POSITION * self.node_count)
        # One table for the segment, so that a node that comes back from another process is the same object.
        self.nodes = PointerTable() if segment is None or segment.nodes is None else segment.nodes
        if segment is not None:
            segment.nodes = self.nodes
        self.strict = os.environ.get("ONECOPY_STRICT", "0") not in ("", "0")
        return 0

    def __reduce_ex__(self, protocol):
        return for_other_picklers(self, protocol) or object.__reduce_ex__(self, 0)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef object open_lazy(self, int64_t position):
        """Make the lazy collection whose tag is at `position`."""
        raise NotImplementedError

    cdef object open_node(self, int64_t class_number, int64_t number):
        raise NotImplementedError

    cdef object open_subclass(self, cls):
        """A stand-in for an instance of a container class. `fill_subclass` gives it its lazy items."""
        raise NotImplementedError

    cdef int fill_subclass(self, blank, items, maxlen) except -1:
        raise NotImplementedError

    cdef object node_type(self, cls, bint stateful, names):
        """The lazy subclass of `cls`, with a field for each of these names."""
        raise NotImplementedError

    cdef int lazy_at(self, int64_t position, int tag, LazyHeader* lazy) except -1:
        """Read and check the header of a LAZY_LIST, LAZY_DICT or LAZY_SET."""
        cdef Cursor cursor = self.whole
        seek(&cursor, position)
        cdef const uint8_t* header = take(&cursor, LAZY_HEADER)
        lazy.plain_kind, lazy.packing = header[LAZY_PLAIN_KIND], header[LAZY_PACKING]
        lazy.count = load_position(header + LAZY_COUNT)
        lazy.slots = load_position(header + LAZY_SLOTS)
        cdef int kind = lazy.plain_kind
        cdef int kind_tag = LAZY_LIST if kind < OF_DICT else LAZY_DICT if kind < OF_SET else LAZY_SET
        if header[0] != tag or kind > OF_FROZENSET or kind_tag != tag:
            damaged(&cursor, "a collection is not of the kind expected")
        cdef int width = POSITION
        if lazy.packing != UNPACKED and tag == LAZY_LIST:
            width = packed_width(&cursor, lazy.packing)
        seek(&cursor, load_position(header + LAZY_INDEX))
        lazy.index = take(&cursor, width * lazy.count)
        if tag != LAZY_LIST:
            seek(&cursor, load_position(header + LAZY_TABLE))
            lazy.table = take(&cursor, SLOT * lazy.slots)
        return 0


cdef PyObject* find_mark(ReadState* reading, int64_t position) except? NULL:
    """The object that this read has made for the value at `position`, borrowed. NULL if there is none."""
    cdef int i
    for i in range(reading.mark_count):
        if reading.mark_positions[i] == position:
            return reading.mark_objects[i]
    if reading.far_marks == NULL:
        return NULL
    return PyDict_GetItemWithError(<object>reading.far_marks, position)


cdef int mark(ReadState* reading, int64_t position, obj) except -1:
    """Remember that `obj` was made for the value at `position`."""
    if reading.mark_count < NEAR_MARKS:
        reading.mark_positions[reading.mark_count] = position
        reading.mark_objects[reading.mark_count] = <PyObject*>obj
        reading.mark_count += 1
        Py_XINCREF(<PyObject*>obj)
        return 0
    if reading.far_marks == NULL:
        fresh = {}
        reading.far_marks = <PyObject*>fresh
        Py_XINCREF(reading.far_marks)
    (<dict>reading.far_marks)[position] = obj
    return 0


cdef int join_session(ReadState* reading, Source source, session) except -1:
    """Make the read part of an unshare() session, whose reads have one dict of marks. End with `forget_marks`."""
    cdef int i
    cdef dict marks = session.marks_of(source.nodes)
    # Fill the near marks with dummies, so that every mark goes to the session's dict.
    for i in range(NEAR_MARKS):
        reading.mark_positions[i], reading.mark_objects[i] = -1, NULL
    reading.session, reading.mark_count, reading.far_marks = <PyObject*>session, NEAR_MARKS, <PyObject*>marks
    Py_XINCREF(reading.far_marks)
    return 0


cdef void drop_marks(ReadState* reading) noexcept:
    cdef int i
    for i in range(reading.mark_count):
        Py_XDECREF(reading.mark_objects[i])
    Py_XDECREF(reading.far_marks)
    reading.mark_count, reading.far_marks = 0, NULL


cdef void forget_marks(ReadState* reading) noexcept:
    """End a read: let go of its marks and its links."""
    drop_marks(reading)
    forget_links(&reading.links)
