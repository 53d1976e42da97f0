"""Finds what must stay the very object that it is under exact=True, and so is held by reference, or *live*.

That is whatever cannot be rebuilt whole, whatever other code refers to, and all that those lead to. As the garbage
collector does, it counts the references that come from inside the data: an object that has more is held from outside.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from libc.stdint cimport uint64_t

from onecopy._format.wire.cpython cimport PyDict_GET_SIZE, item_count, refcount
from onecopy._format.wire.ndarray cimport owns_data, plain_itemsize
from onecopy._format.wire.parts cimport first_of, is_flat_tuple, is_scalar, push, push_parts, reserve, traits_of
from onecopy._format.write.state.identity_table cimport Entry

import datetime
from types import FunctionType

from numpy import ndarray

from onecopy import _thresholds
from onecopy._format.pytypes import mutability
from onecopy._format.pytypes.attributes import dict_of

cdef extern from "Python.h":
    object PyObject_GenericGetDict(object, void*)

cdef extern from *:
    """
    static int onecopy_has_weakrefs(PyObject* obj) {
        Py_ssize_t offset = Py_TYPE(obj)->tp_weaklistoffset;
        return offset != 0 && *(PyObject**)((char*)obj + offset) != NULL;
    }
    """
    bint has_weakrefs "onecopy_has_weakrefs"(object)

cdef Py_ssize_t SEVERAL = _thresholds.SEVERAL, FEW = _thresholds.FEW, WIDE = _thresholds.WIDE
cdef int IMMUTABLE = mutability.IMMUTABLE, ARRAY = mutability.ARRAY, TENSOR = mutability.TENSOR
cdef int VOUCHED = mutability.VOUCHED, RAW = mutability.RAW, LIVE = mutability.LIVE
cdef object array_type = ndarray, with_zones = (datetime.datetime, datetime.time)

# The flags of a table entry. The bits below count the references from inside the data, and from records.
cdef uint64_t IS_LIVE = 1ULL << 63
cdef uint64_t IS_MOVING = 1ULL << 62  # a root: its outside references are the caller's business
cdef uint64_t IS_LISTED = 1ULL << 61  # in `arrays`, which holds a reference
cdef uint64_t IS_WRITTEN = 1ULL << 60  # a reference other than a view's base leads to it
cdef uint64_t IS_GUARDED = 1ULL << 59  # in `guarded`
cdef uint64_t COUNT_MASK = (1ULL << 36) - 1
cdef uint64_t ONE_IN_RECORD = 1ULL << 36, IN_RECORD_MASK = (1ULL << 58) - ONE_IN_RECORD

# The flags in the low bits of a pointer on the stack.
cdef enum:
    ALIASED = 1
    AS_BASE = 2
    IN_RECORD = 4  # its parent is no collection
    FLAGS = 7


cdef inline bint is_value(PyObject* obj) noexcept:
    """Whether a copy is as good as the object. `x is np.nan` tells a NaN from its copy."""
    if type(<object>obj) is float:
        return <double><object>obj == <double><object>obj or refcount(obj) == 1
    return is_scalar(obj) or is_flat_tuple(obj)


cdef inline bint is_branch(part, parent) noexcept:
    """Whether it is a wide list or dict of containers like its parent, as in a tree."""
    if not isinstance(part, list) and not isinstance(part, dict):
        return False
    cdef Py_ssize_t most = WIDE if type(parent) is dict else SEVERAL  # other classes take longer to decode
    if (PyDict_GET_SIZE(part) if isinstance(part, dict) else item_count(part)) <= most:
        return False
    cdef PyObject* first = first_of(part)
    if type(<object>first) is not type(parent) or type(parent) is list or type(parent) is tuple:
        return False
    return type(parent) is not dict or have_same_keys(<object>first, parent)


cdef bint have_same_keys(one, other) noexcept:
    cdef Py_ssize_t at = 0, other_at = 0
    cdef PyObject* key
    cdef PyObject* other_key
    if PyDict_GET_SIZE(one) != PyDict_GET_SIZE(other):
        return False
    while PyDict_Next(one, &at, &key, NULL) and PyDict_Next(other, &other_at, &other_key, NULL):
        if key != other_key:  # keys that were written in code or parsed from one file are the same objects
            return False
    return True


cdef bint has_only_names(attributes) noexcept:
    cdef Py_ssize_t at = 0
    cdef PyObject* key
    while PyDict_Next(attributes, &at, &key, NULL):
        if type(<object>key) is not str:
            return False
    return True


cdef bint is_storable(obj, Traits traits) except -1:
    """Whether a copy of this instance would be whole. Arrays are the caller's to judge."""
    if traits.storage == LIVE or (traits.covers is not None and not traits.covers(obj)):
        return False
    if traits.mutability == IMMUTABLE:
        return type(obj) is not FunctionType or "<" not in obj.__qualname__
    if traits.storage != VOUCHED and has_weakrefs(obj):
        return False
    if traits.has_dict:
        attributes = PyObject_GenericGetDict(obj, NULL)
        if attributes is not obj and refcount(<PyObject*>attributes) > 2:  # the format keeps no instance's dict apart from it
            return False
        if attributes is not obj and not has_only_names(attributes):
            return False
    return True


@cython.final
cdef class Census:
    """Call `leave`, then `count`, then `hold` for any more that are to be live.

    `hidden_references(tensor)` gives the references that torch itself holds. A *guard* is the outermost instance with
    code of its own for pickling: that code may drop a live part, so the instance has to be live with it.
    """

    def __cinit__(self, hidden_references):
        self.hidden_references, self.table, self.totals = hidden_references, IdentityTable(), {}
        self.guarded, self.arrays, self.held, self.unstorable, self.branches = [], [], [], [], set()

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.stack.size):
            Py_XDECREF(<PyObject*>(<size_t>self.stack.items[i] & ~<size_t>FLAGS))
        PyMem_Free(self.stack.items)
        PyMem_Free(self.parts.items)
        PyMem_Free(self.in_records.items)

    def leave(self, objects):
        """Make these live, and do not look inside them."""
        for obj in objects:
            self.table.set(obj, IS_LIVE)

    def count(self, dict objects not None, set moving not None, set closed not None):
        """Walk the data from the `moving` objects, but not from those that are also `closed`. All are given by id."""
        for key in objects:
            self.table.set(objects[key], IS_MOVING | IS_WRITTEN if key in moving else IS_LIVE)
        for key in objects:
            if key in moving:
                self.open_root(objects[key], key in closed)
        self.find_held()
        for key in objects:
            obj = objects[key]
            is_listed = self.table.find(obj).value & IS_LISTED != 0
            hidden = self.hidden_references(obj) if traits_of(obj).mutability == TENSOR else 0
            self.totals[key] = refcount(<PyObject*>obj) - 3 - is_listed - hidden  # `objects`, `obj` and the table
        for obj in self.guarded + self.held:
            self.hold(obj)

    def open_root(self, obj, bint is_closed):
        cdef Traits traits = traits_of(obj)
        if traits.mutability == ARRAY or traits.mutability == TENSOR:
            self.table.find(obj).value |= IS_LISTED
            self.arrays.append(obj)
        if not is_closed:
            self.push_parts_of(obj, traits, NULL)
            self.drain()

    cdef int push_parts_of(self, obj, Traits traits, PyObject* guard) except -1:
        cdef Py_ssize_t i
        cdef PyObject* part
        cdef PyObject* base = NULL
        self.parts.size = 0
        push_parts(&self.parts, obj, traits)
        if traits.mutability == ARRAY:
            base = base_pointer(obj)
        cdef size_t place = IN_RECORD if self.parts.size <= (4 * FEW if isinstance(obj, dict) else FEW) else 0
        reserve(&self.stack, 2 * self.parts.size)
        for i in range(self.parts.size):  # no Python code runs, so the counts are true, and the parts stay alive
            part = self.parts.items[i]
            if part == NULL or is_value(part):
                continue
            if is_branch(<object>part, obj):
                self.branches.add(<size_t>part)
            push(&self.stack, <PyObject*>(<size_t>part | (refcount(part) > 1) | (AS_BASE if part == base else place)))
            push(&self.stack, guard)
            Py_XINCREF(part)
            Py_XINCREF(guard)
        return 0

    cdef int drain(self) except -1:
        cdef size_t word
        cdef PyObject* guard
        while self.stack.size:
            PyErr_CheckSignals()
            self.stack.size -= 2
            word, guard = <size_t>self.stack.items[self.stack.size], self.stack.items[self.stack.size + 1]
            try:
                self.visit(<object><PyObject*>(word & ~<size_t>FLAGS), word, guard)
            finally:
                Py_XDECREF(<PyObject*>(word & ~<size_t>FLAGS))
                Py_XDECREF(guard)
        return 0

    cdef int visit(self, obj, size_t flags, PyObject* guard) except -1:
        """Count one reference to `obj`, and go on to its parts if it is the first."""
        cdef Entry* entry = self.table.find(obj) if flags & ALIASED else NULL
        cdef uint64_t value = 1 if flags & AS_BASE else 1 | IS_WRITTEN | (ONE_IN_RECORD if flags & IN_RECORD else 0)
        cdef Traits traits = traits_of(obj)
        cdef bint is_array = traits.mutability == ARRAY or traits.mutability == TENSOR
        if flags & AS_BASE and not is_array:
            # `as_strided` puts an object between a view and the array that it was made from.
            base = dict_of(obj).get("base")
            return self.visit(base, AS_BASE | ALIASED, guard) if traits_of(base).mutability == ARRAY else 0
        if entry != NULL:
            entry = self.table.find(obj)
            entry.value = (entry.value | value & IS_WRITTEN) + 1
            if flags & IN_RECORD and entry.value & IN_RECORD_MASK != IN_RECORD_MASK:
                entry.value += ONE_IN_RECORD
                if entry.value & IN_RECORD_MASK == 2 * ONE_IN_RECORD:
                    push(&self.in_records, <PyObject*>obj)
            if guard != NULL and traits.storage == LIVE:
                self.note_guard(<object>guard)
            return 0
        if not is_storable(obj, traits):
            self.table.set(obj, value | IS_LIVE)
            if guard == NULL or traits_of(<object>guard).storage != VOUCHED:
                self.unstorable.append(obj)
            if guard != NULL:
                self.note_guard(<object>guard)
            return 0
        if traits.mutability == IMMUTABLE and type(obj) is not float:
            if isinstance(obj, with_zones) and (zone := obj.tzinfo) is not None:  # arithmetic compares it by identity
                if traits_of(zone).mutability != IMMUTABLE and self.table.find(zone) == NULL:
                    self.table.set(zone, IS_LIVE)
            return 0
        if is_array and (flags & (ALIASED | AS_BASE) or not is_lone_array(obj)):
            value |= IS_LISTED
            self.arrays.append(obj)
        if flags & ALIASED or value & IS_LISTED:
            self.table.set(obj, value)
        if guard == NULL and (traits.storage == RAW or traits.storage == VOUCHED):
            guard = <PyObject*>obj
        return self.push_parts_of(obj, traits, guard)

    def note_guard(self, guard):
        cdef Entry* entry = self.table.find(guard)
        if traits_of(guard).storage == RAW and mutability.has_hooks(type(guard)):
            if entry == NULL:
                self.table.set(guard, 1 | IS_WRITTEN)
            elif entry.value & IS_GUARDED:
                return
            self.table.find(guard).value |= IS_GUARDED
            self.guarded.append(guard)

    cdef int find_held(self) except -1:
        cdef size_t i
        cdef Entry* entry
        cdef Py_ssize_t excess
        for i in range(self.table.mask + 1):
            entry = self.table.entries + i
            if entry.key == NULL or entry.value & (IS_LIVE | IS_MOVING | IS_GUARDED):
                continue
            excess = refcount(entry.key) - 1 - (entry.value & IS_LISTED != 0) - <Py_ssize_t>(entry.value & COUNT_MASK)
            if excess > 0 and traits_of(<object>entry.key).mutability == TENSOR:
                excess -= self.hidden_references(<object>entry.key)
            if excess > 0:
                self.held.append(<object>entry.key)
        return 0

    def hold(self, obj):
        """Make an object of the data live, with all that it leads to. Their references to roots are then outside."""
        cdef Entry* entry = self.table.find(obj)
        cdef Py_ssize_t i
        if entry != NULL and entry.value & (IS_LIVE | IS_MOVING):
            return
        self.table.set(obj, IS_LIVE if entry == NULL else entry.value | IS_LIVE)
        pending = [obj]
        while pending:
            obj = pending.pop()
            self.parts.size = 0
            push_parts(&self.parts, obj, traits_of(obj))
            for i in range(self.parts.size):
                if self.parts.items[i] == NULL or is_value(self.parts.items[i]):
                    continue
                entry = self.table.find(<object>self.parts.items[i])
                if entry == NULL:
                    if refcount(self.parts.items[i]) == 1:
                        pending.append(<object>self.parts.items[i])
                elif entry.value & (IS_LIVE | IS_MOVING):
                    entry.value -= entry.value & COUNT_MASK != 0
                else:
                    entry.value |= IS_LIVE
                    pending.append(<object>self.parts.items[i])

    def discount(self, list shard not None):
        """Take back the references of a long list that is not to be written."""
        cdef Entry* entry
        for item in shard:
            if (entry := self.table.find(item)) != NULL and entry.value & COUNT_MASK > 1:
                entry.value -= 1

    def count_again(self, list records not None):
        """Take each of these for one that the data has twice."""
        cdef Entry* entry
        for record in records:
            if (entry := self.table.find(record)) != NULL:
                entry.value += 1
            elif not is_value(<PyObject*>record) and traits_of(record).mutability != IMMUTABLE:
                self.table.set(record, 2 | IS_WRITTEN)

    def is_live(self, obj):
        cdef Entry* entry = self.table.find(obj)
        return entry != NULL and entry.value & IS_LIVE != 0

    def is_outside(self, obj):
        """Whether an object that outside code leads to is not one that is to be stored."""
        cdef Entry* entry = self.table.find(obj)
        return entry == NULL or entry.value & IS_LIVE != 0

    def is_written(self, obj):
        """Whether an array of `arrays` is a value of the data, and not only the base of one."""
        return self.table.find(obj).value & IS_WRITTEN != 0

    def references(self, size_t key):
        """For an object given to `count`: the references from the data that is stored, and all the others."""
        cdef Py_ssize_t total = self.totals[key]
        cdef Py_ssize_t inside = self.table.find(<object><PyObject*>key).value & COUNT_MASK
        return inside, total - inside

    cdef bint is_repeated(self, obj) noexcept:
        cdef Entry* entry = self.table.find(obj)
        return entry != NULL and (entry.value & COUNT_MASK > 1 or entry.value & IS_MOVING != 0)

    cdef Py_ssize_t records_with(self, obj) noexcept:
        cdef Entry* entry = self.table.find(obj)
        return 0 if entry == NULL else (entry.value & IN_RECORD_MASK) // ONE_IN_RECORD

    cdef bint is_item(self, obj) noexcept:
        """Whether it is reached twice, and once from a collection."""
        cdef Entry* entry = self.table.find(obj)
        return entry != NULL and <Py_ssize_t>(entry.value & COUNT_MASK) > self.records_with(obj)

    cdef list common(self):
        """The stored objects that more than one record has, the commonest first."""
        cdef Py_ssize_t i
        cdef Entry* entry
        cdef list found = [], counts = []
        for i in range(self.in_records.size):
            entry = self.table.find(<object>self.in_records.items[i])
            if not entry.value & (IS_LIVE | IS_MOVING | IS_LISTED):
                found.append(<object>entry.key)
                counts.append((entry.value & IN_RECORD_MASK) // ONE_IN_RECORD)
        return [found[at] for at in sorted(range(len(found)), key=counts.__getitem__, reverse=True)]

    cdef list live(self):
        cdef size_t i
        cdef list found = []
        for i in range(self.table.mask + 1):
            if self.table.entries[i].key != NULL and self.table.entries[i].value & IS_LIVE:
                found.append(<object>self.table.entries[i].key)
        return found


cdef inline PyObject* base_pointer(array) except? NULL:
    base = array_type.base.__get__(array)
    return <PyObject*>base  # the array keeps it alive


cdef inline bint is_lone_array(array) except -1:
    return type(array) is array_type and owns_data(array) and plain_itemsize(array.dtype) > 0
