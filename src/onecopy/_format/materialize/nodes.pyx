"""Turns lazy nodes back into ordinary instances, without recursion, so that depth is no limit."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t

from onecopy._format.lazy.node cimport Body, NodeClass, attributes_key, class_at, field_position, find_body
from onecopy._format.read.reader cimport read
from onecopy._format.read.source cimport ReadState, Source, begin_read, join_session
from onecopy._format.read.tracking cimport read_plain
from onecopy._format.wire.cursor cimport seek
from onecopy._format.wire.tags cimport CONSTANT, SHORT_ASCII

from onecopy._format.pytypes.attributes import restore, set_attribute, slots_of
from onecopy._format.pytypes.shared_object import blank

cdef enum:
    DEEPEST_AT_ONCE = 100  # nested nodes that `instance` fills itself


cdef class PlainNodes:
    """The ordinary instances that unshare() makes for nodes.

    `instance` gives each at once, still empty. `fill_all` gives them their attributes.
    """

    cdef object session
    cdef dict made  # for each segment's PointerTable: the instances, by node number
    cdef list waiting  # the instances that are still empty
    cdef list reductions  # (instance, stored reduction) for each whose hooks have yet to run
    cdef int depth

    def __cinit__(self, session):
        self.session, self.made, self.waiting, self.reductions = session, {}, [], []

    def instance(self, Source source not None, int64_t class_number, int64_t number):
        cdef dict made = self.made.setdefault(source.nodes, {})
        obj = made.get(number)
        if obj is not None:
            return obj
        cdef NodeClass node_class = class_at(source, class_number)
        obj = made[number] = blank(node_class.cls)
        # One that hashes by its attributes may be about to become a key, so it needs them now.
        if node_class.cls.__hash__ is not object.__hash__ and node_class.cls.__hash__ is not None:
            if not node_class.stateful:
                self.fill(source, number, obj, stateful=False, leaves_only=True)
            if self.depth < DEEPEST_AT_ONCE:
                self.depth += 1
                self.fill(source, number, obj, node_class.stateful, leaves_only=False)
                if self.reductions and self.reductions[-1][0] is obj:
                    restore(*self.reductions.pop())
                self.depth -= 1
                return obj
        self.waiting.append((source, number, obj, node_class.stateful))
        return obj

    cdef int fill(self, Source source, int64_t number, obj, bint stateful, bint leaves_only) except -1:
        """Read a node's fields into `obj`, or queue its reduction.

        With `leaves_only`, only numbers, text and constants are read, which cannot lead to another node.
        """
        cdef Body body
        cdef ReadState reading
        cdef Py_ssize_t i
        cdef tuple names = find_body(source, number, &body)
        cdef list edited = [None, None]  # the dicts of its attributes and of its slots that an exact store has
        if source.ledger is not None:
            edited = [source.ledger.find(attributes_key(number, of_slots)) for of_slots in (False, True)]
        for i in range(len(names)):
            is_slot = edited[0] is not edited[1] and names[i] in slots_of(type(obj))
            if edited[is_slot] is not None:
                continue
            begin_read(&reading, source)
            seek(&reading.cursor, field_position(&body, i))
            if leaves_only and CONSTANT < reading.cursor.at[0] < SHORT_ASCII:
                set_attribute(obj, names[i], None)  # keeps the attributes' order
                continue
            if source.ledger is None:
                join_session(&reading, source, self.session)
                value = read(source, &reading)
            else:
                value = read_plain(source, field_position(&body, i), self.session)
            if stateful:
                self.reductions.append((obj, value))
            else:
                set_attribute(obj, names[i], value)
        for attributes in filter(None, edited):
            for name, value in list(attributes.items()):
                is_wanted = not leaves_only or type(value) in (str, int, float)
                set_attribute(obj, name, self.session.copy(value) if is_wanted else None)
        return 0

    def fill_all(self):
        while self.waiting:
            PyErr_CheckSignals()
            source, number, obj, stateful = self.waiting.pop()
            self.fill(source, number, obj, stateful, leaves_only=False)
        # The last found first: a parent's hooks expect finished children, as in unpickling.
        while self.reductions:
            restore(*self.reductions.pop())
        self.session = None
