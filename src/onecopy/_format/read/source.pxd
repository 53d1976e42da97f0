from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.read.common_objects cimport CommonObjects
from onecopy._format.read.ledger cimport Ledger
from onecopy._format.read.pointer_table cimport PointerTable
from onecopy._format.read.private_memory cimport PrivateMemory
from onecopy._format.read.snapshot cimport Links
from onecopy._format.wire.cursor cimport Cursor

cdef enum:
    NEAR_MARKS = 6  # marked objects that a read remembers without a dict
    DEEPEST_READ = 2500  # cycles entered at another point than the writer's can nest deeper than it did

# One read of one record. It lives on the C stack, so that threads share nothing.
cdef struct ReadState:
    Cursor cursor
    int depth
    int64_t map_from  # arrays of this many bytes are mapped rather than copied
    PyObject* children  # borrowed dict: position to lazy collection, where the parent keeps them
    PyObject* mapping  # borrowed SparseMapping of the source, for all arrays to lie on
    PyObject* pinned  # borrowed PinnedMapping that the cursor is on, for large arrays to lie on
    PyObject* session  # borrowed Session, when nothing may be lazy or shared
    bint strict
    PyObject* views  # borrowed list, in a watched read: the segment and range of each array that may be a view
    bint in_tensor  # whether a tensor's arguments are being read
    Links links  # the objects in the record that this read did not make
    # The marked objects made so far, all owned: the first few here, and the rest in a dict.
    int mark_count
    int64_t mark_positions[NEAR_MARKS]
    PyObject* mark_objects[NEAR_MARKS]
    PyObject* far_marks

# The checked header of a LAZY_LIST, LAZY_DICT or LAZY_SET.
cdef struct LazyHeader:
    int64_t count
    int64_t slots
    int plain_kind
    int packing
    const uint8_t* index
    const uint8_t* table


cdef class Source:
    cdef Py_buffer view
    cdef Cursor whole  # at the start of the buffer; each read copies it
    cdef readonly int64_t version
    cdef int64_t map_from
    cdef const uint8_t* constant_index
    cdef list constants  # None for each that has not been decoded yet
    cdef dict key_tables  # this process's hash tables for dicts whose keys have no stable hash, by position
    cdef CommonObjects common  # None until a link has been followed
    cdef const uint8_t* node_index
    cdef readonly int64_t node_count
    cdef readonly PointerTable nodes
    cdef dict node_classes  # each NodeClass, by its constant's number
    cdef object recent_class  # the NodeClass that was used last
    cdef int64_t recent_class_number
    cdef bint strict  # whether ONECOPY_STRICT is set
    cdef readonly bint untrusted  # its bytes may come from anyone, so they may call only what known_names.py lists
    cdef object in_place  # a private mapping of it all, if every array is to be a view of that
    cdef readonly object buffer
    cdef readonly object segment
    cdef public list referenced
    cdef public object provenance  # the call that shared it, for messages; None if there was none
    cdef object __weakref__
    # Reads pass through tracking.pyx once this is down to zero: always under exact=True, and else now and then.
    cdef int64_t countdown
    cdef object watch  # the EditWatch of fresh copies, from their first read
    # Only under exact=True.
    cdef readonly Ledger ledger
    cdef readonly PrivateMemory memory  # what its arrays lie on
    cdef readonly bint copies_views  # whether arrays that overlap are independent, as after `deepcopy`
    cdef public int times_copied  # by pickle or `deepcopy`, each of which adds a set's members to a new one

    cdef int open_header(self, list known_constants) except -1
    cdef object open_lazy(self, int64_t position)
    cdef object open_node(self, int64_t class_number, int64_t number)
    cdef object open_subclass(self, cls)
    cdef int fill_subclass(self, blank, items, maxlen) except -1
    cdef object node_type(self, cls, bint stateful, names)
    cdef int lazy_at(self, int64_t position, int tag, LazyHeader* lazy) except -1


cdef int join_session(ReadState* reading, Source source, session) except -1
cdef void drop_marks(ReadState* reading) noexcept
cdef void forget_marks(ReadState* reading) noexcept
cdef PyObject* find_mark(ReadState* reading, int64_t position) except? NULL
cdef int mark(ReadState* reading, int64_t position, obj) except -1


cdef inline void begin_read(ReadState* reading, Source source) noexcept:
    reading.cursor = source.whole
    reading.depth = reading.mark_count = reading.links.count = 0
    reading.map_from, reading.strict = source.map_from, source.strict
    reading.children = reading.mapping = reading.session = reading.far_marks = NULL
    reading.links.far = reading.views = reading.pinned = NULL
    reading.in_tensor = False
