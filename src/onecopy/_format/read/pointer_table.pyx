"""Objects by number, such as the nodes that are in use. The table keeps none of them alive."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree

from onecopy._format.wire.cpython cimport refcount

cdef enum:
    SMALLEST = 8
    NEVER_SHRUNK = 8192  # slots, so that a table which fills and empties with each batch keeps its size


@cython.final
cdef class PointerTable:
    """A hash table, with linear probing, from a number to a borrowed pointer."""

    def __cinit__(self):
        self.resize(SMALLEST)

    def __dealloc__(self):
        PyMem_RawFree(self.slots)

    cdef int resize(self, size_t capacity) except -1:
        cdef PointerSlot* old = self.slots
        cdef size_t i, old_capacity = self.mask + 1 if old != NULL else 0
        cdef PointerSlot* fresh = <PointerSlot*>PyMem_RawCalloc(capacity, sizeof(PointerSlot))
        if fresh == NULL:
            raise MemoryError()
        self.slots, self.mask = fresh, capacity - 1
        for i in range(old_capacity):
            if old[i].pointer != NULL:
                slot_for(self, old[i].number)[0] = old[i]
        PyMem_RawFree(old)
        return 0

    cdef int add(self, int64_t number, obj) except -1:
        if 2 * self.count >= self.mask:
            self.resize(2 * (self.mask + 1))
        elif 64 * self.count < self.mask and self.mask >= NEVER_SHRUNK:
            self.resize((self.mask + 1) // 8)
        cdef PointerSlot* slot = slot_for(self, number)
        if slot.pointer == NULL:
            self.count += 1
        slot[0] = PointerSlot(number, <PyObject*>obj)
        return 0

    cdef void forget(self, int64_t number, PyObject* pointer) noexcept:
        cdef PointerSlot* slot = slot_for(self, number)
        if slot.pointer != pointer:
            return  # a newer object took its place while it was dying
        # Close the gap, so that later entries of the same run are still found.
        cdef size_t gap = slot - self.slots
        cdef size_t i = (gap + 1) & self.mask
        while self.slots[i].pointer != NULL:
            if ((i - home_slot(self, self.slots[i].number)) & self.mask) >= ((i - gap) & self.mask):
                self.slots[gap] = self.slots[i]
                gap = i
            i = (i + 1) & self.mask
        self.slots[gap].pointer = NULL
        self.count -= 1

    cdef list items(self):
        """Each number and its object, in turn. It makes no pairs, which could start a garbage collection."""
        cdef list found = []
        cdef size_t i
        for i in range(self.mask + 1):
            if self.slots[i].pointer != NULL and refcount(self.slots[i].pointer) > 0:
                found.append(self.slots[i].number)
                found.append(<object>self.slots[i].pointer)
        return found
