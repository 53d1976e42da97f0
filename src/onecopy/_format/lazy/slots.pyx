# cython: boundscheck=False, wraparound=False
"""The private index of an exact list that has been edited: 8 bytes for each item.

A word is either an object, which it owns, or the place of a stored value:

    the number of its origin << 49 | its position << 1 | 1

Each change is made in one step that runs no Python code, and what it displaces is released afterwards.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memmove

from onecopy._format.batch.column cimport Origin
from onecopy._format.batch.indices cimport index_within
from onecopy._format.read.ledger cimport Entry, Ledger, entry_of
from onecopy._format.read.snapshot cimport is_pointer
from onecopy._format.read.tracking cimport read_at, read_plain
from onecopy._format.wire.cpython cimport Clear, Traverse, Visit, clear_slot, refcount, traverse_slot
from onecopy._format.wire.cursor cimport Cursor, seek, take
from onecopy._format.wire.packed_numbers cimport unpack
from onecopy._format.wire.parts cimport reserve
from onecopy._format.wire.tags cimport POSITION, POSITION_MASK, UNPACKED, WIDTH_MASK, load_position, prefetch

from onecopy._format.read.ledger import sweep

cdef enum:
    ORIGIN_SHIFT = 49
    MOST_ORIGINS = 1 << 15  # the values of any further ones are held as objects
    NO_ORIGIN = -1
    WORD = 8
    LONG_SORT = 1024


cdef inline PyObject* place(size_t origin, size_t position) noexcept:
    return <PyObject*>(origin << ORIGIN_SHIFT | position << 1 | 1)


cdef inline int64_t position_in(PyObject* word) noexcept:
    return <size_t>word >> 1 & POSITION_MASK


cdef inline PyObject* owned(obj) noexcept:
    Py_XINCREF(<PyObject*>obj)
    return <PyObject*>obj


cdef inline void release(PyObject* word) noexcept:
    if is_pointer(word):
        Py_XDECREF(word)


cdef object read_place(Source source, int packing, int64_t position):
    cdef Cursor cursor
    if packing == UNPACKED:
        return read_at(source, position)
    cursor = source.whole
    seek(&cursor, position)
    return unpack(take(&cursor, packing & WIDTH_MASK), packing)


cdef Slots new_slots():
    return Slots.__new__(Slots)


@cython.final
@cython.trashcan(True)
cdef class Slots:
    """The items of a list, of which those that are stored and unchanged are not decoded."""

    def __cinit__(self):
        self.origins = []

    def __dealloc__(self):
        release_all(self)

    cdef object get(self, Py_ssize_t index):
        cdef PyObject* word = self.words.items[index]
        value = self.value_of(word)
        if refcount(<PyObject*>value) == 1 and not is_pointer(word):
            displaced = self.earlier
            self.earlier, self.earlier_word = self.latest, self.latest_word
            self.latest, self.latest_word = value, <size_t>word
            del displaced
        return value

    cdef int fill_column(self, Column column, Indices indices) except -1:
        cdef Py_ssize_t row
        cdef PyObject* word
        cdef size_t number, recent = MOST_ORIGINS
        cdef Origin origin = None
        cdef Cursor cursor
        cdef int packing = UNPACKED
        for row in range(indices.count):
            prefetch(self.words.items + index_within(indices, row, self.words.size))
        for row in range(indices.count):
            word = self.words.items[index_within(indices, row, self.words.size)]
            if is_pointer(word):
                column.set_object(row, <object>word)
                continue
            if (number := <size_t>word >> ORIGIN_SHIFT) != recent:
                source, packing = <tuple>self.origins[number]
                origin, recent = column.origin_for(<Source?>source), number
            if packing == UNPACKED:
                column.set_record(row, origin, position_in(word))
            else:
                cursor = origin.bounds
                seek(&cursor, position_in(word))
                column.set_packed(row, take(&cursor, packing & WIDTH_MASK), packing)
        return 0

    cdef object value_of(self, PyObject* word):
        if is_pointer(word):
            return <object>word
        source, packing = <tuple>self.origins[<size_t>word >> ORIGIN_SHIFT]
        if not isinstance(source, Source):
            source.buffer  # a `Lost` placeholder raises here, and says why it was lost
        return read_place(<Source?>source, packing, position_in(word))

    cdef Py_ssize_t origin_number(self, Source source, int packing) except -2:
        cdef Py_ssize_t number
        for number in range(len(self.origins) - 1, -1, -1):
            if (<tuple>self.origins[number])[0] is source and <int>(<tuple>self.origins[number])[1] == packing:
                return number
        if len(self.origins) >= MOST_ORIGINS:
            return NO_ORIGIN
        origin = (source, packing)
        self.origins.append(origin)
        return len(self.origins) - 1

    cdef PyObject* word_for(self, value) except NULL:
        """A new word for `value`: its place if it has one, so that it need not stay decoded."""
        cdef Py_ssize_t origin
        if value is not None and (value is self.latest or value is self.earlier):
            return <PyObject*>(self.latest_word if value is self.latest else self.earlier_word)
        cdef Entry entry = entry_of(value)
        if entry is not None and (source := (<Ledger>entry.ledger).weak_source()) is not None:
            if (origin := self.origin_number(source, UNPACKED)) != NO_ORIGIN:
                return place(origin, entry.position)
        return owned(value)

    cdef int add_stored(
        self, Source source, const LazyHeader* lazy, Py_ssize_t start, Py_ssize_t step, Py_ssize_t size
    ) except -1:
        """Append these items of a stored list."""
        cdef Py_ssize_t i, origin = self.origin_number(source, lazy.packing)
        cdef int width = POSITION if lazy.packing == UNPACKED else lazy.packing & WIDTH_MASK
        cdef const uint8_t* at
        cdef int64_t position
        reserve_exactly(self, size)
        for i in range(size):
            at = lazy.index + width * (start + step * i)
            position = load_position(at) if lazy.packing == UNPACKED else at - source.whole.start
            if origin == NO_ORIGIN:
                self.insert(self.words.size, read_place(source, lazy.packing, position))
            else:
                self.words.items[self.words.size] = place(origin, position)
                self.words.size += 1
        return 0

    cdef int add_slots(self, Slots other, Py_ssize_t start, Py_ssize_t step, Py_ssize_t size) except -1:
        """Append these items of `other`, which may be this one."""
        cdef Py_ssize_t i, origin
        cdef PyObject* word
        cdef list numbers = [self.origin_number(source, packing) for source, packing in other.origins]
        if size and max(start, start + step * (size - 1)) >= other.words.size:
            raise RuntimeError("list changed size during iteration")
        if NO_ORIGIN in numbers:
            return self.add_values([other.get(start + step * i) for i in range(size)])
        reserve_exactly(self, size)
        for i in range(size):
            word = other.words.items[start + step * i]
            if is_pointer(word):
                Py_XINCREF(word)
            else:
                origin = numbers[<size_t>word >> ORIGIN_SHIFT]
                word = place(origin, position_in(word))
            self.words.items[self.words.size] = word
            self.words.size += 1
        return 0

    cdef int add_values(self, values) except -1:
        for value in values:
            self.insert(self.words.size, value)
        return 0

    cdef int put(self, Py_ssize_t index, value) except -1:
        cdef PyObject* word = self.word_for(value)
        if not -self.words.size <= index < self.words.size:
            release(word)
            raise IndexError("list assignment index out of range")
        index += self.words.size if index < 0 else 0
        word, self.words.items[index] = self.words.items[index], word
        release(word)
        return 0

    cdef int insert(self, Py_ssize_t index, value) except -1:
        cdef PyObject* word = self.word_for(value)
        try:
            if self.words.size == self.words.capacity:
                reserve_exactly(self, 1)
        except MemoryError:
            release(word)
            raise
        index = max(index + self.words.size, 0) if index < 0 else min(index, self.words.size)
        memmove(self.words.items + index + 1, self.words.items + index, WORD * (self.words.size - index))
        self.words.items[index] = word
        self.words.size += 1
        return 0

    cdef object pop(self, Py_ssize_t index):
        """Remove the item at this index, which is in range, and return it."""
        cdef PyObject* word = self.words.items[index]
        self.words.size -= 1
        memmove(self.words.items + index, self.words.items + index + 1, WORD * (self.words.size - index))
        try:
            return self.value_of(word)
        finally:
            release(word)

    cdef int splice(self, Py_ssize_t start, Py_ssize_t count, Slots new) except -1:
        """Exchange `count` items from `start` on for all those of `new`, which has the same origins."""
        cdef Py_ssize_t added = new.words.size
        reserve_exactly(self, added - count)
        reserve(&new.words, count + 1)
        cdef PyObject** at = self.words.items + start
        if count:
            memcpy(new.words.items + added, at, WORD * count)
        if self.words.size > start + count:
            memmove(at + added, at + count, WORD * (self.words.size - start - count))
        if added:
            memcpy(at, new.words.items, WORD * added)
        memmove(new.words.items, new.words.items + added, WORD * count)
        self.words.size += added - count
        new.words.size = count
        return 0

    cdef int replace(self, key, Slots new) except -1:
        """Assign the items of `new` to a slice, or delete the slice if that is None."""
        cdef Py_ssize_t i, kept, start, stop, step, count
        PySlice_Unpack(key, &start, &stop, &step)
        cdef Slots exchanged = new_slots()  # it ends up with the old items, and releases them
        exchanged.origins = self.origins
        if new is not None:
            exchanged.add_slots(new, 0, 1, new.words.size)
        count = PySlice_AdjustIndices(self.words.size, &start, &stop, step)
        cdef PyObject** items = self.words.items
        if step == 1:
            self.splice(start, count, exchanged)
        elif new is not None:
            if exchanged.words.size != count:
                raise ValueError(
                    f"attempt to assign sequence of size {exchanged.words.size} to extended slice of size {count}"
                )
            for i in range(count):
                items[start + step * i], exchanged.words.items[i] = exchanged.words.items[i], items[start + step * i]
        elif count:
            reserve(&exchanged.words, count)
            for i in range(count):
                exchanged.words.items[i], items[start + step * i] = items[start + step * i], NULL
            exchanged.words.size, kept = count, 0
            for i in range(self.words.size):
                if items[i] != NULL:
                    items[kept] = items[i]
                    kept += 1
            self.words.size = kept
        return 0

    cdef void reverse(self) noexcept:
        cdef Py_ssize_t i, last = self.words.size - 1
        for i in range(self.words.size // 2):
            self.words.items[i], self.words.items[last - i] = self.words.items[last - i], self.words.items[i]

    cdef int sort(self, key, bint reverse) except -1:
        """As `list.sort`, during which the list is empty too."""
        cdef Slots unsorted = new_slots(), result = new_slots()
        cdef Py_ssize_t i, count = self.words.size
        unsorted.origins = result.origins = self.origins
        unsorted.words, self.words = self.words, unsorted.words
        try:
            keys = []
            for i in range(count):
                PyErr_CheckSignals()
                value = unsorted.value_of(unsorted.words.items[i])
                keys.append(value if key is None else key(value))
            order = sorted(range(count), key=keys.__getitem__, reverse=reverse)
            keys = value = None
            reserve_exactly(result, count)
            for i in range(count):
                result.words.items[i] = unsorted.words.items[<Py_ssize_t>order[i]]
            result.words.size, unsorted.words.size = count, 0
            unsorted = result
        finally:
            unsorted.words, self.words = self.words, unsorted.words
        if count >= LONG_SORT:
            sweep()  # the keys may have held every record
        if unsorted.words.capacity:
            raise ValueError("list modified during sort")
        return 0

    cdef int fill_plain(self, list items, session) except -1:
        """Append to `items` what unshare() gives for each item."""
        cdef PyObject* word
        while len(items) < self.words.size:
            PyErr_CheckSignals()
            word = self.words.items[len(items)]
            if is_pointer(word):
                items.append(session.copy(<object>word))
            elif (<tuple>self.origins[<size_t>word >> ORIGIN_SHIFT])[1] != UNPACKED:
                items.append(self.value_of(word))
            else:
                source = (<tuple>self.origins[<size_t>word >> ORIGIN_SHIFT])[0]
                items.append(read_plain(<Source?>source, position_in(word), session))
        return 0

    def sources(self):
        return [source for source, _ in self.origins]

    def objects(self):
        """The items that are held as objects."""
        cdef Py_ssize_t i
        return [<object>self.words.items[i] for i in range(self.words.size) if is_pointer(self.words.items[i])]

    def use_places(self, Source source not None, dict positions not None):
        """Put these positions of `source` in the place of the objects that they stand for, given by id."""
        cdef Py_ssize_t i, origin = self.origin_number(source, UNPACKED)
        cdef list released = self.objects()
        for i in range(self.words.size if origin != NO_ORIGIN else 0):
            if is_pointer(self.words.items[i]) and (position := positions.get(<size_t>self.words.items[i])):
                Py_XDECREF(self.words.items[i])
                self.words.items[i] = place(origin, position)
        del released

    def __reduce__(self):
        cdef Py_ssize_t i
        cdef list objects = []
        places = PyBytes_FromStringAndSize(<char*>self.words.items, WORD * self.words.size)
        for i in range(self.words.size):
            if is_pointer(self.words.items[i]):
                objects.append(<object>self.words.items[i])
                (<PyObject**><char*>places)[i] = NULL
        return Slots, (), (list(self.origins), places, objects)

    def __setstate__(self, tuple state):
        cdef Py_ssize_t i
        cdef PyObject* word
        cdef bytes places = state[1]
        release_all(self)
        self.origins, objects = [(source, int(packing)) for source, packing in state[0]], iter(state[2])
        reserve_exactly(self, len(places) // WORD)
        for i in range(len(places) // WORD):
            word = (<PyObject**><char*>places)[i]
            if word != NULL and (is_pointer(word) or <Py_ssize_t>(<size_t>word >> ORIGIN_SHIFT) >= len(self.origins)):
                raise ValueError("This is not the index of a shared list.")
            self.words.items[i] = owned(next(objects)) if word == NULL else word
            self.words.size += 1


cdef int reserve_exactly(Slots slots, Py_ssize_t more) except -1:
    """Make room for `more` words. Only an index that has been growing gets room to spare, as a list does."""
    cdef Py_ssize_t capacity = slots.words.size + more
    if capacity <= slots.words.capacity:
        return 0
    capacity += slots.words.size // 8 + 4
    cdef void* grown = PyMem_Realloc(slots.words.items, WORD * capacity) if capacity < 1LL << 56 else NULL
    if grown == NULL:
        raise MemoryError()
    slots.words.items, slots.words.capacity = <PyObject**>grown, capacity
    return 0


cdef void release_all(Slots slots) noexcept:
    cdef Pointers words = slots.words
    cdef Py_ssize_t i
    slots.words = Pointers(NULL, 0, 0)
    for i in range(words.size):
        release(words.items[i])
    PyMem_Free(words.items)


cdef Traverse traverse_attributes = traverse_slot(Slots)[0]
cdef Clear clear_attributes = clear_slot(Slots)[0]


cdef int traverse(PyObject* self, Visit visit, void* argument) noexcept:
    """Shows the garbage collector the words too, which Cython does not know to be references."""
    cdef int result
    cdef Py_ssize_t i
    for i in range((<Slots>self).words.size):
        if is_pointer((<Slots>self).words.items[i]):
            result = visit((<Slots>self).words.items[i], argument)
            if result:
                return result
    return traverse_attributes(self, visit, argument)


cdef int clear(PyObject* self) noexcept:
    release_all(<Slots>self)
    return clear_attributes(self)


traverse_slot(Slots)[0] = traverse
clear_slot(Slots)[0] = clear
