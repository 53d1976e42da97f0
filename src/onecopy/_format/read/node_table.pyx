"""The nodes of one segment that are in use in this process, by number. It keeps none of them alive."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree

cdef enum:
    SMALLEST = 256


@cython.final
cdef class NodeTable:
    """A hash table, with linear probing, from a node's number to a borrowed pointer to the node."""

    def __cinit__(self):
        self.resize(SMALLEST)

    def __dealloc__(self):
        PyMem_RawFree(self.slots)

    cdef int resize(self, size_t capacity) except -1:
        cdef NodeSlot* old = self.slots
        cdef size_t i, old_capacity = self.mask + 1 if old != NULL else 0
        cdef NodeSlot* fresh = <NodeSlot*>PyMem_RawCalloc(capacity, sizeof(NodeSlot))
        if fresh == NULL:
            raise MemoryError()
        self.slots, self.mask = fresh, capacity - 1
        for i in range(old_capacity):
            if old[i].node != NULL:
                slot_for(self, old[i].number)[0] = old[i]
        PyMem_RawFree(old)
        return 0

    cdef int add(self, int64_t number, node) except -1:
        if 2 * self.count > self.mask:
            self.resize(2 * (self.mask + 1))
        elif 64 * self.count < self.mask and self.mask >= 16 * SMALLEST:
            self.resize((self.mask + 1) // 8)
        cdef NodeSlot* slot = slot_for(self, number)
        if slot.node == NULL:
            self.count += 1
        slot[0] = NodeSlot(number, <PyObject*>node)
        return 0

    cdef void forget(self, int64_t number, PyObject* node) noexcept:
        cdef NodeSlot* slot = slot_for(self, number)
        if slot.node != node:
            return  # a newer node took its place while it was dying
        # Close the gap, so that later entries of the same run are still found.
        cdef size_t gap = slot - self.slots
        cdef size_t i = (gap + 1) & self.mask
        while self.slots[i].node != NULL:
            if ((i - home_slot(self, self.slots[i].number)) & self.mask) >= ((i - gap) & self.mask):
                self.slots[gap] = self.slots[i]
                gap = i
            i = (i + 1) & self.mask
        self.slots[gap].node = NULL
        self.count -= 1
