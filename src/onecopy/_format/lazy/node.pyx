"""Lazy nodes: instances whose attributes are decoded each time they are asked for.

A node holds no neighbour, so a process keeps only the nodes that its own code refers to.

Under exact=True each field is a record. A node that is written to, or asked for its `__dict__`, gets a dict of all its
attributes, which is a record too: the ledger keeps it if it changes, and the node then reads from it.
"""

cimport cython
from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_XINCREF, PyObject
from libc.stdint cimport uint64_t

from onecopy._format.read.ledger cimport Entry, new_entry, review_some
from onecopy._format.read.pointer_table cimport PointerSlot, PointerTable, slot_for
from onecopy._format.read.constants cimport constant_at, keys_at
from onecopy._format.read.snapshot cimport Links, add_link, forget_links
from onecopy._format.read.source cimport ReadState, begin_read
from onecopy._format.read.tracking cimport read_record
from onecopy._format.wire.cpython cimport item_at, refcount
from onecopy._format.wire.cursor cimport Cursor, damaged, seek, take, take_count
from onecopy._format.wire.parts cimport count_referents
from onecopy._format.wire.tags cimport POSITION, load_position, load_word

from types import SimpleNamespace

from onecopy._format.pytypes.attributes import slots_of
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
    object PyObject_GenericGetDict(object, void*)
    int PyObject_GenericSetDict(object, object, void*) except -1

restorers = []  # node_types.py adds the function that runs a stateful node's hooks, and gives its attributes


@cython.final
cdef class NodeClass:
    """What one store knows about a class of nodes."""


@cython.final
@cython.freelist(64)
@cython.no_gc_clear  # a cycle through it is broken at its node, or at one of its dicts
cdef class Anchor:
    """Ties a node to its place in a store. It is in the one slot that a lazy type adds."""

    def __dealloc__(self):
        if self.finalized_node != NULL and self.source.nodes is not None:
            self.source.nodes.forget(self.number, self.finalized_node)


cdef void forget_node(PyObject* node) noexcept:
    """A lazy type's finalizer, which takes the node out of its source's table.

    It runs in place of the class's own `__del__`, which is for the original's resources.
    """
    cdef PyObject* anchor = anchor_slot(node)[0]
    cdef PyObject* error[3]
    if anchor == NULL:
        return
    if (<Anchor>anchor).source.ledger is not None:
        PyErr_Fetch(&error[0], &error[1], &error[2])
        settle_at_end(<object>node)
        PyErr_Restore(error[0], error[1], error[2])
        if refcount(node) > 1 and (<Anchor>anchor).has_own_dict:
            # An attribute may lead back to it, so that the ledger now keeps it. A finalizer runs only once.
            (<Anchor>anchor).finalized_node = node
            return
    (<Anchor>anchor).source.nodes.forget((<Anchor>anchor).number, node)


cdef void settle_at_end(node) noexcept:
    if has_stray_attributes(node):
        exact_attributes(node, False)


cdef bint has_stray_attributes(node) except -1:
    """Whether `object.__setattr__` has put a name without a field in a real dict that the ledger does not know."""
    if anchor_of(node).has_own_dict or count_referents(node) <= 2:  # asking for the dict would make one
        return False
    return (<PyObject*>node).ob_type.tp_dictoffset != 0 and len(PyObject_GenericGetDict(node, NULL)) > 0


cpdef dict exact_attributes(node, bint of_slots):
    """The dict of an exact node's attributes, or of its slots, in which edits stick."""
    cdef Anchor anchor = anchor_of(node)
    cdef int64_t key = attributes_key(anchor.number, of_slots)
    ledger = anchor.source.ledger
    cdef bint is_stray = not of_slots and has_stray_attributes(node)
    while (attributes := ledger.find(key)) is None:
        review_some()
        patch, slots = ledger.patch, slots_of(anchor.node_class.cls)
        found = restorers[0](node) if anchor.node_class.stateful else stored_fields(node)
        attributes = {name: value for name, value in found.items() if (name in slots) == of_slots}
        entry = entry_for_attributes(key, attributes)
        entry.is_opaque = entry.is_opaque or anchor.node_class.stateful  # its hooks made parts that no entry has
        if ledger.enter([entry], patch):
            break
    if is_stray:
        attributes.update(PyObject_GenericGetDict(node, NULL))
    if not of_slots and not anchor.has_own_dict and type(node).__dictoffset__:
        PyObject_GenericSetDict(node, attributes, NULL)
        anchor.has_own_dict = True
    return attributes


cdef Entry entry_for_attributes(int64_t key, dict attributes):
    """Each value has an entry of its own."""
    cdef Links links
    links.count, links.far = 0, NULL
    try:
        for value in attributes.values():
            add_link(&links, value)
        value = None
        return new_entry(key, attributes, &links)
    finally:
        forget_links(&links)


cdef int settle_nodes(Source source) except -1:
    """Make each exact node that is in use agree with the ledger on its dict."""
    for node in source.nodes.items()[1::2]:
        if has_stray_attributes(node) or source.ledger.find(attributes_key(anchor_of(node).number, False)) is not None:
            exact_attributes(node, False)
    return 0


cdef int adopt_nodes(Source exact, Source fresh) except -1:
    cdef Anchor anchor
    cdef list adopted = [node for node in fresh.nodes.items()[1::2] if anchor_of(node).source is fresh]
    for node in adopted:
        anchor = anchor_of(node)
        fresh.nodes.forget(anchor.number, <PyObject*>node)
        exact.nodes.add(anchor.number, node)
        anchor.source, anchor.restored = exact, None
    for node in adopted:
        anchor = anchor_of(node)
        overlay, anchor.overlay = anchor.overlay or {}, None
        for name, value in overlay.items():
            exact_attributes(node, name in slots_of(anchor.node_class.cls))[name] = value
    return 0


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
    found.needs_dict = issubclass(found.cls, SimpleNamespace)
    found.lazy_type = source.node_type(found.cls, found.stateful, names)
    return source.node_classes.setdefault(number, found)


cdef object open_node(Source source, int64_t class_number, int64_t number):
    """The node with this number. It reads none of the node's own bytes, so a list of children is cheap to make."""
    cdef PointerSlot* slot = slot_for(source.nodes, number)
    if slot.pointer != NULL and refcount(slot.pointer) > 0:
        return <object>slot.pointer
    if source.recent_class is None or source.recent_class_number != class_number:
        found = class_at(source, class_number)
        source.recent_class, source.recent_class_number = found, class_number
    cdef NodeClass node_class = <NodeClass>source.recent_class
    attributes = None if source.ledger is None else source.ledger.find(attributes_key(number, False))
    cdef Anchor anchor = Anchor.__new__(Anchor)
    anchor.source, anchor.node_class, anchor.class_number, anchor.number = source, node_class, class_number, number
    node = allocate(node_class.lazy_type)
    if node_class.needs_dict:
        PyObject_GenericGetDict(node, NULL)
    slot = slot_for(source.nodes, number)  # allocating may have run the garbage collector, and another thread
    if slot.pointer != NULL and refcount(slot.pointer) > 0:
        return <object>slot.pointer
    Py_XINCREF(<PyObject*>anchor)
    anchor_slot(<PyObject*>node)[0] = <PyObject*>anchor
    source.nodes.add(number, node)
    if attributes is not None:
        exact_attributes(node, False)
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
    return read_record(anchor.source, &reading)


@cython.final
cdef class Field:
    """The descriptor for one attribute of a lazy type. `fallback` gives the value for a node that has none stored."""

    cdef str name
    cdef object fallback
    cdef bint is_slot

    def __cinit__(self, str name not None, fallback, bint is_slot):
        self.name, self.fallback, self.is_slot = name, fallback, is_slot

    def __get__(self, node, owner):
        if node is None:
            return self.fallback(None)
        cdef Anchor anchor = anchor_of(node)
        if anchor.source.ledger is not None:
            attributes = anchor.source.ledger.find(attributes_key(anchor.number, self.is_slot))
            if attributes is not None:
                return attributes[self.name] if self.name in attributes else self.fallback(node)
        elif anchor.overlay is not None and self.name in anchor.overlay:
            return anchor.overlay[self.name]
        cdef tuple names = names_of(anchor)
        cdef Py_ssize_t i
        for i in range(len(names)):
            if item_at(names, i) == <PyObject*>self.name:  # both are interned
                return read_field(anchor, i)
        if anchor.source.ledger is not None and has_stray_attributes(node):
            exact_attributes(node, False)
            return self.__get__(node, owner)
        return self.fallback(node)

    def __set__(self, node, value):
        # For fresh copies only `object.__setattr__` gets here, which is how frozen classes cache.
        (exact_attributes(node, self.is_slot) if is_exact(node) else overlay_of(node))[self.name] = value

    def __delete__(self, node):
        if (exact_attributes(node, self.is_slot) if is_exact(node) else {}).pop(self.name, self) is self:
            raise AttributeError(f"{type(node).__name__!r} object has no attribute {self.name!r}")


cpdef bint is_exact(node) except -1:
    return anchor_of(node).source.ledger is not None


def origin_of(node):
    """The `Provenance` of the node's store, and a position among its bytes."""
    cdef Anchor anchor = anchor_of(node)
    names_of(anchor)
    return anchor.source.provenance, anchor.body.header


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


def forget_restored(PointerTable table not None, int64_t number):
    cdef PointerSlot* slot = slot_for(table, number)
    if slot.pointer != NULL and refcount(slot.pointer) > 0:
        anchor_of(<object>slot.pointer).restored = None


def table_of(node):
    """The node's table and number, by which `forget_restored` finds it without keeping it alive."""
    cdef Anchor anchor = anchor_of(node)
    return anchor.source.nodes, anchor.number
