# cython: binding=True
"""The lazy dict: read-only, or under exact=True as editable as a dict."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from cpython.ref cimport PyObject

from onecopy._format.batch.column cimport Column, new_column
from onecopy._format.batch.indices cimport Indices
from onecopy._format.lazy.dict_edits cimport ABSENT, DictEdits, Place, no_edits, plain_value_of, value_of
from onecopy._format.lazy.dict_index cimport DictIndex, open_index, position_of
from onecopy._format.lazy.lazy_collection cimport LazyCollection, find_open
from onecopy._format.read.reader cimport read
from onecopy._format.read.source cimport ReadState, begin_read, join_session
from onecopy._format.read.tracking cimport read_record, watch_next, watched_default
from onecopy._format.wire.cpython cimport (
    Py_ReprEnter, Py_ReprLeave, PyObject_Vectorcall, PyVectorcall_NARGS, rename_type, set_call,
)
from onecopy._format.wire.cursor cimport seek
from onecopy._format.wire.tags cimport LAZY_DICT, OF_COUNTER, OF_DEFAULT_DICT, OF_DICT, OF_ORDERED_DICT

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping
from copy import deepcopy
from itertools import islice
from types import DynamicClassAttribute

from onecopy import _thresholds
from onecopy._format.lazy import counter_methods, dict_views
from onecopy._format.lazy.dict_views import SharedItems, SharedKeys, SharedValues
from onecopy._format.pytypes.kinds import DICT_TYPES
from onecopy._format.pytypes.shared_object import Handle, brief, deep_copy
from onecopy._util.public_names import public_in

cdef extern from *:
    """
    #define onecopy_be_a_mapping(cls) \\
        (((PyTypeObject*)(cls))->tp_flags |= Py_TPFLAGS_MAPPING, ((PyTypeObject*)(cls))->tp_as_sequence->sq_item = NULL)
    """
    # For `match`, and for C code such as NumPy's, which takes whatever has `sq_item` for a sequence.
    void be_a_mapping "onecopy_be_a_mapping"(object cls)

cdef Py_ssize_t FEW = _thresholds.FEW, MANY = _thresholds.MANY
cdef int KEYS = dict_views.KEYS, VALUES = dict_views.VALUES

cdef enum:
    AS_HELD = 4  # a third flag for the parts of an entry: its value is not to be decoded


@cython.final
@cython.no_gc_clear
cdef class SharedDict(LazyCollection):
    """A dict in shared memory, made by `share`. It is read-only, and each read gives a fresh, plain record.

    With `exact=True` it does all that the original did, and edits stick. Calling the class gives a plain dict.

    >>> sizes = share({"cat.jpg": (640, 480)})
    >>> sizes["cat.jpg"]
    (640, 480)
    """

    cdef DictIndex index
    cdef DictEdits edits

    def __cinit__(self):
        self.index = NO_ENTRIES

    cdef inline int kind(self) noexcept:
        return self.index.lazy.plain_kind

    cdef inline bint is_exact(self) noexcept:
        return self.index.source is not None and self.index.source.ledger is not None

    cdef inline object lookup(self, key):
        """The key's value, or ABSENT."""
        cdef ReadState reading
        cdef DictIndex index = self.index
        if self.edits is not None:
            return value_of(self.edits.find(index, key))
        return read_record(index.source, &reading) if index.find(key, &reading) else ABSENT

    cdef DictEdits edit(self, str action):
        cdef DictEdits edits
        if not self.is_exact():
            self._refuse(action)
        if self.edits is None:
            edits = no_edits(self.index)
            if self.edits is None:  # another thread may have been quicker
                self._set_edits(edits)
        return self.edits

    cdef int require(self, int kind, str name) except -1:
        """Raise as a missing attribute does, unless this stands for that kind of dict."""
        if self.kind() != kind:
            was = DICT_TYPES[kind - OF_DICT].__name__
            raise AttributeError(f"This SharedDict was not a {was}, so it has no {name}.")
        return 0

    @property
    def __class__(self):
        """What `isinstance` falls back on. A real subclass would look empty to C code that reads a dict directly."""
        return self._type()

    def __len__(self):
        return self.index.lazy.count if self.edits is None else self.edits.length()

    def __getitem__(self, key):
        value = self.lookup(key)
        return self._missing(key) if value is ABSENT else value

    def _column(self, Indices indices not None):
        cdef ReadState reading
        cdef Column column = new_column(indices.count, [])
        cdef Py_ssize_t row
        if self.edits is not None or not indices.are_ints:
            return None
        for row in range(indices.count):
            if not self.index.find(indices.items[row], &reading):
                return None
            column.set_record(row, column.origin_for(self.index.source), position_of(&reading))
        return column

    cpdef object _missing(self, key):
        if self.kind() == OF_COUNTER:
            return 0
        if self.kind() != OF_DEFAULT_DICT or (factory := self._factory()) is None:
            raise KeyError(key)
        if self.is_exact():
            return self.setdefault(key, factory())
        return watched_default(self.index.source, self.index.position, factory)

    @property
    def __missing__(self):
        """pandas asks whether a dict has this."""
        self.require(OF_COUNTER if self.kind() == OF_COUNTER else OF_DEFAULT_DICT, "__missing__")
        return self._missing

    def get(self, key, default=None, /):
        value = self.lookup(key)
        return default if value is ABSENT else value

    def __contains__(self, key):
        cdef ReadState reading
        cdef DictIndex index = self.index
        return index.find(key, &reading) if self.edits is None else self.edits.find(index, key) is not ABSENT

    def _factory(self):
        """If this was a defaultdict, what makes the value for a missing key. Only exact=True adds the key."""
        self.require(OF_DEFAULT_DICT, "default_factory")
        if self.edits is not None and self.edits.factory is not None:
            return self.edits.factory[0]
        return self.index.default_factory()

    def _set_factory(self, factory):
        self.require(OF_DEFAULT_DICT, "default_factory")
        self.edit("set default_factory").factory = (factory,)

    # Only instances have it, because Python 3.12's dataclasses take any class with this name for a defaultdict.
    default_factory = DynamicClassAttribute(_factory, _set_factory)

    def most_common(self, n=None):
        """As `Counter.most_common`."""
        return Counter.most_common(self, n)

    def total(self):
        """As `Counter.total`."""
        return sum(self.values())

    def elements(self):
        """As `Counter.elements`."""
        return Counter.elements(self)

    def subtract(self, other=None, /, **named):
        """As `Counter.subtract`."""
        self.require(OF_COUNTER, "subtract")
        Counter.subtract(self, other, **named)

    def fromkeys(self, keys, value=None):
        return self._type().fromkeys(keys, value)

    def _entries(self, int parts, bint backwards):
        return entries(self, parts, backwards)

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
        if not is_any_dict(other):
            return NotImplemented
        if other is self:
            return True
        if self.kind() == OF_COUNTER and isinstance(other, Counter):
            return Counter.__eq__(self, other)  # which takes a missing key for a count of zero
        if len(other) != len(self):
            return False
        if self.kind() == OF_ORDERED_DICT and isinstance(other, OrderedDict):
            return all([mine == theirs for mine, theirs in zip(self.items(), other.items())])
        for key, mine in self.items():
            theirs = other.get(key, ABSENT)
            if theirs is ABSENT or not PyObject_RichCompareBool(mine, theirs, Py_EQ):
                return False
        return True

    def __or__(self, other):
        if not is_any_dict(other):
            return NotImplemented
        if self.kind() == OF_COUNTER or not self.is_exact():
            return as_plain(self) | as_plain(other)
        both = self.copy()
        both.update(other)
        return both

    def __ror__(self, other):
        return other | as_plain(self) if isinstance(other, dict) else NotImplemented

    def __ior__(self, other):
        self.edit("update with |=")
        if self.kind() == OF_COUNTER:
            return Counter.__ior__(self, other)
        self.update(other)
        return self

    def __lt__(self, other):
        return counter_methods.apply("__lt__", self, other)

    def __le__(self, other):
        return counter_methods.apply("__le__", self, other)

    def __gt__(self, other):
        return counter_methods.apply("__gt__", self, other)

    def __ge__(self, other):
        return counter_methods.apply("__ge__", self, other)

    def __add__(self, other):
        return counter_methods.apply("__add__", self, other)

    def __sub__(self, other):
        return counter_methods.apply("__sub__", self, other)

    def __and__(self, other):
        return counter_methods.apply("__and__", self, other)

    def __iadd__(self, other):
        return Counter.__iadd__(self, other) if self.kind() == OF_COUNTER else NotImplemented

    def __isub__(self, other):
        return Counter.__isub__(self, other) if self.kind() == OF_COUNTER else NotImplemented

    def __iand__(self, other):
        return Counter.__iand__(self, other) if self.kind() == OF_COUNTER else NotImplemented

    def __pos__(self):
        return +as_plain(self)

    def __neg__(self):
        return -as_plain(self)

    def _keep_positive(self):
        """Counter's in-place operators end with this."""
        return Counter._keep_positive(self)

    cdef tuple constructor(self):
        """The plain type, and the arguments that make an empty one."""
        return self._type(), (self.default_factory,) if self.kind() == OF_DEFAULT_DICT else ()

    def copy(self):
        """An editable dict of the same items, of the type that was shared."""
        if not self.is_exact():
            return as_plain(self)
        cdef SharedDict copied = SharedDict.__new__(SharedDict)
        copied.index, copied.edits = self.index, None if self.edits is None else self.edits.copy()
        return copied

    def __copy__(self):
        return self.copy() if self.is_exact() else self

    def __deepcopy__(self, memo):
        if not self.is_exact():
            return self
        sources = [self.index.source, *(() if self.edits is None else self.edits.sources())]
        if any([id(source) in memo for source in sources]) or not self._is_lighter_by_value():
            return deep_copy(self, self._handle(), self.edits, memo)
        cls, arguments = self.constructor()
        copied = memo[id(self)] = cls(*deepcopy(arguments, memo))
        for key, value in list(self.items()):  # all are held, in case one brings the store along after all
            copied[deepcopy(key, memo)] = deepcopy(value, memo)
        return copied

    def __repr__(self):
        if not self.is_exact():
            shown = [f"{brief(key)[:20]}: {brief(value)}" for key, value in islice(self.items(), 2)]
            return f"SharedDict({{{', '.join(shown + ['...'] * (len(self) > 2))}}}, len={len(self)})"
        if Py_ReprEnter(self):
            return "..." if self.kind() == OF_ORDERED_DICT else "{...}"
        try:
            return repr(as_plain(self))
        finally:
            Py_ReprLeave(self)

    def __reduce__(self):
        return (*self.constructor(), None, None, iter(self.items()))

    def _type(self):
        return DICT_TYPES[self.kind() - OF_DICT]

    def _origin(self):
        return None if self.index.source is None else self.index.source.provenance, self.index.position

    def _handle(self):
        reopen = <object>open_dict if self.is_stored else <object>view_of
        return Handle(reopen, self.index.source, (self.index.position,))

    def _whole_position(self):
        return self.index.position if self.edits is None else None

    def _is_exact(self):
        return self.is_exact()

    def _is_lighter_by_value(self):
        return self.is_exact() and not self.is_stored and self.index.source.is_burden_to(len(self))

    def _edits(self):
        return self.edits

    def _set_edits(self, DictEdits edits not None):
        if self.is_stored and self.edits is None:
            self.index.source.ledger.edited.append(self)
        self.edits = edits

    def _revision(self):
        is_unedited = not self.is_exact() or (self.edits is None and self.index.source.is_unedited())
        return None if is_unedited else as_plain(self)

    def _switch(self, exact_form):
        """Become exact. `exact_form(source)` gives the store to read in place of the present one."""
        self.index = open_index(exact_form(self.index.source), self.index.position, LAZY_DICT)
        if self.is_stored:
            self.register(self.index.source, self.index.position)

    def _plain(self, session):
        cdef ReadState reading
        if self.is_exact():
            cls, arguments = self.constructor()
            whole = session.remember(self, cls(*map(session.copy, arguments)))
            for key, held in entries(self, KEYS | VALUES | AS_HELD, False):
                whole[session.copy(key)] = plain_value_of(held, session)
            return whole
        if self.index.lazy.count == 0:
            return self.copy()
        begin_read(&reading, self.index.source)
        join_session(&reading, self.index.source, session)
        seek(&reading.cursor, self.index.position)
        return read(self.index.source, &reading)

    def __setitem__(self, key, value):
        if not self.is_exact():
            self._refuse(f"assign to key {brief(key)}")
        self.edit("assign").assign(self.index, key, value)

    def __delitem__(self, key):
        if not self.is_exact():
            self._refuse(f"delete key {brief(key)}")
        if self.edit("delete").remove(self.index, key) is None and self.kind() != OF_COUNTER:
            raise KeyError(key)

    def update(self, other=ABSENT, /, **named):
        cdef DictEdits edits = self.edit("update")
        if self.kind() == OF_COUNTER:
            return counter_methods.update(self, None if other is ABSENT else other, **named)
        if other is self or other is ABSENT:
            pairs = ()
        elif hasattr(other, "keys"):
            pairs = other.items() if type(other) in (dict, SharedDict) else ((key, other[key]) for key in other.keys())
        else:
            pairs = other
        for key, value in pairs:
            edits.assign(self.index, key, value)
        for key, value in named.items():
            edits.assign(self.index, key, value)

    def setdefault(self, key, default=None):
        if self.is_exact() and (value := self.lookup(key)) is not ABSENT:
            return value
        cdef DictEdits edits = self.edit("setdefault")
        if (held := edits.find(self.index, key)) is not ABSENT:  # another thread has been quicker
            return value_of(held)
        edits.assign(self.index, key, default)
        return default

    def pop(self, key, default=ABSENT):
        if (removed := self.edit("pop").remove(self.index, key)) is not None:
            return value_of(removed[0])
        if default is ABSENT:
            raise KeyError(key)
        return default

    def popitem(self, *args, **kwargs):
        cdef DictEdits edits = self.edit("popitem")
        if (args or kwargs) and self.kind() != OF_ORDERED_DICT:
            raise TypeError("dict.popitem() takes no arguments")
        if (removed := edits.remove_end(self.index, is_last(*args, **kwargs))) is None:
            raise KeyError("popitem(): dictionary is empty")
        return removed[0], value_of(removed[1])

    def move_to_end(self, key, last=True):
        cdef DictEdits edits = self.edit("move_to_end")
        self.require(OF_ORDERED_DICT, "move_to_end")
        if (removed := edits.remove(self.index, key)) is None:
            raise KeyError(key)
        (edits.back if last else edits.front)[key] = removed[0]

    def clear(self):
        self.edit("clear").clear()


def is_last(last=True):
    return bool(last)


cdef inline bint is_any_dict(obj) noexcept:
    return isinstance(obj, dict) or type(obj) is SharedDict


cpdef object as_plain(mapping):
    """A SharedDict as a dict of its plain type, with the same values. Any other dict as it is."""
    if type(mapping) is not SharedDict:
        return mapping
    cls, arguments = (<SharedDict>mapping).constructor()
    plain = cls(*arguments)
    for key, value in mapping.items():
        plain[key] = value
    return plain


@cython.final
cdef class Entries:
    """An iterator over a SharedDict's keys, values or items."""

    cdef SharedDict owner
    cdef object before, after  # iterators over the items that come before and after the stored entries, or None
    cdef int64_t number, stop  # of the next stored entry, and past the last
    cdef Py_ssize_t size, left
    cdef int parts, step

    def __iter__(self):
        return self

    def __next__(self):
        cdef ReadState reading
        cdef SharedDict owner = self.owner
        if self.left & 0xFFF == 0xFFF:  # `list(table)` never returns to the interpreter
            PyErr_CheckSignals()
        if owner is None:
            raise StopIteration
        if owner.edits is not None:
            return self.next_with_edits(owner, owner.edits)
        if self.number == self.stop:
            return self.finish()
        self.number += self.step
        self.left -= 1
        cdef DictIndex index = owner.index
        key = index.key_at(self.number - self.step, &reading)
        if self.parts & AS_HELD:
            return key, Place(index.source, position_of(&reading))
        if self.parts == KEYS:
            return key
        value = read_record(index.source, &reading)
        return value if self.parts == VALUES else (key, value)

    cdef object finish(self):
        note_loop(self.owner)
        self.owner = None
        raise StopIteration

    cdef object next_with_edits(self, SharedDict owner, DictEdits edits):
        cdef ReadState reading
        if edits.length() != self.size:
            self.size = -1
            raise RuntimeError("dictionary changed size during iteration")
        key, held = (None, ABSENT) if self.before is None else next(self.before, (None, ABSENT))
        while held is ABSENT and self.number != self.stop and edits.remaining:
            self.before = None
            self.number += self.step
            key = owner.index.key_at(self.number - self.step, &reading)
            held = edits.stored(owner.index, position_of(&reading))
            if held is ABSENT and self.step > 0 and self.number - 1 == edits.low:
                edits.low += 1  # so that `next(iter(table))` stays quick while the first entries are being removed
        if held is ABSENT:
            if self.after is None:
                self.before = None
                self.after = iter(edits.back.items() if self.step > 0 else edits.front.items())
            key, held = next(self.after, (None, ABSENT))
        if held is ABSENT:
            return self.finish()
        if self.left == 0:
            raise RuntimeError("dictionary keys changed during iteration")
        self.left -= 1
        if self.parts == KEYS:
            return key
        value = held if self.parts & AS_HELD else value_of(held)
        return value if self.parts == VALUES else (key, value)

    def __length_hint__(self):
        return self.left

    def __reduce__(self):
        parts = entries(self.owner, self.parts, self.step < 0) if self.owner is not None else ()
        return iter, (list(islice(parts, self.size - self.left, None)),)


cdef Entries entries(SharedDict owner, int parts, bint backwards):
    cdef Entries made = Entries.__new__(Entries)
    cdef DictEdits edits = owner.edits
    cdef int64_t low = 0 if edits is None else edits.low
    cdef int64_t high = owner.index.lazy.count if edits is None else min(edits.high, owner.index.lazy.count)
    low = min(max(low, 0), high)
    made.owner, made.parts, made.size, made.left = owner, parts, len(owner), len(owner)
    made.number, made.stop, made.step = (high - 1, low - 1, -1) if backwards else (low, high, 1)
    if edits is not None:
        made.before = reversed(edits.back.items() if backwards else edits.front.items())
    note_loop(owner)
    return made


cdef inline void note_loop(SharedDict owner) noexcept:
    """A long loop starts or ends, so the next reads may be the first of other code."""
    if owner.index.lazy.count >= MANY:
        watch_next(owner.index.source, FEW)


cpdef object open_dict(Source source, int64_t position):
    """The stored dict at this position. An exact store has one such object at a time."""
    if (known := find_open(<Source?>source, position)) is not None:
        return known
    return (<SharedDict>view_of(source, position)).register(source, position)


cpdef object view_of(Source source, int64_t position):
    cdef SharedDict opened = SharedDict.__new__(SharedDict)
    opened.index = open_index(<Source?>source, position, LAZY_DICT)
    return opened


cdef object call_class(cls, PyObject** arguments, size_t count, PyObject* names):
    """Libraries make a changed copy of a dict with `type(table)(items)`, and give a defaultdict its factory first."""
    first = <object>arguments[0] if PyVectorcall_NARGS(count) else ()
    return PyObject_Vectorcall(defaultdict if first is None or callable(first) else dict, arguments, count, names)


cdef DictIndex NO_ENTRIES = DictIndex.__new__(DictIndex)
NO_ENTRIES.lazy.plain_kind = OF_DICT

set_call(SharedDict, call_class)
be_a_mapping(SharedDict)
Mapping.register(SharedDict)
rename_type(SharedDict, "onecopy.SharedDict")  # the path by which pickles name the class
public_in("onecopy")(SharedDict)  # and its methods
