"""Finds the keys of a stored dict, and the members of a stored set."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp

from onecopy._format.read.reader cimport as_key, blame_source, read
from onecopy._format.read.snapshot cimport is_immutable
from onecopy._format.read.source cimport begin_read
from onecopy._format.read.tracking cimport read_at
from onecopy._format.wire.cpython cimport (
    PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_IS_ASCII, hashes_as, item_at, item_count,
)
from onecopy._format.wire.cursor cimport Cursor, seek, take, take_count
from onecopy._format.wire.key_hash cimport NO_HASH, as_int, local_hash, stable_hash
from onecopy._format.wire.key_table cimport SLOT, first_slot, insert, may_hold, slots_for
from onecopy._format.wire.scalars cimport take_int
from onecopy._format.wire.tags cimport (
    INT8, INT64, POSITION, POSITION_MASK, SHORT_ASCII, TUPLE, load_position, load_word, prefetch,
)

from onecopy import _thresholds
from onecopy.errors import DamagedError

cdef Py_ssize_t FEW = _thresholds.FEW

cdef enum Match:
    DIFFERENT
    SAME
    UNKNOWN  # the stored key has to be decoded


cdef inline int match_scalar(key, Cursor* cursor) except -1:
    """Compare a key with the bytes at the cursor, and move past them if they are the same."""
    cdef int overflow, tag = take(cursor, 1)[0]
    cdef int64_t number
    cdef const uint8_t* text
    if tag >= SHORT_ASCII and type(key) is str:
        text = take(cursor, tag - SHORT_ASCII)
        return (
            PyUnicode_GET_LENGTH(key) == tag - SHORT_ASCII
            and PyUnicode_IS_ASCII(key)
            and memcmp(PyUnicode_DATA(key), text, tag - SHORT_ASCII) == 0
        )
    if INT8 <= tag <= INT64 and type(key := as_int(key)) is int:
        number = take_int(cursor, tag)
        return PyLong_AsLongLongAndOverflow(key, &overflow) == number and not overflow
    return UNKNOWN


cdef int match_tuple(key, Cursor* cursor) except -1:
    cdef Py_ssize_t i
    cdef int match = SAME
    take(cursor, 1)
    if take_count(cursor) != item_count(key):
        return DIFFERENT
    for i in range(item_count(key)):
        if (match := match_scalar(<object>item_at(key, i), cursor)) != SAME:
            break
    return match


@cython.final
@cython.freelist(8)
@cython.no_gc_clear  # as the collections that have one
cdef class DictIndex:
    """The entries of one LAZY_DICT or LAZY_SET, by key and by number."""

    cdef int start(self, ReadState* reading) except -1:
        begin_read(reading, self.source)
        if self.children is not None:
            reading.children = <PyObject*>self.children
        return 0

    cdef bint find(self, key, ReadState* reading) except -1:
        """Whether the key is present. If it is, the cursor is left at its value."""
        try:
            return self.probe(key, reading)
        except DamagedError as error:
            blame_source(self.source, error)
            raise

    cdef bint probe(self, key, ReadState* reading) except -1:
        if self.lazy.count == 0:
            hash(key)  # raises for an unhashable key, as a dict does
            return False
        self.start(reading)
        cdef const uint8_t* table = self.lazy.table
        cdef int64_t slots = self.lazy.slots
        cdef uint64_t slot, digest = stable_hash(key) if slots else <uint64_t>NO_HASH
        if digest == NO_HASH:
            digest = local_hash(key)
            if slots and hashes_as(key, object):
                return False  # it equals only itself, and no such key is here
            local = self.local_table()
            table, slots = <const uint8_t*><char*>local, slots_for(self.lazy.count)
        cdef int64_t at = first_slot(digest, slots), tries
        for tries in range(slots):
            slot = load_word(table + SLOT * at)
            if slot == 0:
                break
            if may_hold(slot, digest):
                seek(&reading.cursor, slot & POSITION_MASK)
                if self.key_matches(key, reading):
                    return True
            at = at + 1 if at + 1 < slots else 0
        return False

    cdef bint key_matches(self, key, ReadState* reading) except -1:
        cdef const uint8_t* start = reading.cursor.at
        prefetch(start + 64)
        cdef bint is_tuple = start[0] == TUPLE and type(key) is tuple
        cdef int match = match_tuple(key, &reading.cursor) if is_tuple else match_scalar(key, &reading.cursor)
        if match != UNKNOWN:
            return match == SAME
        reading.cursor.at = start
        stored = self.read_key(reading)
        return hash(stored) == hash(key) and PyObject_RichCompareBool(stored, key, Py_EQ)

    cdef object read_key(self, ReadState* reading):
        """Decode the key at the cursor. One from an untrusted file is checked to be hashable."""
        cdef int64_t position = position_of(reading)
        key = read(self.source, reading)
        if self.source.ledger is not None and not is_immutable(key):
            key = read_at(self.source, position)  # the read above has found where it ends
        if self.source.untrusted and type(key) is not str:
            try:
                hash(as_key(self.source, key))
            except Exception as error:
                blame_source(self.source, error)
                raise
        return key

    cdef bytearray local_table(self):
        """A table by Python's own hash, for keys that have no stable one. Each process builds its own."""
        cdef int64_t i, slots = slots_for(self.lazy.count)
        cdef ReadState reading
        cdef bytearray table = self.source.key_tables.get(self.position)
        if table is None:
            table = bytearray(SLOT * slots)
            for i in range(self.lazy.count):
                PyErr_CheckSignals()
                position = load_position(self.lazy.index + POSITION * i)
                insert(<uint8_t*><char*>table, slots, local_hash(self.key_at(i, &reading)), position)
            table = self.source.key_tables.setdefault(self.position, table)
        return table

    cdef object key_at(self, int64_t index, ReadState* reading):
        """The key of the entry with this number. The cursor is left at its value."""
        self.start(reading)
        seek(&reading.cursor, load_position(self.lazy.index + POSITION * index))
        return self.read_key(reading)

    cdef object trailer(self):
        """A fresh copy of the value that follows the table: a set's layout."""
        cdef ReadState reading
        self.start(&reading)
        reading.cursor.at = self.lazy.table + SLOT * self.lazy.slots
        return read(self.source, &reading)

    cdef object default_factory(self):
        cdef ReadState reading
        self.start(&reading)
        reading.cursor.at = self.lazy.table + SLOT * self.lazy.slots
        if self.source.ledger is None:
            factory = read(self.source, &reading)
        else:
            factory = read_at(self.source, position_of(&reading))
        if factory is not None and not callable(factory):
            error = DamagedError("The shared data is damaged: a defaultdict has no factory.")
            blame_source(self.source, error)
            raise error
        return factory


cdef DictIndex open_index(Source source, int64_t position, int tag):
    cdef DictIndex index = DictIndex.__new__(DictIndex)
    source.lazy_at(position, tag, &index.lazy)
    index.source, index.position = source, position
    if index.lazy.count <= FEW and source.ledger is None:
        index.children = {}
    return index
