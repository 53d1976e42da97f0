# cython: binding=True
"""The lazy list: read-only, or under exact=True as editable as a list."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t
from cpython.object cimport Py_EQ, Py_NE, PyObject_RichCompare, PyObject_RichCompareBool
from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t

from onecopy._format.batch.column cimport Column, fill_from_list, new_column, prefetch_items, set_item
from onecopy._format.batch.indices cimport Indices, index_within
from onecopy._format.lazy.lazy_collection cimport LazyCollection, find_open
from onecopy._format.lazy.slots cimport Slots, new_slots
from onecopy._format.read.reader cimport read, read_part
from onecopy._format.read.source cimport LazyHeader, ReadState, begin_read, forget_marks, join_session
from onecopy._format.read.tracking cimport read_record, watch_next
from onecopy._format.wire.cpython cimport Py_ReprEnter, Py_ReprLeave, PyObject_Vectorcall, rename_type, set_call
from onecopy._format.wire.cursor cimport seek
from onecopy._format.wire.packed_numbers cimport unpack
from onecopy._format.wire.tags cimport (
    LAZY_LIST, OF_TUPLE, POSITION, TAIL, UNPACKED, WIDTH_MASK, load_position, prefetch,
)

import sys
from bisect import bisect_right
from collections.abc import Sequence
from copy import deepcopy

from onecopy import _thresholds
from onecopy._format.lazy.numpy_dispatch import ForNumPyOnly
from onecopy._format.lazy.torch_dispatch import ForTorch
from onecopy._format.pytypes.call_sites import is_in_place
from onecopy._format.pytypes.shared_object import Handle, brief, deep_copy
from onecopy._format.wire.ndarray import lowest_address
from onecopy._util.public_names import public_in
from onecopy.errors import ReadOnlyError

cdef extern from *:
    """
    static void onecopy_set_repeat(PyObject* cls, ssizeargfunc repeat, ssizeargfunc in_place) {
        PyTypeObject* type = (PyTypeObject*)cls;
        type->tp_as_number->nb_multiply = type->tp_as_number->nb_inplace_multiply = NULL;
        type->tp_as_sequence->sq_repeat = repeat;
        type->tp_as_sequence->sq_inplace_repeat = in_place;
    }
    """
    # Makes `*` a sequence's and not a number's, as for a list. NumPy's integers would multiply the items otherwise.
    void set_repeat "onecopy_set_repeat"(object, object (*)(object, Py_ssize_t), object (*)(object, Py_ssize_t))

cdef Py_ssize_t FEW = _thresholds.FEW, MANY = _thresholds.MANY


@cython.final
@cython.collection_type("sequence")
@cython.no_gc_clear
cdef class SharedList(LazyCollection):
    """A list in shared memory, made by `share`. It is read-only, and each read gives a fresh, plain record.

    With `exact=True` it does all that a list does, and edits stick. Calling the class gives a plain list.

    >>> rows = share([{"id": 1}, {"id": 2}])
    >>> rows[-1]
    {'id': 2}
    """

    # Item i is that of `slots`, or else item `start + step * i` of either a stored list, or the `parts` end to end.
    cdef Source source
    cdef int64_t position
    cdef LazyHeader lazy
    cdef object picks  # in a shard: the array that stands in for the stored list's index
    cdef tuple parts
    cdef list part_ends
    cdef Py_ssize_t start, step, size
    cdef dict children  # in a short list: the lazy collections opened inside it, by position
    cdef Slots slots

    __array_function__ = ForNumPyOnly()

    cdef inline Py_ssize_t length(self) noexcept:
        return self.size if self.slots is None else self.slots.words.size

    cdef inline bint is_exact(self) noexcept:
        return self.source is not None and self.source.ledger is not None

    cdef inline object item(self, Py_ssize_t index):
        cdef ReadState reading
        if self.slots is not None:
            return self.slots.get(index)
        index = self.start + self.step * index
        if self.parts is not None:
            return self.item_of_parts(index)
        if self.lazy.packing != UNPACKED:
            return unpack(self.lazy.index + index * (self.lazy.packing & WIDTH_MASK), self.lazy.packing)
        begin_read(&reading, self.source)
        if self.children is not None:
            reading.children = <PyObject*>self.children
        seek(&reading.cursor, load_position(self.lazy.index + POSITION * index))
        # Most records cover a few cache lines. Asking for them together hides all but one wait.
        prefetch(reading.cursor.at)
        prefetch(reading.cursor.at + 64)
        prefetch(reading.cursor.at + 128)
        return read_record(self.source, &reading)

    cdef object item_of_parts(self, Py_ssize_t index):
        cdef Py_ssize_t number = bisect_right(self.part_ends, index)
        cdef SharedList part = self.parts[number]
        return part.item(index - <Py_ssize_t>self.part_ends[number] + part.size)

    cdef SharedList sliced(self, Py_ssize_t start, Py_ssize_t step, Py_ssize_t size):
        cdef SharedList view = SharedList.__new__(SharedList)
        view.source, view.position, view.lazy = self.source, self.position, self.lazy
        view.parts, view.part_ends, view.children, view.picks = self.parts, self.part_ends, self.children, self.picks
        if self.slots is None:
            view.start, view.step, view.size = self.start + self.step * start, self.step * step if size > 1 else 1, size
        else:
            view.slots = new_slots()
            view.slots.add_slots(self.slots, start, step, size)
        return view

    cdef Slots own_slots(self):
        """The private index of an exact list, which is about to be edited."""
        cdef Slots slots
        if self.slots is None:
            add_items(slots := new_slots(), self)
            if self.slots is None:  # another thread may have been quicker
                self._set_edits(slots)
        return self.slots

    cdef Slots edit(self, str action):
        if self.lazy.plain_kind == OF_TUPLE:
            raise ReadOnlyError(f"Cannot {action}: this SharedList stands for a tuple, which does not support that.")
        if not self.is_exact():
            self._refuse(action)
        return self.own_slots()

    cdef list sources(self):
        return [self.source] if self.slots is None else [self.source, *self.slots.sources()]

    cdef object plain_type(self):
        return tuple if self.lazy.plain_kind == OF_TUPLE else list

    cdef bint is_like(self, other) except -1:
        """Whether `other` can be compared or joined with this one: a list with a list, or a tuple with a tuple."""
        return isinstance(other, self.plain_type())

    @property
    def __class__(self):
        """What `isinstance` falls back on. A real subclass would look empty to C code that reads a list directly."""
        return self.plain_type()

    def __len__(self):
        return self.length()

    def __getitem__(self, key):
        cdef Py_ssize_t index, size
        if type(key) is not int and not PyIndex_Check(key):
            chosen = range(*self.as_slice(key).indices(self.length()))
            size = len(chosen)
            view = self.sliced(chosen.start if size else 0, chosen.step if size > 1 else 1, size)
            # A short tuple may be an index or a shape, and for those NumPy and torch take only a real one.
            return tuple(view) if size <= FEW and self.lazy.plain_kind == OF_TUPLE else view
        index = PyNumber_AsSsize_t(key, IndexError)
        size = self.length()
        if not -size <= index < size:
            if self.is_exact():
                raise IndexError(f"{self.plain_type().__name__} index out of range")
            raise IndexError(f"index {index} is out of range for a SharedList of {size} items")
        return self.item(index if index >= 0 else index + size)

    cdef object as_slice(self, key):
        if not isinstance(key, slice):
            name = self.plain_type().__name__ if self.is_exact() else "SharedList"
            raise TypeError(f"{name} indices must be integers or slices, not {type(key).__name__}")
        return key

    def __iter__(self):
        return items_of(self, 0, 1)

    def __reversed__(self):
        return items_of(self, self.length() - 1, -1)

    def __contains__(self, value):
        return self.find(value, 0, sys.maxsize) >= 0

    cdef Py_ssize_t find(self, value, Py_ssize_t start, Py_ssize_t stop) except -2:
        while start < min(stop, self.length()):
            if PyObject_RichCompareBool(self.item(start), value, Py_EQ):
                return start
            start += 1
            PyErr_CheckSignals()
        return -1

    def index(self, value, start=0, stop=sys.maxsize, /):
        start, stop, _ = slice(start, stop).indices(self.length())
        cdef Py_ssize_t found = self.find(value, start, stop)
        if found < 0:
            raise ValueError(f"{brief(value)} is not in {'list' if self.is_exact() else 'the SharedList'}")
        return found

    def count(self, value, /):
        cdef Py_ssize_t found = 0
        for item in self:
            found += PyObject_RichCompareBool(item, value, Py_EQ)
        return found

    def __richcmp__(self, other, int operation):
        if not self.is_like(other):
            return NotImplemented
        if len(other) != self.length() and (operation == Py_EQ or operation == Py_NE):
            return operation == Py_NE
        if other is not self:
            for mine, theirs in zip(self, other):
                if not PyObject_RichCompareBool(mine, theirs, Py_EQ):
                    if operation == Py_EQ or operation == Py_NE:
                        return operation == Py_NE
                    return PyObject_RichCompare(mine, theirs, operation)
        return PyObject_RichCompare(self.length(), len(other), operation)

    def __hash__(self):
        if self.lazy.plain_kind != OF_TUPLE:
            raise TypeError("unhashable type: 'SharedList'")
        return hash(tuple(self))

    def __add__(self, other):
        """Two shared lists join without being read. With a plain list, so does an exact one."""
        if not self.is_like(other):
            return NotImplemented
        if self.is_exact() or (type(other) is SharedList and (<SharedList>other).is_exact()):
            return chained(self if self.is_exact() else other, (self, other))
        return joined((self, other)) if type(other) is SharedList else self.copy_to_join() + other

    def __radd__(self, other):
        # Python asks the right operand first, even for `plain += rows`, which must extend that very list.
        if not self.is_like(other) or (isinstance(other, list) and is_in_place(sys._getframe())):
            return NotImplemented
        return chained(self, (other, self)) if self.is_exact() else other + self.copy_to_join()

    cdef object copy_to_join(self):
        provenance, position = self._origin()
        if provenance is not None and self.size >= 16 * MANY:
            provenance.warn_of_private_join(position)
        return self.copy()

    def __mul__(self, times):
        return repeated(self, PyNumber_AsSsize_t(times, OverflowError)) if PyIndex_Check(times) else NotImplemented

    def __rmul__(self, times):
        return self.__mul__(times)

    def copy(self):
        """An editable list of the same items."""
        return self[:] if self.is_exact() else self.plain_type()(self)

    def __copy__(self):
        return self[:] if self.is_exact() and self.lazy.plain_kind != OF_TUPLE else self

    def __deepcopy__(self, memo):
        if not self.is_exact():
            return self
        if any([id(source) in memo for source in self.sources()]) or not self._is_lighter_by_value():
            return deep_copy(self, self._handle(), self.slots, memo)
        if self.lazy.plain_kind == OF_TUPLE:
            return deepcopy(tuple(self), memo)
        copied = memo[id(self)] = []
        for item in list(self):  # all are held, in case one brings the store along after all
            copied.append(deepcopy(item, memo))
        return copied

    __torch_function__ = ForTorch()

    def __repr__(self):
        if not self.is_exact():
            shown = [brief(item) for item in self[:3]] + ["..."] * (self.size > 3)
            return f"SharedList([{', '.join(shown)}], len={self.size})"
        if Py_ReprEnter(self):
            return "(...)" if self.lazy.plain_kind == OF_TUPLE else "[...]"
        try:
            return repr(self.plain_type()(self))
        finally:
            Py_ReprLeave(self)

    def __reduce__(self):
        if self.lazy.plain_kind == OF_TUPLE:
            return tuple, (list(self),)
        return list, (), None, iter(self)

    def batch(self, indices):
        """`default_collate([rows[i] for i in indices])`, gathered without making the records. It needs torch.

        >>> share([{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]).batch([1, 0])
        {'id': tensor([2, 1]), 'name': ['dog', 'cat']}
        """
        from onecopy._format.batch.collate import batch_of

        return batch_of(self, indices)

    def _column(self, Indices indices not None):
        cdef Column column = new_column(indices.count, [])
        cdef Py_ssize_t row, number, index
        cdef SharedList part
        if self.slots is not None:
            self.slots.fill_column(column, indices)
        elif self.parts is None:
            fill_from_list(column, self.source, &self.lazy, self.start, self.step, self.size, indices)
        for row in range(indices.count if self.slots is None and self.parts is not None else 0):
            index = self.start + self.step * index_within(indices, row, self.size)
            number = bisect_right(self.part_ends, index)
            part = self.parts[number]
            index = part.start + part.step * (index - <Py_ssize_t>self.part_ends[number] + part.size)
            set_item(column, row, column.origin_for(part.source), &part.lazy, index)
        return column

    def _prefetch(self, Indices indices not None):
        if self.slots is None and self.parts is None:
            prefetch_items(self.source, &self.lazy, self.start, self.step, self.size, indices)

    def _stored_length(self):
        """The length of the stored list that this one is, or is a slice of. None if it is anything else."""
        return self.lazy.count if self.parts is None and self.slots is None and self.picks is None else None

    def _index(self):
        """A copy of a stored list's index, in which each item has the bytes of a position."""
        return (<char*>self.lazy.index)[: POSITION * self.lazy.count]

    def _shard(self, picks):
        """The list of the items of this stored one that lie at the positions in `picks`, an array of bytes."""
        return reopen_shard(self.source, self.position, picks, 0, 1, (len(picks) - TAIL) // POSITION)

    def _whole_position(self):
        """Its position in its source, or None if it is a slice, or is joined or edited."""
        return self.position if (self.start, self.step, self.size) == (0, 1, self._stored_length()) else None

    def _type(self):
        return self.plain_type()

    def _origin(self):
        if self.parts is not None:
            return self.parts[0]._origin()
        return None if self.source is None else self.source.provenance, self.position

    def _handle(self):
        if self.parts is not None:
            return Handle(reopen_joined, self.parts, (self.start, self.step, self.size))
        if self.is_stored:
            return Handle(open_list, self.source, (self.position,))
        if self.picks is not None:
            return Handle(reopen_shard, self.source, (self.position, self.picks, self.start, self.step, self.size))
        return Handle(reopen, self.source, (self.position, self.start, self.step, self.size))

    def _is_exact(self):
        return self.is_exact()

    def _is_lighter_by_value(self):
        return self.is_exact() and not self.is_stored and self.source.is_burden_to(self.length())

    def _edits(self):
        return self.slots

    def _set_edits(self, Slots slots not None):
        if self.is_stored and self.slots is None:
            self.source.ledger.edited.append(self)
        self.slots = slots

    def _revision(self):
        return None if not self.is_exact() or (self.slots is None and self.source.is_unedited()) else list(self)

    def _switch(self, exact_form):
        """Become exact. `exact_form(source)` gives the store to read in place of each present one."""
        cdef SharedList part
        cdef Slots slots
        if self.parts is None:
            self.source, self.children = exact_form(self.source), None
            if self.is_stored:
                self.register(self.source, self.position)
            return
        slots = new_slots()
        for part in stored_parts(self):
            source = part.source if part.is_exact() else exact_form(part.source)
            slots.add_stored(source, &part.lazy, part.start, part.step, part.size)
        part = self.parts[0]
        self.source = part.source if part.is_exact() else exact_form(part.source)
        self.position, self.lazy, self.slots, self.parts, self.size = part.position, part.lazy, slots, None, 0

    def _plain(self, session):
        cdef ReadState reading
        cdef Py_ssize_t i
        cdef Slots slots
        if self.is_exact():
            add_items(slots := new_slots(), self)
            items = [] if self.lazy.plain_kind == OF_TUPLE else session.remember(self, [])
            slots.fill_plain(items, session)
            return tuple(items) if self.lazy.plain_kind == OF_TUPLE else items
        if self.size == 0 or self.lazy.packing != UNPACKED:
            return self.copy()
        if self.parts is not None:
            items = [item for part in self.parts for item in part._plain(session)]
            return self.plain_type()([items[self.start + self.step * i] for i in range(self.size)])
        begin_read(&reading, self.source)
        join_session(&reading, self.source, session)
        if self.is_stored:
            seek(&reading.cursor, self.position)
            return read(self.source, &reading)
        items = []
        try:
            for i in range(self.size):
                seek(&reading.cursor, load_position(self.lazy.index + POSITION * (self.start + self.step * i)))
                PyErr_CheckSignals()
                items.append(read_part(self.source, &reading))
        finally:
            forget_marks(&reading)
        return self.plain_type()(items)

    def __setitem__(self, key, value):
        cdef Slots new, slots = self.edit("assign to an item")
        if PyIndex_Check(key):
            slots.put(PyNumber_AsSsize_t(key, IndexError), value)
        else:
            self.as_slice(key)
            add_items(new := new_slots(), value)
            slots.replace(key, new)

    def __delitem__(self, key):
        cdef Slots slots = self.edit("delete an item")
        cdef Py_ssize_t index
        if PyIndex_Check(key):
            index = PyNumber_AsSsize_t(key, IndexError)
            if not -slots.words.size <= index < slots.words.size:
                raise IndexError("list assignment index out of range")
            key = slice(index, index + 1 or None)
        slots.replace(self.as_slice(key), None)

    def __iadd__(self, other):
        if self.lazy.plain_kind == OF_TUPLE:
            return self + other
        add_items(self.edit("extend with +="), other)
        return self

    def __imul__(self, times):
        return repeat_in_place(self, PyNumber_AsSsize_t(times, OverflowError))

    def append(self, value, /):
        self.edit("append").insert(sys.maxsize, value)

    def extend(self, values, /):
        add_items(self.edit("extend"), values)

    def insert(self, Py_ssize_t index, value, /):
        self.edit("insert").insert(index, value)

    def pop(self, Py_ssize_t index=-1, /):
        cdef Slots slots = self.edit("pop")
        if not -slots.words.size <= index < slots.words.size:
            raise IndexError("pop index out of range" if slots.words.size else "pop from empty list")
        return slots.pop(index if index >= 0 else index + slots.words.size)

    def remove(self, value, /):
        cdef Slots slots = self.edit("remove")
        cdef Py_ssize_t found = self.find(value, 0, sys.maxsize)
        if found < 0:
            raise ValueError("list.remove(x): x not in list")
        slots.replace(slice(found, found + 1), None)

    def clear(self):
        self.edit("clear").replace(slice(None), None)

    def reverse(self):
        self.edit("reverse in place").reverse()

    def sort(self, *, key=None, reverse=False):
        self.edit("sort in place").sort(key, reverse)


@cython.final
cdef class Items:
    """The iterator of a SharedList, forwards or backwards."""

    cdef SharedList owner
    cdef Py_ssize_t index, step

    def __iter__(self):
        return self

    def __next__(self):
        if self.index & 0xFFF == 0xFFF:  # `list(rows)` never returns to the interpreter
            PyErr_CheckSignals()
        cdef SharedList owner = self.owner
        if owner is None or not 0 <= self.index < owner.length():
            self.owner = None
            note_loop(owner)
            raise StopIteration
        self.index += self.step
        return owner.item(self.index - self.step)

    def __length_hint__(self):
        if self.owner is None or self.index >= self.owner.length():
            return 0
        return self.owner.length() - self.index if self.step > 0 else self.index + 1

    def __reduce__(self):
        return (iter, ((),)) if self.owner is None else (iter if self.step > 0 else reversed, (self.owner,), self.index)

    def __setstate__(self, Py_ssize_t index):
        self.index = index


cdef Items items_of(SharedList owner, Py_ssize_t index, Py_ssize_t step):
    cdef Items items = Items.__new__(Items)
    items.owner, items.index, items.step = owner, index, step
    note_loop(owner)
    return items


cdef inline void note_loop(SharedList owner) noexcept:
    """A long loop starts or ends, so the next reads may be the first of other code."""
    if owner is not None and owner.size >= MANY and owner.source is not None:
        watch_next(owner.source, FEW)


cdef int add_items(Slots slots, values) except -1:
    """Append any iterable's items. Those of an exact list are not read."""
    cdef SharedList other
    if type(values) is not SharedList or not (<SharedList>values).is_exact():
        return slots.add_values(values)
    other = <SharedList>values
    if other.slots is not None:
        return slots.add_slots(other.slots, 0, 1, other.slots.words.size)
    return slots.add_stored(other.source, &other.lazy, other.start, other.step, other.size)


cdef object repeated(items, Py_ssize_t times):
    cdef SharedList rows = items
    if times <= 0 or rows.length() == 0:
        return rows.sliced(0, 1, 0)
    return chained(rows, (rows,) * times) if rows.is_exact() else joined((rows,) * times)


cdef object repeat_in_place(items, Py_ssize_t times):
    if (<SharedList>items).lazy.plain_kind == OF_TUPLE:
        return repeated(items, times)
    (<SharedList>items).edit("repeat with *=")
    items[:] = repeated(items, times)
    return items


cdef SharedList chained(SharedList like, tuple lists):
    """A new exact list of the same kind as `like`, with the items of all these."""
    cdef SharedList whole = like.sliced(0, 1, 0)
    for values in lists:
        add_items(whole.own_slots(), values)
    return whole


cpdef object open_list(Source source, int64_t position):
    """The stored list at this position. An exact store has one such object at a time."""
    if (known := find_open(<Source?>source, position)) is not None:
        return known
    return view_of(source, position).register(source, position)


cdef SharedList view_of(Source source, int64_t position):
    cdef SharedList opened = SharedList.__new__(SharedList)
    source.lazy_at(position, LAZY_LIST, &opened.lazy)
    opened.source, opened.position, opened.step, opened.size = source, position, 1, opened.lazy.count
    if opened.size <= FEW and source.ledger is None:
        opened.children = {}
    return opened


cdef list stored_parts(SharedList items):
    """The same items as slices of stored lists, so that joining in a loop builds no deep chain."""
    cdef SharedList part
    cdef Py_ssize_t done = 0, index, number, count
    if items.parts is None:
        return [items.sliced(0, 1, items.size)] if items.size else []  # `items` itself may become exact
    found = []
    while done < items.size:
        index = items.start + items.step * done
        number = bisect_right(items.part_ends, index)
        part = items.parts[number]
        index -= <Py_ssize_t>items.part_ends[number] - part.size
        count = min(items.size - done, (part.size - 1 - index if items.step > 0 else index) // abs(items.step) + 1)
        found.append(part if count == part.size and items.step == 1 else part.sliced(index, items.step, count))
        done += count
    return found


cdef SharedList joined(tuple lists):
    cdef SharedList part, whole = SharedList.__new__(SharedList)
    parts = []
    for part in lists:
        parts += stored_parts(part)
        whole.lazy.plain_kind = part.lazy.plain_kind
    if not parts:
        return part.sliced(0, 1, 0)
    whole.parts, whole.part_ends, whole.step = tuple(parts), [], 1
    for part in whole.parts:
        whole.part_ends.append(<object>whole.size + part.size)
        whole.size = whole.part_ends[-1]
    return whole


cdef SharedList checked_slice(SharedList whole, start, step, size):
    if (size and not (0 <= start < whole.size and 0 <= start + step * (size - 1) < whole.size)) or size < 0:
        raise IndexError("This handle lies outside its list.")
    return whole.sliced(start, step, size)


def reopen(Source source not None, position, start, step, size):
    return checked_slice(view_of(source, position), start, step, size)


def reopen_shard(Source source not None, position, picks, start, step, size):
    cdef SharedList whole = view_of(source, position)
    whole.picks, whole.lazy.index = picks, <const uint8_t*><size_t>lowest_address(picks)
    whole.size = whole.lazy.count = (picks.nbytes - TAIL) // POSITION
    return checked_slice(whole, start, step, size)


def reopen_joined(tuple parts not None, start, step, size):
    for part in parts:
        if type(part) is not SharedList:
            return part  # a `Lost` placeholder, which then stands for the whole
    return checked_slice(joined(parts), start, step, size)


cdef object call_class(cls, PyObject** arguments, size_t count, PyObject* names):
    """Libraries make a changed copy of a list with `type(rows)(items)`."""
    return PyObject_Vectorcall(list, arguments, count, names)


set_call(SharedList, call_class)
set_repeat(SharedList, repeated, repeat_in_place)
Sequence.register(SharedList)
rename_type(SharedList, "onecopy.SharedList")  # the path by which pickles name the class
public_in("onecopy")(SharedList)  # and its methods
