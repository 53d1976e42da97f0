"""What this process has changed in an exact dict. It takes memory for the changed entries only.

A value is *held* as itself, or as its `Place` if it is stored and unchanged.
"""

cimport cython

from onecopy._format.lazy.dict_index cimport position_of
from onecopy._format.read.ledger cimport Entry, Ledger, entry_of
from onecopy._format.read.source cimport ReadState
from onecopy._format.read.tracking cimport read_at, read_plain


class _Removed:
    """Stands for the value of an entry that is not there. It is a class, so that pickles keep its identity."""


ABSENT = _Removed


@cython.final
@cython.freelist(8)
cdef class Place:
    """A stored value that has not been decoded."""

    def __cinit__(self, Source source not None, int64_t position):
        self.source, self.position = source, position

    def __reduce__(self):
        return Place, (self.source, self.position)


cdef object as_held(value):
    cdef Entry entry = entry_of(value)
    if entry is not None and (source := (<Ledger>entry.ledger).weak_source()) is not None:
        return Place(source, entry.position)
    return value


cdef object value_of(held):
    return read_at((<Place>held).source, (<Place>held).position) if type(held) is Place else held


cdef object plain_value_of(held, session):
    """What unshare() gives for a value."""
    if type(held) is Place:
        return read_plain((<Place>held).source, (<Place>held).position, session)
    return session.copy(held)


cdef DictEdits no_edits(DictIndex index):
    cdef DictEdits edits = DictEdits()
    edits.high = edits.remaining = index.lazy.count
    return edits


@cython.final
cdef class DictEdits:
    """The entries are those of `front`, then the stored ones that remain, then those of `back`."""

    def __cinit__(self):
        self.front, self.changed, self.back = {}, {}, {}

    cdef Py_ssize_t length(self) except -1:
        return len(self.front) + self.remaining + len(self.back)

    cdef object find(self, DictIndex index, key):
        """The key's value as it is held, or ABSENT."""
        cdef ReadState reading
        if self.remaining and index.find(key, &reading):
            if (held := self.stored(index, position_of(&reading))) is not ABSENT:
                return held
        held = self.back.get(key, ABSENT)
        return self.front.get(key, ABSENT) if held is ABSENT and self.front else held

    cdef object stored(self, DictIndex index, int64_t position):
        """The value, as it is held, of the stored entry whose first value lies here. Or ABSENT."""
        held = self.changed.get(position, self)
        if not self.remaining:
            return ABSENT
        return Place.__new__(Place, index.source, position) if held is self else held

    cdef int assign(self, DictIndex index, key, value) except -1:
        cdef ReadState reading
        held = as_held(value)
        if self.remaining and index.find(key, &reading) and self.changed.get(position_of(&reading)) is not ABSENT:
            if type(held) is Place and (<Place>held).source is index.source and held.position == position_of(&reading):
                self.changed.pop(held.position, None)  # as in `table[key] = table[key]`
            else:
                self.changed[position_of(&reading)] = held
        elif self.front and key in self.front:
            self.front[key] = held
        else:
            self.back[key] = held
        return 0

    cdef tuple remove(self, DictIndex index, key):
        """Remove an entry, and return a tuple of its value as it was held. None if there is none."""
        cdef ReadState reading
        if self.remaining and index.find(key, &reading):
            if (held := self.stored(index, position_of(&reading))) is not ABSENT:
                self.remaining -= 1
                self.changed[position_of(&reading)] = ABSENT
                return (held,)
        held = self.back.pop(key, ABSENT)
        if held is ABSENT:
            held = self.front.pop(key, ABSENT)
        return None if held is ABSENT else (held,)

    cdef tuple remove_end(self, DictIndex index, bint last):
        """Remove the last entry or the first, and return its key and its value as it was held. None if empty."""
        cdef ReadState reading
        near, far = (self.back, self.front) if last else (self.front, self.back)
        if near:
            return near.popitem()
        while self.remaining and self.low < self.high:
            if last:
                self.high -= 1
            else:
                self.low += 1
            key = index.key_at(self.high if last else self.low - 1, &reading)
            if (held := self.stored(index, position_of(&reading))) is not ABSENT:
                self.remaining -= 1
                self.changed[position_of(&reading)] = ABSENT
                return key, held
        for key in far:
            return key, far.pop(key)
        return None

    cdef int clear(self) except -1:
        released = self.front, self.changed, self.back
        self.front, self.changed, self.back, self.remaining, self.high = {}, {}, {}, 0, self.low
        del released
        return 0

    cdef DictEdits copy(self):
        cdef DictEdits copied = DictEdits()
        copied.__setstate__(self.__reduce__()[2])
        return copied

    def sources(self):
        return {held.source for held in self.all_held() if type(held) is Place}

    def all_held(self):
        return [*self.front.values(), *self.changed.values(), *self.back.values()]

    def objects(self):
        """The values that are held as objects."""
        return [held for held in self.all_held() if type(held) is not Place and held is not ABSENT]

    def use_places(self, Source source not None, dict positions not None):
        """Put these positions of `source` in the place of the objects that they stand for, given by id."""
        for entries in (self.front, self.changed, self.back):
            for key, held in entries.items():
                if position := positions.get(id(held)):
                    entries[key] = Place(source, position)

    def __reduce__(self):
        return DictEdits, (), (self.front, self.changed, self.back, self.low, self.high, self.remaining, self.factory)

    def __setstate__(self, state):
        front, changed, back, self.low, self.high, self.remaining, self.factory = state
        self.front, self.changed, self.back = dict(front), dict(changed), dict(back)
