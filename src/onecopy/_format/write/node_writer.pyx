"""Writes nodes. Each is written apart from the others, from a queue, so that depth is no limit."""

from cpython.dict cimport PyDict_Next
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from onecopy._format.wire.cpython cimport PyDict_GET_SIZE, item_at, refcount
from onecopy._format.wire.sink cimport claim, put_byte, put_count, put_head, tell
from onecopy._format.wire.tags cimport NODE, POSITION, store_position
from onecopy._format.write.state.error_path cimport INTO_ATTRIBUTE, INTO_STATE, Step, descend
from onecopy._format.write.state.identity_table cimport Entry
from onecopy._format.write.weigher cimport UNNUMBERED

import pickle
from weakref import ref

from onecopy import _thresholds
from onecopy._format.pytypes import kinds
from onecopy._format.pytypes.attributes import attributes_of, reduction_of, slots_of

cdef int64_t LARGE_WEIGHT = _thresholds.LARGE_WEIGHT

cdef extern from "Python.h":
    object PyObject_GenericGetDict(object, void*)

cdef int RAW = kinds.RAW


cdef class ClassPlan:
    """What the writer keeps for one class of nodes."""

    cdef int64_t constant  # the number of the class's constant
    cdef list description  # held by reference in place of that, if pickle cannot name the class
    cdef bint stateful  # whether it has pickling hooks, so that a node's only field is its reduction
    cdef bint has_only_a_dict
    cdef set names  # of all the fields of its nodes so far
    cdef tuple recent_names  # the last node's field names, which the next one usually has too
    cdef int64_t recent_shape


cdef class NodeWriter(ValueWriter):
    """Adds nodes to ValueWriter. A value holds only a node's number, and `put_waiting_nodes` writes its fields."""

    def __cinit__(self, *args):
        self.queue, self.plans, self.shapes, self.headers = [], {}, {}, bytearray()

    def has_nodes(self):
        return len(self.queue) > 0

    cdef int put_large(self, obj, bint aliased) except -1:
        """Write a heavy value, lazily if it can be. StoreWriter implements this."""
        raise NotImplementedError

    cdef object plan_for(self, obj):
        cls = type(obj)
        cdef ClassPlan plan = self.plans.get(cls)
        if plan is None:
            number = self.constant(cls)  # refuses a class that can be neither named nor held
            plan = self.plans[cls] = ClassPlan()
            plan.description = [] if type(self.constants.values[number]) is int else None
            plan.constant = self.constants.add(None, None)  # filled in when all its names are known
            plan.stateful = self.census is None and self.weigher.linkage_of(obj) != RAW
            plan.has_only_a_dict = cls.__dictoffset__ != 0 and not slots_of(cls)
            plan.names = set()
        if plan.description is not None:
            self.constants.values[plan.constant] = self.referenced_number(plan.description)
        return plan

    cdef int put_node(self, obj) except -1:
        """Write a reference, and queue the node if it is new."""
        cdef Entry* known = self.weigher.nodes.find(obj)
        cdef int64_t number = UNNUMBERED if known == NULL else <int64_t>known.value
        if number == UNNUMBERED:
            if self.claims:
                self.check_unclaimed(obj)
            number = len(self.queue)
            self.queue.append(obj)
            self.weigher.nodes.set(obj, number)
        if self.first_node_position == 0:
            self.first_node_position = tell(self.sink)
        if self.census is not None:  # a node may be one that an earlier root leads to
            self.back_references.earliest_link = min(self.back_references.earliest_link, self.first_node_position)
        self.used_referenced = True  # any node that it leads to may hold an object by reference
        put_head(self.sink, NODE, (<ClassPlan>self.plan_for(obj)).constant)
        return put_count(self.sink, number)

    cdef int put_waiting_nodes(self) except -1:
        """Write the queued nodes, and those that they add to the queue."""
        root = self.path.root
        self.path.root = f"a node reached from {root}: node"
        self.weigher.in_node = True
        while len(self.headers) < POSITION * len(self.queue):
            self.put_body(self.queue[len(self.headers) // POSITION])
        self.weigher.in_node = False
        return 0

    cdef int put_body(self, node) except -1:
        """Write a node's fields, and then its header."""
        cdef ClassPlan plan = <ClassPlan>self.plan_for(node)
        cdef Step* step = descend(self.path, node)
        if plan.stateful:
            try:
                fields = {"reduction": (reduction_of(node), self.links_of(node))}
            except Exception as error:
                self.refuse_unpicklable(node, error)
        else:
            fields = PyObject_GenericGetDict(node, NULL) if plan.has_only_a_dict else attributes_of(node)
        cdef int64_t shape = self.shape_for(plan, node, fields)
        cdef tuple names = plan.recent_names
        cdef Py_ssize_t i, at = 0, count = len(names)
        cdef PyObject* key
        cdef PyObject* pointer
        cdef bint aliased
        cdef bytearray starts = bytearray(8 * count + 8)
        cdef int64_t* start = <int64_t*><char*>starts
        self.in_reduction += plan.stateful
        for i in range(count):
            if PyDict_GET_SIZE(fields) != count or not PyDict_Next(fields, &at, &key, &pointer):
                self.path.refuse_change(node)
            start[i] = tell(self.sink)
            step.move, step.name = INTO_STATE if plan.stateful else INTO_ATTRIBUTE, item_at(names, i)
            # Where `fields` is a copy of the attributes, it adds a reference of its own.
            aliased = refcount(pointer) > (1 if plan.has_only_a_dict else 2) or plan.stateful
            value = <object>pointer
            cls = type(value)
            if cls is str or cls is int or cls is float or value is None:
                self.put(value, aliased)
            elif self.laziness is not None:
                if self.laziness.is_lazy_field(value):
                    self.put_large(value, True)
                else:
                    self.put(value, aliased)
            elif self.weigher.weigh(value) > LARGE_WEIGHT and not plan.stateful:
                self.put_large(value, aliased)
            else:
                self.put(value, aliased)
        self.in_reduction -= plan.stateful
        self.back_references.end_record()
        self.path.depth -= 1
        return self.put_body_header(shape, start, count)

    cdef list links_of(self, node):
        """(name, node, is_weak) for each attribute that is a node, or a weak reference to one."""
        links = []
        for name, value in attributes_of(node).items():
            target = value() if type(value) is ref else value
            if type(target) in self.weigher.node_classes or self.weigher.nodes.find(target) != NULL:
                links.append((name, target, target is not value))
        return links

    cdef int put_body_header(self, int64_t shape, const int64_t* starts, Py_ssize_t count) except -1:
        cdef int64_t distance, header = tell(self.sink)
        cdef int width = 1
        cdef Py_ssize_t i
        cdef uint8_t position[8]
        while count and (header - starts[0]) >> (8 * width):
            width += 1
        put_count(self.sink, shape)
        put_byte(self.sink, width)
        for i in range(count):
            distance = header - starts[i]
            memcpy(claim(self.sink, width), &distance, 8)
        store_position(position, header)
        self.headers += position[:POSITION]
        return 0

    cdef int64_t shape_for(self, plan_object, node, fields) except -1:
        """The constant that holds these fields' names. They are left in `plan.recent_names`."""
        cdef ClassPlan plan = <ClassPlan>plan_object
        cdef Py_ssize_t i = 0, at = 0
        cdef PyObject* key
        if plan.recent_names is not None and len(plan.recent_names) == PyDict_GET_SIZE(fields):
            while PyDict_Next(fields, &at, &key, NULL) and key == item_at(plan.recent_names, i):
                i += 1
            if i == len(plan.recent_names):
                return plan.recent_shape
        names = tuple(fields)
        if not all([type(name) is str for name in names]):
            self.path.refuse(node, "the name of one of its attributes is not a string. Move that value to a dict")
        if names not in self.shapes:
            self.shapes[names] = self.constants.add(names, None)
        if not plan.stateful:
            plan.names.update(names)
        plan.recent_names, plan.recent_shape = names, self.shapes[names]
        return plan.recent_shape

    cdef int64_t put_node_index(self) except -1:
        """Complete the classes' constants, write the index of the nodes' headers, and return its position."""
        cdef ClassPlan plan
        cdef int64_t position = tell(self.sink)
        for cls, plan in self.plans.items():
            description = cls, plan.stateful, sorted(plan.names)
            if plan.description is None:
                self.constants.values[plan.constant] = pickle.dumps(description, 4)
            else:
                plan.description[:] = self.constants.originals[plan.constant] = description
        self.sink.put(<char*>self.headers, len(self.headers))
        return position
