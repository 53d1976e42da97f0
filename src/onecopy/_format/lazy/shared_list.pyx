"""The lazy, read-only list."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t
from cpython.object cimport Py_EQ, Py_NE, PyObject_RichCompare, PyObject_RichCompareBool
from cpython.ref cimport PyObject

from onecopy._format.pytypes.shared_object cimport Collection
from onecopy._format.read.reader cimport read, read_part
from onecopy._format.read.source cimport LazyHeader, ReadState, begin_read, forget_marks, join_session
from onecopy._format.wire.cpython cimport rename_type
from onecopy._format.wire.cursor cimport seek
from onecopy._format.wire.packed_numbers cimport unpack
from onecopy._format.wire.tags cimport LAZY_LIST, OF_TUPLE, POSITION, UNPACKED, WIDTH_MASK, load_position, prefetch

import sys
from bisect import bisect_right
from collections.abc import Sequence

from onecopy import _thresholds
from onecopy._format.pytypes.shared_object import Handle, brief
from onecopy._util.public_names import public_in

cdef Py_ssize_t FEW = _thresholds.FEW


@cython.final
@cython.collection_type("sequence")
cdef class SharedList(Collection):
    """A read-only list in shared memory, made by `share`. Each read gives a fresh, plain record.

    >>> rows = share([{"id": 1}, {"id": 2}])
    >>> rows[-1]
    {'id': 2}
    """

    # Item i is item `start + step * i` of either a stored list, or the `parts` laid end to end.
    cdef Source source
    cdef int64_t position
    cdef LazyHeader lazy
    cdef tuple parts
    cdef list part_ends
    cdef Py_ssize_t start, step, size
    cdef dict children  # in a short list: the lazy collections opened inside it, by position

    cdef inline object item(self, Py_ssize_t index):
        cdef ReadState reading
        cdef int64_t position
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
        prefetch(reading.cursor.at + 64)
        prefetch(reading.cursor.at + 128)
        return read(self.source, &reading)

    cdef object item_of_parts(self, Py_ssize_t index):
        cdef Py_ssize_t number = bisect_right(self.part_ends, index)
        cdef SharedList part = self.parts[number]
        return part.item(index - <Py_ssize_t>self.part_ends[number] + part.size)

    cdef SharedList sliced(self, Py_ssize_t start, Py_ssize_t step, Py_ssize_t size):
        cdef SharedList view = SharedList.__new__(SharedList)
        view.source, view.position, view.lazy = self.source, self.position, self.lazy
        view.parts, view.part_ends, view.children = self.parts, self.part_ends, self.children
        view.start, view.step, view.size = self.start + self.step * start, self.step * step if size > 1 else 1, size
        return view

    cdef object plain_type(self):
        return tuple if self.lazy.plain_kind == OF_TUPLE else list

    cdef bint is_like(self, other) except -1:
        """Whether `other` can be compared or joined with this one: a list with a list, or a tuple with a tuple."""
        if type(other) is SharedList:
            return (<SharedList>other).lazy.plain_kind == self.lazy.plain_kind
        return isinstance(other, self.plain_type())

    def __len__(self):
        return self.size

    def __getitem__(self, key):
        cdef Py_ssize_t index, size
        if type(key) is not int and not PyIndex_Check(key):
            if not isinstance(key, slice):
                raise TypeError(f"SharedList indices must be integers or slices, not {type(key).__name__}")
            chosen = range(self.size)[key]
            size = len(chosen)
            return self.sliced(chosen.start if size else 0, chosen.step if size > 1 else 1, size)
        index = PyNumber_AsSsize_t(key, IndexError)
        if not -self.size <= index < self.size:
            raise IndexError(f"index {index} is out of range for a SharedList of {self.size} items")
        return self.item(index if index >= 0 else index + self.size)

    def __iter__(self):
        cdef Items items = Items.__new__(Items)
        items.owner = self
        return items

    def __reversed__(self):
        return iter(self[::-1])

    def __contains__(self, value):
        return self.find(value, 0, self.size) >= 0

    cdef Py_ssize_t find(self, value, Py_ssize_t start, Py_ssize_t stop) except -2:
        cdef Py_ssize_t i
        for i in range(start, stop):
            PyErr_CheckSignals()
            if PyObject_RichCompareBool(self.item(i), value, Py_EQ):
                return i
        return -1

    def index(self, value, start=0, stop=sys.maxsize, /):
        start, stop, _ = slice(start, stop).indices(self.size)
        cdef Py_ssize_t found = self.find(value, start, stop)
        if found < 0:
            raise ValueError(f"{brief(value)} is not in the SharedList")
        return found

    def count(self, value, /):
        cdef Py_ssize_t i, found = 0
        for i in range(self.size):
            PyErr_CheckSignals()
            if PyObject_RichCompareBool(self.item(i), value, Py_EQ):
                found += 1
        return found

    def __richcmp__(self, other, int operation):
        if not self.is_like(other):
            return NotImplemented
        if len(other) != self.size and (operation == Py_EQ or operation == Py_NE):
            return operation == Py_NE
        if other is not self:
            for mine, theirs in zip(self, other):
                if not PyObject_RichCompareBool(mine, theirs, Py_EQ):
                    if operation == Py_EQ or operation == Py_NE:
                        return operation == Py_NE
                    return PyObject_RichCompare(mine, theirs, operation)
        return PyObject_RichCompare(self.size, len(other), operation)

    def __hash__(self):
        if self.lazy.plain_kind != OF_TUPLE:
            raise TypeError("unhashable type: 'SharedList'")
        return hash(tuple(self))

    def __add__(self, other):
        """Two shared lists join without being read. With a plain list, the result is a plain list."""
        if not self.is_like(other):
            return NotImplemented
        return joined((self, other)) if type(other) is SharedList else self.copy() + other

    def __radd__(self, other):
        return other + self.copy() if self.is_like(other) else NotImplemented

    def __mul__(self, times):
        if not PyIndex_Check(times):
            return NotImplemented
        return joined((self,) * times) if times > 0 and self.size else self[:0]

    def __rmul__(self, times):
        return self.__mul__(times)

    def copy(self):
        """An editable list of the same items."""
        return self.plain_type()(self)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        """Lets `torch.stack(frames[i:j])` work: torch takes nothing but a real list there."""
        return function(*map(as_plain, args), **{name: as_plain(value) for name, value in (kwargs or {}).items()})

    def __repr__(self):
        shown = [brief(item) for item in self[:3]]
        if self.size > 3:
            shown.append("...")
        return f"SharedList([{', '.join(shown)}], len={self.size})"

    def __reduce__(self):
        if self.lazy.plain_kind == OF_TUPLE:
            return tuple, (list(self),)
        return list, (), None, iter(self)

    def _places(self, indices):
        """The source and position of each of these items, or None if they have none."""
        cdef Py_ssize_t index
        if self.parts is not None or self.lazy.packing != UNPACKED:
            return None
        places, valid = [], range(self.size)
        for given in indices:
            index = self.start + self.step * <Py_ssize_t>valid[given]
            places.append((self.source, load_position(self.lazy.index + POSITION * index)))
        return places

    def _stored_length(self):
        """The length of the stored list that this one is, or is a slice of. None if it is joined from several."""
        return self.lazy.count if self.parts is None else None

    def _whole_position(self):
        """Its position in its source, or None if it is a slice or is joined from several."""
        is_whole = self.parts is None and (self.start, self.step, self.size) == (0, 1, self.lazy.count)
        return self.position if is_whole else None

    def _type(self):
        return self.plain_type()

    def _handle(self):
        if self.parts is not None:
            return Handle(reopen_joined, self.parts, (self.start, self.step, self.size))
        return Handle(reopen, self.source, (self.position, self.start, self.step, self.size))

    def _plain(self, session):
        cdef ReadState reading
        cdef Py_ssize_t i
        if self.size == 0 or self.lazy.packing != UNPACKED:
            return self.copy()
        if self.parts is not None:
            items = [item for part in self.parts for item in part._plain(session)]
            return self.plain_type()([items[self.start + self.step * i] for i in range(self.size)])
        begin_read(&reading, self.source)
        join_session(&reading, self.source, session)
        if self.size == self.lazy.count and self.step == 1:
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

    def __setitem__(self, index, value):
        self._refuse("assign to an item")

    def __delitem__(self, index):
        self._refuse("delete an item")

    def __iadd__(self, other):
        if self.lazy.plain_kind != OF_TUPLE:
            self._refuse("extend with +=")
        return self + other

    def __imul__(self, times):
        if self.lazy.plain_kind != OF_TUPLE:
            self._refuse("repeat with *=")
        return self * times

    def append(self, *args):
        self._refuse("append")

    def extend(self, *args):
        self._refuse("extend")

    def insert(self, *args):
        self._refuse("insert")

    def pop(self, *args):
        self._refuse("pop")

    def remove(self, *args):
        self._refuse("remove")

    def clear(self):
        self._refuse("clear")

    def reverse(self):
        self._refuse("reverse in place")

    def sort(self, **kwargs):
        self._refuse("sort in place")


@cython.final
cdef class Items:
    """The iterator of a SharedList."""

    cdef SharedList owner
    cdef Py_ssize_t done

    def __iter__(self):
        return self

    def __next__(self):
        if self.owner is None or self.done >= self.owner.size:
            raise StopIteration
        if self.done & 0xFFF == 0xFFF:  # `list(rows)` never returns to the interpreter
            PyErr_CheckSignals()
        self.done += 1
        return self.owner.item(self.done - 1)

    def __length_hint__(self):
        return 0 if self.owner is None else self.owner.size - self.done


cpdef object open_list(Source source, int64_t position):
    cdef SharedList opened = SharedList.__new__(SharedList)
    (<Source?>source).lazy_at(position, LAZY_LIST, &opened.lazy)
    opened.source, opened.position, opened.step, opened.size = source, position, 1, opened.lazy.count
    if opened.size <= FEW:
        opened.children = {}
    return opened


cdef list stored_parts(SharedList items):
    """The same items as slices of stored lists, so that joining in a loop builds no deep chain."""
    cdef SharedList part
    cdef Py_ssize_t done = 0, index, number, count
    if items.parts is None:
        return [items] if items.size else []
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
        return part
    whole.parts, whole.part_ends, whole.step = tuple(parts), [], 1
    for part in whole.parts:
        whole.part_ends.append(<object>whole.size + part.size)
        whole.size = whole.part_ends[-1]
    return whole


def as_plain(value):
    """`value` with each SharedList in it, at any depth of lists and tuples, replaced by a plain copy."""
    if type(value) is list or type(value) is tuple:
        return type(value)(map(as_plain, value))
    return as_plain(value.copy()) if type(value) is SharedList else value


cdef SharedList checked_slice(SharedList whole, start, step, size):
    if (size and not (0 <= start < whole.size and 0 <= start + step * (size - 1) < whole.size)) or size < 0:
        raise IndexError("This handle lies outside its list.")
    return whole.sliced(start, step, size)


def reopen(Source source not None, position, start, step, size):
    return checked_slice(open_list(source, position), start, step, size)


def reopen_joined(tuple parts not None, start, step, size):
    for part in parts:
        if type(part) is not SharedList:
            return part  # a `Lost` placeholder, which then stands for the whole
    return checked_slice(joined(parts), start, step, size)


Sequence.register(SharedList)
rename_type(SharedList, "onecopy.SharedList")  # the path by which pickles name the class
public_in("onecopy")(SharedList)  # and its methods
