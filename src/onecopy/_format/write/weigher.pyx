"""Weighs values, to tell records from collections.

A weight does not depend on the encoding: 8 bytes for each value, plus its text. One long string counts
for little, and arrays for almost nothing, because laziness cannot read part of either.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.type cimport PyType_IsSubtype
from libc.stdint cimport uint64_t

from onecopy._format.wire.cpython cimport PyDict_GET_SIZE, item_at, item_count, references
from onecopy._format.wire.tags cimport MAX_DEPTH, high_product
from onecopy._format.write.state.identity_table cimport Entry
from onecopy._format.wire.stack_guard cimport stack_is_low

from gc import get_referents
from itertools import islice

from numpy import ndarray

from onecopy import _thresholds
from onecopy._format.pytypes import kinds

cdef Py_ssize_t FEW = _thresholds.FEW
cdef Py_ssize_t MANY = _thresholds.MANY
cdef int64_t LARGE_WEIGHT = _thresholds.LARGE_WEIGHT
cdef int64_t GIANT_WEIGHT = _thresholds.GIANT_WEIGHT

cdef enum:
    VALUE = 8
    OBJECT = 64
    LONGEST_TEXT = 16 << 10
    SAMPLES = 512
    ALWAYS = -1
    NEVER = 0x7FFFFFFF
    # A class's traits: its kind, a flag, and its linkage from this bit up.
    KIND = 0xF
    IS_NODE_CLASS = 0x10
    LINKAGE = 5


cdef int TRANSPARENT = kinds.TRANSPARENT, NAMED = kinds.NAMED, ADAPTED = kinds.ADAPTED
cdef int OPAQUE = kinds.OPAQUE, RAW = kinds.RAW, REDUCING = kinds.REDUCING


cdef bint is_a_few_long_lists(collection, Py_ssize_t count) except -1:
    """Then `data[key][i]` is how it is read. In a list, though, a long list of numbers is one record."""
    cdef bint named = isinstance(collection, dict)
    if count > (4 * FEW if named else FEW):
        return False
    for item in collection.values() if named else collection:
        if (type(item) is list or type(item) is dict) and len(item) >= MANY:
            if named or (type(item) is list and type(item[0]) not in (int, float)):
                return True
    return False


@cython.final
cdef class Weigher:
    def __cinit__(self, rules):
        self.rules = rules
        self.kinds, self.aside, self.seen, self.heavy, self.nodes = [IdentityTable() for _ in range(5)]
        self.node_classes, self.family = set(), object

    def weight(self, obj):
        """With its arrays counted in full, to judge whether a value is worth moving to shared memory."""
        return self.weigh(obj, ALWAYS)

    def set_aside(self, obj):
        """`obj` will not be copied, so it weighs nothing and leads nowhere."""
        self.aside.set(obj, 0)

    def add_node_class(self, cls):
        self.node_classes.add(cls)
        self.kinds.remove(cls)
        self.heavy.clear()

    def is_graph(self, obj, bint at_any_size):
        """Whether a holder's part is a node. If it is, so are all instances of its class."""
        if self.linkage_of(obj) and not self.is_node(obj):
            weight = self.weigh_graph(obj)
            if self.kin > FEW and (at_any_size or weight > LARGE_WEIGHT):
                self.add_node_class(type(obj))
        return self.is_node(obj)

    cdef int traits_of(self, obj) except -1:
        cls = type(obj)
        cdef Entry* entry = self.kinds.find(cls)
        if entry != NULL:
            return entry.value
        cdef int traits = kinds.kind_of(cls, self.rules)
        if traits != ADAPTED:
            traits |= kinds.linkage_of(cls) << LINKAGE | (IS_NODE_CLASS if cls in self.node_classes else 0)
        self.kinds.set(cls, traits)
        return traits

    cdef int kind_of(self, obj) except -1:
        return self.traits_of(obj) & KIND

    cdef int linkage_of(self, obj) except -1:
        return self.traits_of(obj) >> LINKAGE

    cdef bint is_node(self, obj) except -1:
        cdef int traits = self.traits_of(obj)
        if traits >> LINKAGE == 0:
            return False
        if traits & IS_NODE_CLASS or (self.in_node and traits >> LINKAGE != REDUCING):
            return True
        return self.nodes.count and self.nodes.find(obj) != NULL

    cdef int64_t weigh_graph(self, obj) except -1:
        """Weigh an instance in full, so that `kin` and `looped` describe it."""
        self.heavy.clear()
        self.kin = self.looped = 0
        return self.weigh(obj)

    cdef int make_node_if_linked(self, obj) except -1:
        """For one large instance. The others of its class stay records."""
        if self.linkage_of(obj) and not self.is_node(obj):
            weight = self.weigh_graph(obj)
            if self.kin > FEW or (weight > LARGE_WEIGHT and (self.kin or self.looped)):
                self.nodes.set(obj, <uint64_t>UNNUMBERED)
                self.heavy.clear()
        return 0

    cdef int64_t weigh(self, obj, Py_ssize_t arrays_beyond=NEVER) except -1:
        """At most just over GIANT_WEIGHT. Arrays count inside lists and dicts longer than `arrays_beyond`."""
        self.total, self.arrays_beyond, self.first = 0, arrays_beyond, NULL
        try:
            if type(obj) is dict or type(obj) is tuple or type(obj) is list:
                if self.heavy.count == 0 and self.aside.find(obj) == NULL:
                    self.add_parts(obj, 0, arrays_beyond == ALWAYS)  # spares most records the tables
                    return min(self.total, GIANT_WEIGHT + 1)
            self.add(<PyObject*>obj, 0, arrays_beyond == ALWAYS)
            return min(self.total, GIANT_WEIGHT + 1)
        finally:
            self.seen.clear()

    cdef int add(self, PyObject* pointer, int depth, bint arrays) except -1:
        self.total += VALUE
        if type(<object>pointer) is str:
            self.total += min(len(<str>pointer), <Py_ssize_t>LONGEST_TEXT)
            return 0
        if type(<object>pointer) is int or type(<object>pointer) is float or <object>pointer is None:
            return 0
        if type(<object>pointer) is bytes:
            self.total += min(len(<bytes>pointer), <Py_ssize_t>LONGEST_TEXT)
            return 0
        cdef bint aliased = references(pointer) > 1
        obj = <object>pointer
        if not aliased:
            return self.add_parts(obj, depth, arrays)
        if self.aside.find(obj) != NULL or self.seen.find(obj) != NULL:
            self.looped |= pointer == self.first
            return 0
        # Without this, a large part that every record refers to would be walked once for each.
        cdef Entry* known = self.heavy.find(obj)
        if known != NULL and not arrays:
            self.total += known.value
            return 0
        cdef int64_t before = self.total
        self.seen.set(obj, 0)
        self.add_parts(obj, depth, arrays)
        if self.total - before > LARGE_WEIGHT and self.arrays_beyond == NEVER:
            self.heavy.set(obj, self.total - before)
        return 0

    cdef int add_parts(self, obj, int depth, bint arrays) except -1:
        cdef Py_ssize_t i = 0
        cdef PyObject* key
        cdef PyObject* value
        cdef int traits
        if depth > MAX_DEPTH or stack_is_low(depth):
            return 0  # the writer reports it
        if type(obj) is dict:
            arrays = arrays or PyDict_GET_SIZE(obj) > self.arrays_beyond
            while self.total <= GIANT_WEIGHT and PyDict_Next(obj, &i, &key, &value):
                if type(<object>key) is str:
                    self.total += min(len(<str>key), <Py_ssize_t>LONGEST_TEXT)
                    self.add(value, depth + 1, arrays)
                else:
                    held = <object>value  # weighing the key may run code
                    self.add(key, depth + 1, arrays)
                    self.add(<PyObject*>held, depth + 1, arrays)
            return 0
        if type(obj) is list or type(obj) is tuple:
            parts = obj
        elif type(obj) is set or type(obj) is frozenset:
            parts = tuple(islice(obj, GIANT_WEIGHT // VALUE + 1))
        elif type(obj) is ndarray:
            self.total += OBJECT + (obj.nbytes if arrays else 0)
            if obj.dtype.kind not in "OT" or obj.size > GIANT_WEIGHT // VALUE:
                self.total += VALUE * obj.size if obj.dtype.kind in "OT" else 0
                return 0
            parts = obj.ravel().tolist()
        else:
            traits = self.traits_of(obj)
            if traits >> LINKAGE:
                return self.add_instance(obj, traits, depth, arrays)
            if traits == NAMED:
                parts = obj
            elif traits == TRANSPARENT or (traits == OPAQUE and arrays and self.rules.holds_data(type(obj))):
                parts = get_referents(obj)
            else:
                self.total += OBJECT if traits == ADAPTED else VALUE
                if traits == ADAPTED and arrays:
                    self.total += self.rules.array_bytes(obj)
                return 0
        return self.add_each(parts, depth, arrays)

    cdef int add_each(self, parts, int depth, bint arrays) except -1:
        cdef Py_ssize_t i = 0
        arrays = arrays or item_count(parts) > self.arrays_beyond
        while self.total <= GIANT_WEIGHT and i < item_count(parts):
            self.add(item_at(parts, i), depth + 1, arrays)
            i += 1
        return 0

    cdef int add_instance(self, obj, int traits, int depth, bint arrays) except -1:
        cdef int64_t before = self.total
        if self.is_node(obj):
            return 0
        if self.first != NULL:
            self.kin += PyType_IsSubtype(type(obj), self.family) or PyType_IsSubtype(self.family, type(obj))
            if depth > MAX_DEPTH // 2:
                self.total += GIANT_WEIGHT  # too deep to be a record
            return self.add_each(get_referents(obj), depth, arrays)  # asking for __dict__ would make one
        if type(obj) is not self.family:
            self.family = kinds.family_of(type(obj))
        self.first, self.kin, self.looped = <PyObject*>obj, 0, False
        self.add_each(get_referents(obj), depth, arrays)
        self.first = NULL
        if self.kin or self.looped:
            if self.entangled is not None and self.total - before > LARGE_WEIGHT:
                self.entangled[type(obj)] = self.entangled.get(type(obj), 0) + self.total - before
        elif traits >> LINKAGE != RAW and not arrays:
            self.total = before + VALUE  # its hooks may drop most of what it holds
        return 0

    cdef bint holds_large_items(self, collection, Py_ssize_t count) except -1:
        """Whether the items average over LARGE_WEIGHT. Classes whose links make them so become node classes."""
        cdef Py_ssize_t samples = min(count, <Py_ssize_t>SAMPLES)
        cdef int64_t total
        if is_a_few_long_lists(collection, count):
            return True
        while True:
            self.entangled = entangled = {}
            total = self.weigh_sample(collection, count, samples)
            self.entangled = None
            if total <= samples * LARGE_WEIGHT or 4 * sum(entangled.values()) < total:
                return total > samples * LARGE_WEIGHT
            for cls in entangled:
                self.add_node_class(cls)

    cdef int64_t weigh_sample(self, collection, Py_ssize_t count, Py_ssize_t samples) except -1:
        """A fixed sample that is spread over all the items. It stops once they are sure to be large."""
        cdef Py_ssize_t i, wanted, at = 0, index = 0
        cdef int64_t total = 0
        cdef PyObject* value = NULL
        for i in range(samples):
            # One from each stretch, at an irregular place, so that a period in the data cannot hide.
            wanted = i * count // samples
            wanted += high_product(<uint64_t>i * 0x9E3779B97F4A7C15ULL, (i + 1) * count // samples - wanted)
            if isinstance(collection, dict):
                while index <= wanted and PyDict_Next(collection, &at, NULL, &value):
                    index += 1
                if index <= wanted:
                    break
                # In a dict of a few long lists the lists are the data, whatever they hold.
                item = <object>value
                total += self.weigh(item, max(count, <Py_ssize_t>FEW))
            else:
                total += self.weigh(collection[wanted])
            if total > samples * LARGE_WEIGHT:
                break
        return total
