"""Lazy nodes: instances whose attributes are decoded each time they are asked for.

A node holds no neighbour, so a process keeps only the nodes that its own code refers to.
"""

cimport cython
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_XINCREF, PyObject
from libc.stdint cimport uint64_t

from onecopy._format.read.node_table cimport NodeSlot, NodeTable, slot_for
from onecopy._format.read.reader cimport constant_at, keys_at, read
from onecopy._format.read.source cimport ReadState, begin_read
from onecopy._format.wire.cpython cimport item_at, refcount
from onecopy._format.wire.cursor cimport Cursor, damaged, seek, take, take_count
from onecopy._format.wire.tags cimport POSITION, load_position, load_word

from onecopy._format.pytypes.shared_object import Handle

cdef extern from *:
    """
    #if PY_VERSION_HEX < 0x030C0000
    #include <structmember.h>
    #endif
    #define onecopy_allocate(type) (((PyTypeObject*)(type))->tp_alloc((PyTypeObject*)(type), 0))
    #define onecopy_finalizer(type) (((PyTypeObject*)(type))->tp_finalize)
    #define onecopy_clear_base_flag(type) (((PyTypeObject*)(type))->tp_flags &= ~Py_TPFLAGS_BASETYPE)
    #define onecopy_set_finalizer(type, function) (onecopy_finalizer(type) = (function), onecopy_clear_base_flag(type))
    #define onecopy_anchor_slot(node) ((PyObject**)((char*)(node) + Py_TYPE(node)->tp_members[0].offset))
    """
    object allocate "onecopy_allocate"(object)
    void* finalizer "onecopy_finalizer"(PyTypeObject*)
    void set_finalizer "onecopy_set_finalizer"(object, void (*)(PyObject*) noexcept)
    PyObject** anchor_slot "onecopy_anchor_slot"(PyObject*)


@cython.final
cdef class NodeClass:
    """What one store knows about a class of nodes."""


@cython.final
@cython.freelist(64)
@cython.no_gc_clear  # a cycle through it is broken at its node, or at one of its dicts
cdef class Anchor:
    """Ties a node to its place in a store. It is in the one slot that a lazy type adds."""


cdef void forget_node(PyObject* node) noexcept:
    """A lazy type's finalizer, which takes the node out of its source's table.

    It runs in place of the class's own `__del__`, which is for the original's resources.
    """
    cdef PyObject* anchor = anchor_slot(node)[0]
    if anchor != NULL:
        (<Anchor>anchor).source.nodes.forget((<Anchor>anchor).number, node)


cdef Anchor anchor_of(node):
    cdef PyObject* pointer = <PyObject*>node
    if finalizer(pointer.ob_type) != <void*>forget_node or anchor_slot(pointer)[0] == NULL:
        raise TypeError(f"This {type(node).__name__} is not a node that onecopy.share() made.")
    return <Anchor>anchor_slot(pointer)[0]


def mark_lazy(lazy_type):
    """Give a new lazy type its finalizer, by which `anchor_of` knows it. It can have no subclasses after that."""
    set_finalizer(lazy_type, forget_node)


cdef NodeClass class_at(Source source, int64_t number):
    cdef NodeClass found = source.node_classes.get(number)
    if found is not None:
        return found
    found = NodeClass.__new__(NodeClass)
    found.cls, found.stateful, names = constant_at(source, number)
    found.lazy_type = source.node_type(found.cls, found.stateful, names)
    return source.node_classes.setdefault(number, found)


cdef object open_node(Source source, int64_t class_number, int64_t number):
    """The node with this number. It reads none of the node's own bytes, so a list of children is cheap to make."""
    cdef NodeSlot* slot = slot_for(source.nodes, number)
    if slot.node != NULL and refcount(slot.node) > 0:
        return <object>slot.node
    if source.recent_class is None or source.recent_class_number != class_number:
        found = class_at(source, class_number)
        source.recent_class, source.recent_class_number = found, class_number
    cdef NodeClass node_class = <NodeClass>source.recent_class
    cdef Anchor anchor = Anchor.__new__(Anchor)
    anchor.source, anchor.node_class, anchor.class_number, anchor.number = source, node_class, class_number, number
    node = allocate(node_class.lazy_type)
    slot = slot_for(source.nodes, number)  # allocating may have run the garbage collector, and another thread
    if slot.node != NULL and refcount(slot.node) > 0:
        return <object>slot.node
    Py_XINCREF(<PyObject*>anchor)
    anchor_slot(<PyObject*>node)[0] = <PyObject*>anchor
    source.nodes.add(number, node)
    return node


cdef tuple find_body(Source source, int64_t number, Body* body):
    """Fill in `body` from a node's header, and return the names of its fields."""
    cdef Cursor cursor = source.whole
    if number >= source.node_count:
        damaged(&cursor, "it refers to a node that it does not have")
    body.header = load_position(source.node_index + POSITION * number)
    seek(&cursor, body.header)
    cdef tuple names = keys_at(source, take_count(&cursor))
    body.width = take(&cursor, 1)[0]
    if not 1 <= body.width <= POSITION:
        damaged(&cursor, "a node's fields have no width")
    body.distances = take(&cursor, body.width * len(names))
    return names


cdef int64_t field_position(const Body* body, Py_ssize_t index) noexcept:
    cdef uint64_t word = load_word(body.distances + body.width * index)
    return body.header - <int64_t>(word & ((<uint64_t>1 << 8 * body.width) - 1))


cdef inline tuple names_of(Anchor anchor):
    cdef Body body
    if anchor.names is None:
        names = find_body(anchor.source, anchor.number, &body)
        anchor.body, anchor.names = body, names
    return anchor.names


cdef inline object read_field(Anchor anchor, Py_ssize_t index):
    cdef ReadState reading
    begin_read(&reading, anchor.source)
    if anchor.node_class.stateful:
        reading.strict = False  # its own hooks may edit their state
    seek(&reading.cursor, field_position(&anchor.body, index))
    return read(anchor.source, &reading)


@cython.final
cdef class Field:
    """The descriptor for one attribute of a lazy type. `fallback` gives the value for a node that has none stored."""

    cdef str name
    cdef object fallback

    def __cinit__(self, str name not None, fallback):
        self.name, self.fallback = name, fallback

    def __get__(self, node, owner):
        if node is None:
            return self.fallback(None)
        cdef Anchor anchor = anchor_of(node)
        if anchor.overlay is not None and self.name in anchor.overlay:
            return anchor.overlay[self.name]
        cdef tuple names = names_of(anchor)
        cdef Py_ssize_t i
        for i in range(len(names)):
            if item_at(names, i) == <PyObject*>self.name:  # both are interned
                return read_field(anchor, i)
        return self.fallback(node)

    def __set__(self, node, value):
        # Only `object.__setattr__` gets here, which is how frozen classes cache.
        overlay_of(node)[self.name] = value


def stored_fields(node):
    cdef Anchor anchor = anchor_of(node)
    return {name: read_field(anchor, i) for i, name in enumerate(names_of(anchor))}


def overlay_of(node):
    """Attributes that this process has added. They last as long as this node object does."""
    cdef Anchor anchor = anchor_of(node)
    if anchor.overlay is None:
        anchor.overlay = {}
    return anchor.overlay


def restored_of(node):
    return anchor_of(node).restored


def set_restored(node, attributes):
    anchor_of(node).restored = attributes


def handle_of(node):
    cdef Anchor anchor = anchor_of(node)
    return Handle(reopen_node, anchor.source, (anchor.class_number, anchor.number))


def node_hash(node):
    """The hash of a node whose class compares by identity. An address would change each time it is opened."""
    return anchor_of(node).number * 1000003


def reopen_node(Source source not None, int64_t class_number, int64_t number):
    return open_node(source, class_number, number)


def forget_restored(NodeTable table not None, int64_t number):
    cdef NodeSlot* slot = slot_for(table, number)
    if slot.node != NULL and refcount(slot.node) > 0:
        anchor_of(<object>slot.node).restored = None


def table_of(node):
    """The node's table and number, by which `forget_restored` finds it without keeping it alive."""
    cdef Anchor anchor = anchor_of(node)
    return anchor.source.nodes, anchor.number
