"""The base of SharedList, SharedDict and SharedSet. An exact store has one such object at a time for each position."""

cimport cython
from cpython.ref cimport Py_XDECREF, Py_XINCREF

from onecopy._format.read.pointer_table cimport PointerTable


@cython.no_gc_clear  # a read may find it until it is freed; a cycle through it is broken at its source or its edits
cdef class LazyCollection(Collection):
    def __dealloc__(self):
        self.unregister()

    cdef object register(self, Source source, int64_t position):
        """Become the collection for this position, unless another is in use. Returns the one that is."""
        if (earlier := find_open(source, position)) is not None:
            self.is_stored = False
            return earlier
        self.is_stored = True
        if source.ledger is not None:
            source.ledger.opened.add(position, self)
            self.table, self.listed_at = <PyObject*>source.ledger.opened, position
            Py_XINCREF(self.table)
        return self

    cdef void unregister(self) noexcept:
        if self.table != NULL:
            (<PointerTable>self.table).forget(self.listed_at, <PyObject*>self)
            Py_XDECREF(self.table)
        self.table, self.is_stored = NULL, False

    def _is_linked(self):
        return self.is_stored

    def _stand_alone(self):
        """Note that no record leads to this collection, so that its store need not keep it for its edits."""
        self.unregister()
