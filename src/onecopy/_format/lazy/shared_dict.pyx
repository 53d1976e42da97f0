"""The lazy, read-only dict."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t, uint64_t
from libc.string cimport memcmp

from onecopy._format.pytypes.shared_object cimport Collection
from onecopy._format.read.reader cimport as_key, blame_source, read
from onecopy._format.read.source cimport LazyHeader, ReadState, begin_read, join_session
from onecopy._format.wire.cpython cimport (
    PyUnicode_DATA, PyUnicode_GET_LENGTH, PyUnicode_IS_ASCII, hashes_as, rename_type,
)
from onecopy._format.wire.cursor cimport seek, take
from onecopy._format.wire.key_hash cimport NO_HASH, local_hash, stable_hash
from onecopy._format.wire.key_table cimport SLOT, first_slot, insert, may_hold, slots_for
from onecopy._format.wire.scalars cimport take_int
from onecopy._format.wire.tags cimport (
    INT8, INT64, LAZY_DICT, OF_COUNTER, OF_DEFAULT_DICT, OF_DICT, OF_ORDERED_DICT, POSITION, POSITION_MASK,
    SHORT_ASCII, load_position, load_word, prefetch,
)

from collections import Counter, OrderedDict
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from itertools import islice

from onecopy import _thresholds
from onecopy._format.pytypes.kinds import DICT_TYPES
from onecopy._format.pytypes.shared_object import Handle, brief
from onecopy._util.public_names import public_in
from onecopy.errors import DamagedError

cdef Py_ssize_t FEW = _thresholds.FEW

# Flags for the parts of an entry that are wanted.
cdef enum Part:
    KEYS = 1
    VALUES = 2

cdef object ABSENT = object()


@cython.final
@cython.collection_type("mapping")
cdef class SharedDict(Collection):
    """A read-only dict in shared memory, made by `share`. Each read gives a fresh, plain record.

    >>> sizes = share({"cat.jpg": (640, 480)})
    >>> sizes["cat.jpg"]
    (640, 480)
    """

    cdef Source source
    cdef int64_t position
    cdef LazyHeader lazy
    cdef dict children  # in a small dict: the lazy collections opened inside it, by position

    def __cinit__(self):
        self.lazy.plain_kind = OF_DICT

    cdef inline int start(self, ReadState* reading) except -1:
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

    cdef inline bint probe(self, key, ReadState* reading) except -1:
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

    cdef inline bint key_matches(self, key, ReadState* reading) except -1:
        cdef int overflow, tag = reading.cursor.at[0]
        cdef int64_t number
        cdef const uint8_t* text
        prefetch(reading.cursor.at + 64)
        if tag >= SHORT_ASCII and type(key) is str:
            text = take(&reading.cursor, 1 + tag - SHORT_ASCII) + 1
            return (
                PyUnicode_GET_LENGTH(key) == tag - SHORT_ASCII
                and PyUnicode_IS_ASCII(key)
                and memcmp(PyUnicode_DATA(key), text, tag - SHORT_ASCII) == 0
            )
        if INT8 <= tag <= INT64 and type(key) is int:
            take(&reading.cursor, 1)
            number = take_int(&reading.cursor, tag)
            return PyLong_AsLongLongAndOverflow(key, &overflow) == number and not overflow
        stored = self.read_key(reading)
        return hash(stored) == hash(key) and PyObject_RichCompareBool(stored, key, Py_EQ)

    cdef inline object read_key(self, ReadState* reading):
        """Decode the key at the cursor. One from an untrusted file is checked to be hashable."""
        key = read(self.source, reading)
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
        cdef bytearray table = self.source.key_tables.get(self.position)
        if table is None:
            table = bytearray(SLOT * slots)
            for i in range(self.lazy.count):
                PyErr_CheckSignals()
                position = load_position(self.lazy.index + POSITION * i)
                insert(<uint8_t*><char*>table, slots, local_hash(self.entry(i, KEYS)), position)
            table = self.source.key_tables.setdefault(self.position, table)
        return table

    cdef object entry(self, int64_t index, int parts):
        cdef ReadState reading
        self.start(&reading)
        seek(&reading.cursor, load_position(self.lazy.index + POSITION * index))
        key = self.read_key(&reading)
        if parts == KEYS:
            return key
        value = read(self.source, &reading)
        return value if parts == VALUES else (key, value)

    def __len__(self):
        return self.lazy.count

    def __getitem__(self, key):
        cdef ReadState reading
        if self.find(key, &reading):
            return read(self.source, &reading)
        if self.lazy.plain_kind == OF_COUNTER:
            return 0
        if self.lazy.plain_kind == OF_DEFAULT_DICT and (factory := self.default_factory) is not None:
            return factory()
        raise KeyError(key)

    def get(self, key, default=None, /):
        cdef ReadState reading
        return read(self.source, &reading) if self.find(key, &reading) else default

    def __contains__(self, key):
        cdef ReadState reading
        return self.find(key, &reading)

    @property
    def default_factory(self):
        """If this was a defaultdict, what makes the value for a missing key. The key is not added."""
        cdef ReadState reading
        if self.lazy.plain_kind != OF_DEFAULT_DICT:
            raise AttributeError("This SharedDict was not a defaultdict, so it has no default_factory.")
        self.start(&reading)
        reading.cursor.at = self.lazy.table + SLOT * self.lazy.slots
        factory = read(self.source, &reading)
        if factory is not None and not callable(factory):
            error = DamagedError("The shared data is damaged: a defaultdict has no factory.")
            blame_source(self.source, error)
            raise error
        return factory

    def most_common(self, n=None):
        """As `Counter.most_common`."""
        return Counter.most_common(self, n)

    def total(self):
        """As `Counter.total`."""
        return sum(self.values())

    def elements(self):
        """As `Counter.elements`."""
        return Counter.elements(self)

    def __iter__(self):
        return entries(self, KEYS, False)

    def __reversed__(self):
        return entries(self, KEYS, True)

    def keys(self):
        return SharedKeys(self)

    def values(self):
        return SharedValues(self)

    def items(self):
        return SharedItems(self)

    def __eq__(self, other):
        if not isinstance(other, (dict, SharedDict)):
            return NotImplemented
        if other is self:
            return True
        if len(other) != len(self):
            return False
        if self.lazy.plain_kind == OF_ORDERED_DICT and is_ordered(other):
            return all([mine == theirs for mine, theirs in zip(self.items(), other.items())])
        for key, mine in self.items():
            theirs = other.get(key, ABSENT)
            if theirs is ABSENT or not PyObject_RichCompareBool(mine, theirs, Py_EQ):
                return False
        return True

    def __or__(self, other):
        if not isinstance(other, (dict, SharedDict)):
            return NotImplemented
        return self.copy() | (other.copy() if type(other) is SharedDict else other)

    def __ror__(self, other):
        return other | self.copy() if isinstance(other, dict) else NotImplemented

    cdef tuple constructor(self):
        """The plain type, and the arguments that make an empty one."""
        arguments = (self.default_factory,) if self.lazy.plain_kind == OF_DEFAULT_DICT else ()
        return DICT_TYPES[self.lazy.plain_kind - OF_DICT], arguments

    def copy(self):
        """An editable dict of the same items, of the type that was shared."""
        cls, arguments = self.constructor()
        editable = cls(*arguments)
        for key, value in self.items():
            editable[key] = value
        return editable

    def __repr__(self):
        shown = [f"{brief(key)[:20]}: {brief(value)}" for key, value in islice(self.items(), 2)]
        if len(self) > 2:
            shown.append("...")
        return f"SharedDict({{{', '.join(shown)}}}, len={len(self)})"

    def __reduce__(self):
        return (*self.constructor(), None, None, iter(self.items()))

    def _type(self):
        return DICT_TYPES[self.lazy.plain_kind - OF_DICT]

    def _handle(self):
        return Handle(open_dict, self.source, (self.position,))

    def _whole_position(self):
        return self.position

    def _plain(self, session):
        cdef ReadState reading
        if self.lazy.count == 0:
            return self.copy()
        begin_read(&reading, self.source)
        join_session(&reading, self.source, session)
        seek(&reading.cursor, self.position)
        return read(self.source, &reading)

    def __setitem__(self, key, value):
        self._refuse(f"assign to key {brief(key)}")

    def __delitem__(self, key):
        self._refuse(f"delete key {brief(key)}")

    def __ior__(self, other):
        self._refuse("update with |=")

    def update(self, *args, **kwargs):
        self._refuse("update")

    def setdefault(self, *args):
        self._refuse("setdefault")

    def pop(self, *args):
        self._refuse("pop")

    def popitem(self, *args, **kwargs):
        self._refuse("popitem")

    def move_to_end(self, *args, **kwargs):
        self._refuse("move_to_end")

    def clear(self):
        self._refuse("clear")


cdef bint is_ordered(mapping) except -1:
    if type(mapping) is SharedDict:
        return (<SharedDict>mapping).lazy.plain_kind == OF_ORDERED_DICT
    return isinstance(mapping, OrderedDict)


@cython.final
cdef class Entries:
    """An iterator over a SharedDict's keys, values or items."""

    cdef SharedDict owner
    cdef int64_t left
    cdef int parts
    cdef bint backwards

    def __iter__(self):
        return self

    def __next__(self):
        if self.left == 0:
            raise StopIteration
        if self.left & 0xFFF == 0:  # `list(table)` never returns to the interpreter
            PyErr_CheckSignals()
        self.left -= 1
        return self.owner.entry(self.left if self.backwards else self.owner.lazy.count - 1 - self.left, self.parts)

    def __length_hint__(self):
        return self.left


cdef Entries entries(SharedDict owner, int parts, bint backwards):
    cdef Entries made = Entries.__new__(Entries)
    made.owner, made.left, made.parts, made.backwards = <SharedDict?>owner, len(owner), parts, backwards
    return made


cdef object view_entries(mapping, int parts, bint backwards):
    """An iterator for a view. A view that was pickled by value is over a plain dict."""
    if type(mapping) is SharedDict:
        return entries(mapping, parts, backwards)
    view = mapping.values() if parts == VALUES else mapping.items()
    return reversed(view) if backwards else iter(view)


@public_in("onecopy.types")
class SharedKeys(KeysView):
    """What `SharedDict.keys` returns."""

    def __iter__(self):
        return iter(self._mapping)

    def __reversed__(self):
        return reversed(self._mapping)


@public_in("onecopy.types")
class SharedValues(ValuesView):
    """What `SharedDict.values` returns."""

    def __iter__(self):
        return view_entries(self._mapping, VALUES, False)

    def __reversed__(self):
        return view_entries(self._mapping, VALUES, True)

    def __contains__(self, value):
        return value in iter(self)


@public_in("onecopy.types")
class SharedItems(ItemsView):
    """What `SharedDict.items` returns."""

    def __iter__(self):
        return view_entries(self._mapping, KEYS | VALUES, False)

    def __reversed__(self):
        return view_entries(self._mapping, KEYS | VALUES, True)

    def __contains__(self, item):
        if not isinstance(item, tuple) or len(item) != 2:
            return False
        value = self._mapping.get(item[0], ABSENT)
        return value is not ABSENT and PyObject_RichCompareBool(value, item[1], Py_EQ)


cpdef object open_dict(Source source, int64_t position):
    cdef SharedDict opened = SharedDict.__new__(SharedDict)
    (<Source?>source).lazy_at(position, LAZY_DICT, &opened.lazy)
    opened.source, opened.position = source, position
    if opened.lazy.count <= FEW:
        opened.children = {}
    return opened


Mapping.register(SharedDict)
rename_type(SharedDict, "onecopy.SharedDict")  # the path by which pickles name the class
public_in("onecopy")(SharedDict)  # and its methods
