"""What many records have in common: classes, dtypes, dicts' keys and frequent strings.

Each reading process decodes a constant once and keeps it, so the table's size is bounded.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from cpython.ref cimport Py_XDECREF, Py_XINCREF

from onecopy._format.wire.cpython cimport PyDict_GET_SIZE, PyUnicode_GET_LENGTH, item_at
from onecopy._format.wire.key_hash cimport text_hash
from onecopy._format.wire.scalars cimport put_text
from onecopy._format.wire.sink cimport claim, put_byte, put_head, put_link, tell
from onecopy._format.wire.tags cimport AGAIN, CONSTANT, KNOWN, LIVE, PICKLED, POSITION, SHAPE, store_position
from onecopy._format.write.state.identity_table cimport Entry

import pickle

from onecopy._format.wire.known_names import Name, name_of, name_of_dtype

cdef enum:
    SEEN_ONCE = -1  # in place of a shape's constant


cdef int put_constant(Sink sink, value) except -1:
    if type(value) is str:
        put_text(sink, value)
    elif type(value) is Name:
        put_byte(sink, KNOWN)
        put_text(sink, str(value))
    elif type(value) is bytearray:
        sink.put(<char*>value, len(value))
    elif type(value) is int:
        put_head(sink, LIVE, value)
    elif type(value) is tuple:
        put_head(sink, SHAPE, len(value))
        for key in value:
            put_text(sink, key)
    else:
        put_head(sink, PICKLED, len(value))
        sink.put(<char*>value, len(value))
    return 0


@cython.final
cdef class ConstantTable:
    """Numbers the constants as the writer meets them, and writes their table at the end."""

    def __cinit__(self, Sink sink not None):
        self.sink = sink
        self.values, self.originals, self.dtype_numbers = [], [], {}
        self.by_identity = IdentityTable()
        self.recent = <Recent*>PyMem_RawCalloc(RECENT, sizeof(Recent))
        self.shapes = <KnownShape*>PyMem_RawCalloc(SHAPE_SLOTS, sizeof(KnownShape))
        if self.recent == NULL or self.shapes == NULL:
            raise MemoryError()

    def __dealloc__(self):
        cdef Py_ssize_t i
        if self.recent != NULL:
            for i in range(RECENT):
                Py_XDECREF(self.recent[i].text)
        PyMem_RawFree(self.recent)
        PyMem_RawFree(self.shapes)

    cdef int64_t add(self, value, original) except -2:
        """Add a constant and return its number. A shared table that is too full for a shape gives -1."""
        cdef Sink encoded
        if self.shared_table is not None:
            encoded = Sink(-1, None)
            put_constant(encoded, value)
            is_shape = type(value) is tuple
            number = self.shared_table(encoded.take_all(), is_shape)
            if number >= 0:
                self.values += [None] * (number + 1 - len(self.values))
                self.values[number] = value
            return number
        self.values.append(value)
        self.originals.append(original)
        return len(self.values) - 1

    cdef int64_t number_of(self, obj) except -1:
        """The number of an object that pickle stores by name: a class, a function or an enum's member."""
        cdef Entry* entry = self.by_identity.find(obj)
        if entry != NULL:
            return entry.value
        cdef int64_t number = self.add(name_of(obj) or pickle.dumps(obj, 4), obj)
        self.by_identity.set(obj, number)
        return number

    cdef int64_t add_live(self, int64_t referenced_number, original) except -1:
        """Add a constant that is held by reference, because pickle cannot name it."""
        cdef int64_t number = self.add(referenced_number, original)
        self.by_identity.set(original, number)
        return number

    cdef int64_t number_of_dtype(self, dtype) except -1:
        cdef Entry* entry = self.by_identity.find(dtype)
        if entry != NULL:
            return entry.value
        # Equality will not do as a key: it overlooks metadata, and takes long for long long.
        simple = dtype.names is None and dtype.metadata is None and dtype.kind in "biufcmMSU"
        key = (dtype.str, dtype.char) if simple else pickle.dumps(dtype, 4)
        number = self.dtype_numbers.get(key)
        if number is None:
            number = self.dtype_numbers[key] = self.add(name_of_dtype(dtype) or pickle.dumps(dtype, 4), None)
            self.by_identity.set(dtype, number)
        return number

    cdef int put_text(self, text) except -1:
        """Write a string, or a link or a constant if an equal one was written recently.

        Only recent strings are cached, because a table of them all would double the time.
        """
        if self.shared_table is not None:
            return put_text(self.sink, text)
        cdef uint64_t digest = text_hash(text)
        cdef Py_ssize_t length = PyUnicode_GET_LENGTH(text)
        cdef Recent* recent = self.recent + (digest & (RECENT - 1))
        if recent.hash == digest and <str>recent.text == <str>text:
            if recent.constant < 0:
                recent.repeats += 1
                if recent.repeats >= REPEATS_FOR_CONSTANT and length <= LONGEST_TEXT and self.text_count < MOST_TEXTS:
                    recent.constant = self.add(text, None)
                    self.text_count += 1
            if recent.constant >= 0:
                return put_head(self.sink, CONSTANT, recent.constant)
            if length >= WORTH_A_LINK:
                return put_link(self.sink, AGAIN, recent.position)
        elif recent.text == NULL or recent.constant < 0:
            Py_XINCREF(<PyObject*>text)
            Py_XDECREF(recent.text)
            recent[0] = Recent(digest, <PyObject*>text, tell(self.sink), 0, -1)
        return put_text(self.sink, text)

    cdef int64_t shape_of(self, mapping) except -2:
        """The constant that holds this dict's keys, or -1. Keys that appear once get none."""
        cdef Py_ssize_t at = 0, i = 0, count = PyDict_GET_SIZE(mapping)
        cdef PyObject* key
        cdef uint64_t digest = 1
        if count == 0 or count > WIDEST_SHAPE:
            return -1
        while PyDict_Next(mapping, &at, &key, NULL):
            if type(<object>key) is not str or len(<str>key) > LONGEST_SHAPE_KEY:
                return -1
            digest = (digest ^ text_hash(<object>key)) * 0x9E3779B97F4A7C15ULL
        cdef KnownShape* slot = self.shapes + (digest >> 52)
        # Three tries, so that two common shapes hardly ever keep each other out.
        for i in range(3):
            if slot.hash == digest or slot.hash == 0 or slot.constant == SEEN_ONCE:
                break
            slot = self.shapes + (slot - self.shapes + 1) % SHAPE_SLOTS
        else:
            return -1
        if slot.hash != digest:
            slot[0] = KnownShape(digest, SEEN_ONCE)
            # A standalone record takes a shape at first sight, or its size would depend on what its writer has seen.
            if self.shared_table is None:
                return -1
        if slot.constant == SEEN_ONCE:
            if self.shape_keys + count > MOST_SHAPE_KEYS:
                return -1
            self.shape_keys += count
            slot.constant = self.add(tuple(mapping), None)
            if slot.constant < 0:
                return -1
        cdef tuple keys = <tuple>self.values[slot.constant]
        if len(keys) != count or PyDict_GET_SIZE(mapping) != count:
            return -1
        at = i = 0
        while PyDict_Next(mapping, &at, &key, NULL):
            if key != item_at(keys, i) and (type(<object>key) is not str or <str>key != <str>keys[i]):
                return -1
            i += 1
        return slot.constant

    cdef int64_t put_table(self) except -1:
        """Write the constants and their index, and return the index's position."""
        cdef list positions = []
        for value in self.values:
            positions.append(tell(self.sink))
            put_constant(self.sink, value)
        cdef int64_t index = tell(self.sink)
        for position in positions:
            store_position(claim(self.sink, POSITION), position)
        return index
