from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from onecopy._format.wire.sink cimport Sink
from onecopy._format.write.array_writer cimport ArrayWriter
from onecopy._format.write.census cimport Census
from onecopy._format.write.repeats cimport Repeats
from onecopy._format.write.state.back_references cimport BackReferences
from onecopy._format.write.state.constant_table cimport ConstantTable
from onecopy._format.write.state.error_path cimport ErrorPath, Step
from onecopy._format.write.state.identity_table cimport IdentityTable
from onecopy._format.write.weigher cimport Weigher

cdef enum:
    BUILT_IN = 100  # the kind of the types that kinds.py is not asked about


cdef class ValueWriter:
    cdef object rules  # a `kinds.Rules`
    cdef Sink sink
    cdef ErrorPath path
    cdef ConstantTable constants
    cdef BackReferences back_references
    cdef ArrayWriter arrays
    cdef Weigher weigher
    cdef list referenced  # the objects that are held by reference, and not copied; a LIVE value is an index here
    cdef bint used_referenced  # whether reading the current root may need one of them
    cdef IdentityTable referenced_numbers
    cdef set used_numbers  # under exact=True: the indices in `referenced` that the current root has
    cdef bint writes_once  # whether no object may be stored twice, as a record and as a collection or a node
    cdef Census census  # only under exact=True
    cdef set branches  # the census's, less those that have been written
    # Only where the store is one part of what share() moves, and so is to have the same bytes in every process.
    cdef Repeats repeats
    cdef uint64_t number  # by which `repeats` knows this writer
    cdef bytearray orders  # the start and end of each range that holds only a set's order, as 64-bit numbers
    cdef list claims  # (table, writer) for each table of what another part has written
    cdef int in_reduction  # how many instances with pickling code of their own are being written
    cdef bint holds_classes  # whether a class that pickle cannot name is held by reference, and not refused
    cdef bint places_sets  # whether sets keep their order, and long ones are lazy
    cdef readonly dict slow_reads  # if it is not None: by cause, the first path and the count of what is slow to read
    cdef IdentityTable noted  # objects whose copies are to be reported, or None
    cdef readonly dict copied_at  # the path at which each of those was first copied, by id

    cdef int put_member(self, owner, name, value, bint aliased) except -1
    cdef int put_waiting(self, obj) except -1
    cdef bint put_lazy_set(self, members, bint aliased) except -1
    cdef int put_set(self, members) except -1
    cdef int put_layout(self, list layout, bint varies) except -1
    cdef int note_order(self, int64_t start, int64_t end) except -1
    cdef int check_unclaimed(self, obj) except -1
    cdef int note_slow(self, str cause) except -1
    cdef int put_node(self, obj) except -1
    cdef int64_t referenced_number(self, obj) except -1
    cdef int put_constant(self, obj) except -1
    cdef int packing_of(self, sequence) except -1
    cdef int64_t constant(self, obj) except -1
    cdef int put(self, obj, bint aliased, bint large=*) except -1
    cdef int put_compound(self, obj, bint aliased, bint large) except -1
    cdef bint needs_mark(self, obj, int kind) except -1
    cdef int put_contents(self, obj, int kind, bint aliased, bint large) except -1
    cdef int put_items(self, sequence, Step* step, owner=*) except -1
    cdef int put_dict(self, mapping, Step* step, Py_ssize_t move, owner=*) except -1
    cdef int put_array(self, array, bint aliased) except -1
    cdef int put_reduced(self, obj, reduction, bint large) except -1
    cdef int put_state(self, obj, state, Step* step, bint large) except -1
    cdef int refuse_unpicklable(self, obj, error) except -1
