"""A source together with the lazy collections that can be opened on it."""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from onecopy._format.lazy.node cimport adopt_nodes, open_node, settle_nodes
from onecopy._format.lazy.shared_dict cimport open_dict
from onecopy._format.lazy.shared_list cimport open_list
from onecopy._format.lazy.shared_set cimport open_set
from onecopy._format.read.common_objects cimport CommonObjects
from onecopy._format.read.constants cimport constant_at
from onecopy._format.read.ledger cimport Ledger
from onecopy._format.read.pointer_table cimport PointerTable
from onecopy._format.read.private_memory cimport PrivateMemory
from onecopy._format.read.reader cimport blame_source, read_part, take_object_head
from onecopy._format.read.source cimport ReadState, Source, begin_read, forget_marks
from onecopy._format.read.tracking cimport read_at
from onecopy._format.wire.cursor cimport Cursor, seek, take, take_count, take_position
from onecopy._format.wire.tags cimport (
    FILE_HEADER, FILE_ROOT_COUNT, LAZY_DICT, LAZY_LIST, LAZY_SET, PICKLED, POSITION, load_position,
)

from copy import deepcopy

from onecopy import _thresholds
from onecopy._format.lazy.object_array import SharedObjectArray
from onecopy._format.lazy.other_libraries import teach_libraries
from onecopy._format.lazy.stand_in import fill_stand_in
from onecopy._format.lazy.subclass_types import blank_stand_in
from onecopy._format.read.ledger import sweep
from onecopy._shm.array_mappings import SparseMapping

cdef int64_t ALIGNED_ARRAY = _thresholds.ALIGNED_ARRAY
cdef Py_ssize_t MANY = _thresholds.MANY


cdef class Store(Source):
    """The bytes that a `StoreWriter` wrote, opened for reading."""

    def __cinit__(self, buffer, segment=None, list referenced=None, list known_constants=None, bint untrusted=False):
        self.open_header(known_constants)
        teach_libraries()

    cdef object open_lazy(self, int64_t position):
        cdef ReadState reading
        begin_read(&reading, self)
        seek(&reading.cursor, position)
        cdef int tag = take(&reading.cursor, 1)[0]
        if tag == LAZY_LIST:
            return open_list(self, position)
        if tag == LAZY_DICT:
            return open_dict(self, position)
        if tag == LAZY_SET:
            return open_set(self, position)
        take_position(&reading.cursor)  # it is a LAZY_OBJECTS: skip the position of its end
        reading.map_from = ALIGNED_ARRAY
        dtype, numbers = take_object_head(self, &reading)
        return SharedObjectArray(open_list(self, reading.cursor.at - reading.cursor.start), numbers, dtype)

    cdef object open_node(self, int64_t class_number, int64_t number):
        return open_node(self, class_number, number)

    cdef object open_subclass(self, cls):
        return blank_stand_in(cls)

    cdef int fill_subclass(self, blank, items, maxlen) except -1:
        fill_stand_in(blank, items, maxlen)
        return 0

    cdef object node_type(self, cls, bint stateful, names):
        from onecopy._format.lazy.node_types import lazy_type_for  # most data has no nodes

        return lazy_type_for(cls, stateful, names)

    def roots(self, positions):
        """Open what `StoreWriter.add` wrote. Its arrays are not copied: they lie on one private mapping."""
        cdef ReadState reading
        if self.ledger is not None:
            return [read_at(self, position) for position in positions]
        begin_read(&reading, self)
        children = {}
        mapping = None if self.segment is None else SparseMapping(self.segment, 0, self.view.len)
        reading.children = <PyObject*>children
        reading.mapping = NULL if mapping is None else <PyObject*>mapping
        opened = []
        try:
            for position in positions:
                seek(&reading.cursor, position)
                opened.append(read_part(self, &reading))
        except Exception as error:
            blame_source(self, error)
            raise
        finally:
            forget_marks(&reading)
        return opened

    def root(self):
        return self.roots([<int>FILE_HEADER])[0]

    def exact_form(self, PrivateMemory memory=None, bint copies_views=False):
        """Another store on the same bytes, whose edits stick. Its arrays lie on `memory`, or on one of its own."""
        cdef Store exact = Store(self.buffer, self.segment, self.referenced, self.constants, self.untrusted)
        exact.ledger, exact.nodes = Ledger(exact, self.view.len), PointerTable()
        exact.memory = memory or PrivateMemory(self.segment or self.buffer)
        exact.strict, exact.copies_views, exact.provenance = False, copies_views, self.provenance
        return exact

    def keep_texts(self, dict texts not None):
        """Start with these common texts, by position. Forks then have one copy between them, and decode none."""
        for position, text in texts.items():
            self.common = self.common or CommonObjects()
            self.common.note(position, len(text), text)

    def adopt_nodes(self, Source fresh not None):
        """Take over the nodes of a store of fresh copies that are in use."""
        adopt_nodes(self, fresh)

    def settle_nodes(self):
        """Give the ledger all that has been set on the nodes that are in use."""
        settle_nodes(self)

    def release_common(self):
        """Stop holding common records, which would travel with a handle."""
        if self.common is not None:
            self.common.release_records()

    def exact_state(self):
        """All that an exact store holds beside its bytes and its memory, for `set_exact_state`."""
        settle_nodes(self)
        self.release_common()
        sweep()
        ledger = self.ledger
        return self.referenced, ledger.records(), ledger.patch, ledger.next_position, list(ledger.edited)

    def set_exact_state(self, tuple state not None):
        # Each edited collection has put itself on the ledger's list when it got its edits.
        self.referenced, records, self.ledger.patch, self.ledger.next_position, _ = state
        self.ledger.keep_all(records)
        settle_nodes(self)

    def __deepcopy__(self, memo):
        if self.ledger is None:
            return self
        copied = memo[id(self)] = self.exact_form(deepcopy(self.memory, memo), copies_views=True)
        copied.times_copied = self.times_copied + 1
        copied.set_exact_state(deepcopy(self.exact_state(), memo))
        return copied

    def is_unedited(self):
        """Whether an exact store still gives what its bytes say."""
        settle_nodes(self)
        ledger = self.ledger
        if ledger.edited or ledger.patch is not None or ledger.has_changed_records():
            return False
        memories = [self.memory, *[obj for obj in self.referenced if type(obj) is PrivateMemory]]
        return not any([memory.written() for memory in memories])

    def is_burden_to(self, Py_ssize_t length):
        """Whether so many items of an exact store are less to copy than all that comes with a handle to it."""
        if length >= MANY:
            return False
        if len(self.ledger) > length:
            self.release_common()
            sweep()
        return len(self.ledger) + len(self.ledger.edited) + len(self.referenced) > length or bool(self.memory.written())

    def is_only(self, int64_t position):
        """Whether the store is nothing but the value at `position`, and needs nothing beside its bytes."""
        cdef bint is_only_root = position == FILE_HEADER and load_position(self.whole.start + FILE_ROOT_COUNT) == 1
        return is_only_root and not self.referenced

    def pickles(self):
        """The constants that only unpickling can give, by their numbers."""
        cdef Cursor cursor = self.whole
        cdef int64_t number, size
        found = {}
        for number in range(len(self.constants)):
            seek(&cursor, load_position(self.constant_index + POSITION * number))
            if take(&cursor, 1)[0] == PICKLED:
                size = take_count(&cursor)
                found[number] = (<const char*>take(&cursor, size))[:size]
        return found

    def constant(self, Py_ssize_t number):
        return constant_at(self, range(len(self.constants))[number])  # `range` checks the bounds

    def set_constants(self, dict constants not None):
        """Set constants, by number, to objects that this process could not find by their names."""
        for number, value in constants.items():
            self.constants[number] = value


def reading_in_place(Source source not None):
    """A second source on the same bytes, whose arrays are all views of one mapping.

    A writer that is given them can then see which of them overlap.
    """
    referenced = [reading_in_place(obj) if isinstance(obj, Source) else obj for obj in source.referenced]
    cdef Source reopened = type(source)(source.buffer, source.segment, referenced, source.constants, source.untrusted)
    reopened.strict = False
    if source.segment is not None:
        reopened.in_place = source.segment.private(0, source.view.len)
    return reopened
