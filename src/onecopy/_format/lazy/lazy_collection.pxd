from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._format.pytypes.shared_object cimport Collection
from onecopy._format.read.pointer_table cimport slot_for
from onecopy._format.read.source cimport Source
from onecopy._format.wire.cpython cimport refcount


cdef class LazyCollection(Collection):
    cdef bint is_stored  # whether it is the very collection at its position, to which records may lead, and not a copy
    cdef PyObject* table  # owned: the ledger's table of open collections, if it is in one
    cdef int64_t listed_at

    cdef object register(self, Source source, int64_t position)
    cdef void unregister(self) noexcept


cdef inline object find_open(Source source, int64_t position):
    """The collection that is in use for this position of an exact store, or None."""
    cdef PyObject* found = NULL if source.ledger is None else slot_for(source.ledger.opened, position).pointer
    return <object>found if found != NULL and refcount(found) > 0 else None
