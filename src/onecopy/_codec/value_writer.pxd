from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._codec.aliases cimport Aliases
from onecopy._codec.array_writer cimport ArrayWriter
from onecopy._codec.constants cimport Constants
from onecopy._codec.identity cimport IdentityTable
from onecopy._codec.scale cimport Scale
from onecopy._codec.sink cimport Sink
from onecopy._codec.trail cimport Step, Trail

# In Scale.aside, beside a live object's number: the position of a collection that is being written.
cdef enum:
    OPEN_COLLECTION = 1


cdef class ValueWriter:
    cdef object rules
    cdef Sink sink
    cdef Trail trail
    cdef Constants constants
    cdef Aliases aliases
    cdef ArrayWriter arrays
    cdef Scale scale
    cdef list live
    cdef bint used_live
    cdef IdentityTable live_numbers

    cdef int put_member(self, owner, name, value, bint aliased) except -1
    cdef int put_node(self, obj) except -1
    cdef int64_t live_number(self, obj) except -1
    cdef int64_t constant(self, obj) except -1
    cdef int put(self, obj, bint aliased, bint large=*) except -1
    cdef int put_compound(self, obj, bint aliased, bint large) except -1
    cdef int put_contents(self, obj, int kind, bint aliased, bint large) except -1
    cdef int put_items(self, sequence, Step* step, owner=*) except -1
    cdef int put_dict(self, mapping, Step* step, Py_ssize_t move, owner=*) except -1
    cdef int put_array(self, array, bint aliased) except -1
    cdef int put_reduced(self, obj, reduction, bint large) except -1
    cdef int put_state(self, obj, state, Step* step, bint large) except -1
    cdef int refuse_unpicklable(self, obj, error) except -1
