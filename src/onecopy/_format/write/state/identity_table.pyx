"""A table from objects, by identity, to numbers: 16 bytes an entry, and no Python objects of its own."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from cpython.ref cimport Py_XDECREF, Py_XINCREF

cdef enum:
    SMALLEST = 16


cdef inline size_t home_slot(PyObject* key, size_t mask) noexcept:
    return ((<uint64_t>key * 0x9E3779B97F4A7C15ULL) >> 28) & mask


@cython.final
cdef class IdentityTable:
    """A hash table with linear probing. It owns its keys, so that an address cannot come to mean another object."""

    def __cinit__(self):
        self.resize(SMALLEST)

    def __dealloc__(self):
        cdef size_t i
        if self.entries != NULL:
            for i in range(self.mask + 1):
                Py_XDECREF(self.entries[i].key)
        PyMem_RawFree(self.entries)

    cdef Entry* slot_for(self, PyObject* key) noexcept:
        cdef size_t i = home_slot(key, self.mask)
        while self.entries[i].key != NULL and self.entries[i].key != key:
            i = (i + 1) & self.mask
        return self.entries + i

    cdef Entry* find(self, obj) noexcept:
        cdef Entry* entry = self.slot_for(<PyObject*>obj)
        return entry if entry.key != NULL else NULL

    cdef int resize(self, size_t capacity) except -1:
        cdef Entry* old = self.entries
        cdef size_t i, old_capacity = self.mask + 1 if old != NULL else 0
        cdef Entry* fresh = <Entry*>PyMem_RawCalloc(capacity, sizeof(Entry))
        if fresh == NULL:
            raise MemoryError()
        self.entries, self.mask = fresh, capacity - 1
        for i in range(old_capacity):
            if old[i].key != NULL:
                self.slot_for(old[i].key)[0] = old[i]
        PyMem_RawFree(old)
        return 0

    cdef int set(self, obj, uint64_t value) except -1:
        if 4 * self.count >= 3 * self.mask:
            self.resize(2 * (self.mask + 1))
        cdef Entry* entry = self.slot_for(<PyObject*>obj)
        if entry.key == NULL:
            entry.key = <PyObject*>obj
            Py_XINCREF(entry.key)
            self.count += 1
        entry.value = value
        return 0

    cdef void remove(self, obj) noexcept:
        cdef Entry* entry = self.find(obj)
        if entry == NULL:
            return
        # Close the gap, so that later entries of the same run are still found.
        cdef size_t gap = entry - self.entries
        cdef size_t i = (gap + 1) & self.mask
        while self.entries[i].key != NULL:
            if ((i - home_slot(self.entries[i].key, self.mask)) & self.mask) >= ((i - gap) & self.mask):
                self.entries[gap] = self.entries[i]
                gap = i
            i = (i + 1) & self.mask
        self.entries[gap].key = NULL
        self.count -= 1
        Py_XDECREF(<PyObject*>obj)

    cdef int clear(self) except -1:
        cdef size_t i
        cdef PyObject* key
        if self.count:
            self.count = 0
            for i in range(self.mask + 1):
                key, self.entries[i].key = self.entries[i].key, NULL
                Py_XDECREF(key)
            if self.mask >= SMALLEST:
                self.resize(SMALLEST)
        return 0
