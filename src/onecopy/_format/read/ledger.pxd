cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._format.read.pointer_table cimport PointerTable
from onecopy._format.read.snapshot cimport Links, Snapshot

cdef struct Queue:
    PyObject* first  # borrowed, as are the entries' links
    PyObject* last
    Py_ssize_t length


@cython.final
cdef class Entry(Snapshot):
    cdef PyObject* ledger  # borrowed; NULL once the entry has left its ledger
    cdef int64_t position
    cdef Queue* queue
    cdef PyObject* previous
    cdef PyObject* next
    cdef Py_ssize_t outside_references  # while cycles are being found


@cython.final
cdef class Ledger:
    cdef PointerTable table  # owned, by position: an Entry, or an object that is kept for good
    cdef object weak_source
    cdef PointerTable opened  # the lazy collections that are in use, by position
    cdef public list edited  # the collections that have edits of their own
    cdef public object patch  # a mapping, by position, of the edits that share() has moved; or None
    cdef public int64_t next_position  # for an object that is put in a patch and has no position of its own
    cdef object __weakref__

    cdef object find(self, int64_t position)
    cdef bint enter(self, list entries, patch) except -1
    cdef int enter_one(self, Entry entry) except -1
    cdef int remove(self, Entry entry) except -1
    cdef int keep(self, int64_t position, obj) except -1


cdef Entry new_entry(int64_t position, obj, Links* links)
cdef int review_some() except -1
cdef int review_after_hit() except -1
cdef int review_earlier() except -1
cdef Entry entry_of(obj)
