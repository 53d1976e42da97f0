# cython: binding=True
"""The lazy set, which only exact stores open. It is a lazy dict without values."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport Py_EQ, Py_GE, Py_LE, Py_LT, Py_NE, PyObject_RichCompare
from cpython.ref cimport PyObject

from onecopy._format.lazy.dict_edits cimport ABSENT, DictEdits, no_edits
from onecopy._format.lazy.dict_index cimport DictIndex, open_index, position_of
from onecopy._format.lazy.lazy_collection cimport LazyCollection, find_open
from onecopy._format.pytypes.set_layout cimport fill_set, new_set
from onecopy._format.read.source cimport ReadState
from onecopy._format.wire.cpython cimport Py_ReprEnter, Py_ReprLeave, PyObject_Vectorcall, rename_type, set_call
from onecopy._format.wire.tags cimport LAZY_SET, OF_FROZENSET

import operator
import sys
from collections import abc
from copy import deepcopy

from onecopy._format.lazy import set_algebra
from onecopy._format.pytypes.call_sites import is_in_place
from onecopy._format.pytypes.shared_object import Handle, deep_copy
from onecopy._util.public_names import public_in

cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char*) except *
    void Py_LeaveRecursiveCall()
    Py_hash_t PyObject_HashNotImplemented(PyObject*)


@cython.final
@cython.no_gc_clear
cdef class SharedSet(LazyCollection):
    """A set or a frozenset in shared memory, made by `share(..., exact=True)`. `in` decodes nothing.

    It does all that the original did, and edits stick. Calling the class gives a plain set.

    >>> seen = share({(1, 7), (2, 5)}, exact=True)
    >>> (2, 5) in seen
    True
    """

    cdef DictIndex index
    cdef DictEdits edits  # an added member is a key of `back`
    cdef Py_hash_t known_hash  # a frozenset's, or 0

    cdef inline DictIndex checked_index(self):
        if self.index is None:
            raise TypeError("A SharedSet is made by onecopy.share(), not by calling the class.")
        return self.index

    cdef inline bint is_frozen(self) except -1:
        return self.checked_index().lazy.plain_kind == OF_FROZENSET

    cdef DictEdits edit(self, str name):
        cdef DictEdits edits
        if self.is_frozen():
            raise AttributeError(f"'frozenset' object has no attribute {name!r}")
        if self.edits is None:
            edits = no_edits(self.index)
            if self.edits is None:  # another thread may have been quicker
                self._set_edits(edits)
        return self.edits

    @property
    def __class__(self):
        """What `isinstance` falls back on. A real subclass would look empty to C code that reads a set directly."""
        return self._type()

    def __len__(self):
        return self.checked_index().lazy.count if self.edits is None else self.edits.length()

    def __contains__(self, member):
        cdef ReadState reading
        if type(member) is not int and type(member) is not tuple and type(member) is not str:
            member = as_member(member)
        if self.edits is None:
            return self.checked_index().find(member, &reading)
        return self.edits.find(self.index, member) is not ABSENT

    def __iter__(self):
        is_reordered = self.edits is None and self.checked_index().source.times_copied
        return iter(self._real()) if is_reordered else self.in_stored_order()

    cdef object in_stored_order(self):
        cdef Members members = Members.__new__(Members)
        members.owner, members.size, members.left = self, len(self), len(self)
        members.number = 0 if self.edits is None else max(self.edits.low, 0)
        return members

    def __hash__(self):
        if not self.is_frozen():
            raise TypeError("unhashable type: 'set'")
        if self.known_hash == 0:
            Py_EnterRecursiveCall(" while hashing a SharedSet")  # in a damaged file it may be its own member
            try:
                self.known_hash = hash(self._real())
            finally:
                Py_LeaveRecursiveCall()
        return self.known_hash

    def __richcmp__(self, other, int operation):
        if not is_any_set(other):
            is_like_a_set = isinstance(other, abc.Set)
            return PyObject_RichCompare(self._real(), other, operation) if is_like_a_set else NotImplemented
        if operation == Py_EQ or operation == Py_NE:
            is_equal = other is self or (len(other) == len(self) and self.issubset(other))
            return is_equal == (operation == Py_EQ)
        if operation == Py_LE or operation == Py_LT:
            return (operation == Py_LE or len(self) < len(other)) and self.issubset(other)
        return (operation == Py_GE or len(self) > len(other)) and self.issuperset(other)

    def issubset(self, other, /):
        return set_algebra.is_subset(self, other if is_any_set(other) else set(other))

    def issuperset(self, other, /):
        return set_algebra.is_subset(other if is_any_set(other) else set(other), self)

    def isdisjoint(self, other, /):
        return set_algebra.is_disjoint(self, other)

    def union(self, *others):
        real = self._real()
        return real.union(*[real if other is self else set_algebra.as_real(other) for other in others])

    def intersection(self, *others):
        return set_algebra.intersection(self, *others) if others else self._real()

    def difference(self, *others):
        return set_algebra.difference(self, *others) if others else self._real()

    def symmetric_difference(self, other, /):
        return self._real().symmetric_difference(set_algebra.as_real(other))

    cdef object with_other(self, operation, other):
        """An operator whose other operand is no set. A dict's view gives another order unless it gets a real one."""
        return operation(self._real(), other) if isinstance(other, abc.MappingView) else NotImplemented

    def __or__(self, other):
        return self.union(other) if is_any_set(other) else self.with_other(operator.or_, other)

    def __and__(self, other):
        return self.intersection(other) if is_any_set(other) else self.with_other(operator.and_, other)

    def __sub__(self, other):
        return self.difference(other) if is_any_set(other) else self.with_other(operator.sub, other)

    def __xor__(self, other):
        return self.symmetric_difference(other) if is_any_set(other) else self.with_other(operator.xor, other)

    def __ror__(self, other):
        return self._reflected("or", other, sys._getframe())

    def __rand__(self, other):
        return self._reflected("and", other, sys._getframe())

    def __rsub__(self, other):
        return self._reflected("sub", other, sys._getframe())

    def __rxor__(self, other):
        return self._reflected("xor", other, sys._getframe())

    def _reflected(self, name, other, caller):
        """A real set leaves even `plain -= shared` to the right operand, and that must change that very set."""
        if not is_any_set(other):
            return NotImplemented
        return set_algebra.reflected(name, other, self, isinstance(other, set) and is_in_place(caller))

    cdef object in_place(self, str method, other):
        if self.is_frozen() or not is_any_set(other):
            return NotImplemented
        getattr(self, method)(other)
        return self

    def __ior__(self, other):
        return self.in_place("update", other)

    def __iand__(self, other):
        return self.in_place("intersection_update", other)

    def __isub__(self, other):
        return self.in_place("difference_update", other)

    def __ixor__(self, other):
        return self.in_place("symmetric_difference_update", other)

    def add(self, member, /):
        hash(member)  # `in` would take a set for a frozenset
        if self.is_frozen() or member not in self:
            self.edit("add").back[member] = None

    def discard(self, member, /):
        if self.is_frozen() or member in self:
            self.edit("discard").remove(self.index, as_member(member))

    def remove(self, member, /):
        if self.edit("remove").remove(self.index, as_member(member)) is None:
            raise KeyError(member)

    def pop(self):
        cdef DictEdits edits = self.edit("pop")
        if (removed := edits.remove_end(self.index, edits.remaining == 0)) is None:
            raise KeyError("pop from an empty set")
        return removed[0]

    def clear(self):
        self.edit("clear").clear()

    def update(self, *others):
        self.edit("update")
        for other in others:
            for member in other:
                self.add(member)

    def difference_update(self, *others):
        self.edit("difference_update")
        for other in others:
            for member in list(other) if other is self else other:
                hash(member)
                self.discard(member)

    def intersection_update(self, *others):
        self.edit("intersection_update")
        kept = self.intersection(*others)
        if 2 * len(kept) > len(self):
            self.difference_update(self.difference(kept))
        else:
            self.clear()
            self.update(kept)

    def symmetric_difference_update(self, other, /):
        self.edit("symmetric_difference_update")
        for member in set(other):
            (self.discard if member in self else self.add)(member)

    def copy(self):
        if self.is_frozen():
            return self
        cdef SharedSet copied = SharedSet.__new__(SharedSet)
        copied.index, copied.edits = self.index, None if self.edits is None else self.edits.copy()
        return copied

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        if id(self.checked_index().source) in memo or not self._is_lighter_by_value():
            return deep_copy(self, self._handle(), self.edits, memo)
        return deepcopy(self._real(), memo)

    def __repr__(self):
        if Py_ReprEnter(self):
            return f"{self._type().__name__}(...)"
        try:
            return repr(self._real())
        finally:
            Py_ReprLeave(self)

    def __reduce__(self):
        return self._type(), (list(self),)

    def _layout(self):
        cdef int64_t count = self.checked_index().lazy.count
        is_unchanged = self.edits is None or self.edits.length() == self.edits.remaining == count
        return self.index.trailer() if is_unchanged else None

    def _real(self):
        """A real set or frozenset of the same members. If they are unchanged, it has the original's order."""
        return fill_set(new_set(self._type()), self.in_stored_order(), self._layout(), self.index.source.times_copied)

    def _type(self):
        return frozenset if self.is_frozen() else set

    def _origin(self):
        return self.checked_index().source.provenance, self.index.position

    def _handle(self):
        index = self.checked_index()
        return Handle(<object>open_set if self.is_stored else <object>view_of, index.source, (index.position,))

    def _is_exact(self):
        return True

    def _is_lighter_by_value(self):
        return not self.is_stored and self.checked_index().source.is_burden_to(len(self))

    def _edits(self):
        return self.edits

    def _set_edits(self, DictEdits edits not None):
        if self.is_stored and self.edits is None:
            self.index.source.ledger.edited.append(self)
        self.index, self.edits = self.checked_index(), edits

    def _revision(self):
        return None if self.edits is None and self.checked_index().source.is_unedited() else self._real()

    def _plain(self, session):
        whole = session.remember(self, new_set(self._type()))
        members = list(map(session.copy, self.in_stored_order()))
        return fill_set(whole, members, self._layout(), self.index.source.times_copied)


cdef inline bint is_any_set(obj) except -1:
    return isinstance(obj, set_types)


cdef object set_types = (set, frozenset)  # as objects, so that `isinstance` asks for `__class__`


cdef object as_member(member):
    """A set is looked up as the frozenset of its members."""
    cdef void* hasher = <void*>(<PyObject*>member).ob_type.tp_hash
    is_unhashable = type(member) is SharedSet or hasher == <void*>PyObject_HashNotImplemented
    return frozenset(member) if is_unhashable and is_any_set(member) else member


@cython.final
cdef class Members:
    """The iterator of a SharedSet: the stored members in the original's order, and then the added ones."""

    cdef SharedSet owner
    cdef object added
    cdef int64_t number  # of the next stored member
    cdef Py_ssize_t size, left

    def __iter__(self):
        return self

    def __next__(self):
        cdef ReadState reading
        cdef SharedSet owner = self.owner
        if owner is None:
            raise StopIteration
        if self.number & 0xFFF == 0xFFF:  # `list(members)` never returns to the interpreter
            PyErr_CheckSignals()
        cdef DictEdits edits = owner.edits
        if edits is not None and edits.length() != self.size:
            self.size = -1
            raise RuntimeError("Set changed size during iteration")
        while self.number < owner.index.lazy.count and (edits is None or edits.remaining):
            self.number += 1
            member = owner.index.key_at(self.number - 1, &reading)
            if edits is None or position_of(&reading) not in edits.changed:
                self.left -= 1
                return member
            if self.number - 1 == edits.low:
                edits.low += 1  # so that `next(iter(members))` stays quick while the first are being removed
        if self.added is None:
            self.added = iter(() if edits is None else edits.back)
        if (member := next(self.added, ABSENT)) is ABSENT:
            self.owner, self.left = None, 0
            raise StopIteration
        self.left -= 1
        return member

    def __length_hint__(self):
        return max(self.left, 0)

    def __reduce__(self):
        return iter, ([] if self.owner is None else list(self.owner)[self.size - self.left:],)


cpdef object open_set(Source source, int64_t position):
    """The stored set at this position."""
    if (known := find_open(<Source?>source, position)) is not None:
        return known
    return (<SharedSet>view_of(source, position)).register(source, position)


cpdef object view_of(Source source, int64_t position):
    if (<Source?>source).ledger is None:
        raise TypeError("Only an exact store has lazy sets.")
    cdef SharedSet opened = SharedSet.__new__(SharedSet)
    opened.index = open_index(source, position, LAZY_SET)
    return opened


cdef object call_class(cls, PyObject** arguments, size_t count, PyObject* names):
    """Libraries make a changed copy of a set with `type(members)(items)`."""
    return PyObject_Vectorcall(set, arguments, count, names)


set_call(SharedSet, call_class)
abc.Set.register(SharedSet)
rename_type(SharedSet, "onecopy.SharedSet")  # the path by which pickles name the class
public_in("onecopy")(SharedSet)  # and its methods
