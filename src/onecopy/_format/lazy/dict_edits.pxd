cimport cython
from libc.stdint cimport int64_t

from onecopy._format.lazy.dict_index cimport DictIndex
from onecopy._format.read.source cimport Source


@cython.final
cdef class Place:
    cdef readonly Source source
    cdef readonly int64_t position


@cython.final
cdef class DictEdits:
    cdef dict front  # the entries that were moved to the front, last first
    cdef dict changed  # by the position of a stored entry's value: its new value, or REMOVED
    cdef dict back  # the entries that were added, or moved to the end
    cdef int64_t low, high  # the stored entries outside these numbers have all been removed
    cdef int64_t remaining  # stored entries
    cdef public tuple factory  # a defaultdict's new `default_factory`, as the only item; or None

    cdef Py_ssize_t length(self) except -1
    cdef object find(self, DictIndex index, key)
    cdef object stored(self, DictIndex index, int64_t position)
    cdef int assign(self, DictIndex index, key, value) except -1
    cdef tuple remove(self, DictIndex index, key)
    cdef tuple remove_end(self, DictIndex index, bint last)
    cdef int clear(self) except -1
    cdef DictEdits copy(self)


cdef DictEdits no_edits(DictIndex index)
cdef object as_held(value)
cdef object value_of(held)
cdef object plain_value_of(held, session)
cdef object ABSENT
