"""Weighs values, to tell records from collections.

A weight does not depend on the encoding: 8 bytes for each value, plus its text. One long string counts
for little, and arrays for almost nothing, because laziness cannot read part of either. Only `weight`, which
judges what is worth moving, counts arrays in full. pytypes/kinds.py defines a class's kind, linkage and family.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.type cimport PyType_IsSubtype
from libc.stdint cimport uint64_t

from onecopy._format.wire.cpython cimport PyDict_GET_SIZE, item_at, item_count, refcount
from onecopy._format.wire.parts cimport traits_of as describe
from onecopy._format.wire.stack_guard cimport stack_is_low
from onecopy._format.wire.tags cimport MAX_DEPTH, high_product
from onecopy._format.write.state.identity_table cimport Entry

from gc import get_referents
from itertools import islice

from numpy import ndarray

from onecopy import _thresholds
from onecopy._format.pytypes import kinds, mutability

cdef Py_ssize_t SEVERAL = _thresholds.SEVERAL
cdef Py_ssize_t FEW = _thresholds.FEW
cdef Py_ssize_t MANY = _thresholds.MANY
cdef Py_ssize_t HEAVIEST_TEXT = _thresholds.HEAVIEST_TEXT
cdef int64_t LARGE_WEIGHT = _thresholds.LARGE_WEIGHT
cdef int64_t LIGHT_COMMON = _thresholds.LIGHT_COMMON
cdef int64_t GIANT_WEIGHT = _thresholds.GIANT_WEIGHT

cdef enum:
    VALUE_WEIGHT = 8
    OBJECT_WEIGHT = 64  # of an array or an adapted object, without its data
    PACKED_WEIGHT = 2  # under exact=True, of a number in a list of numbers, so that a long polygon stays a list
    CLOSED = 0x7FFFFFFF  # in place of a depth
    FAMILY_SHIFT = 32  # a common object's entry has its weight, and above that the count of its family
    SAMPLES = 512  # items of a collection that are weighed
    # The extremes of `arrays_beyond`: arrays' data always counts, or never does.
    ALWAYS = -1
    NEVER = 0x7FFFFFFF
    # A class's traits are one int: its kind in the low bits, then a flag, then its linkage.
    KIND_MASK = 0xF
    IS_NODE_CLASS = 0x10
    LINKAGE_SHIFT = 5

cdef int TRANSPARENT = kinds.TRANSPARENT, NAMED = kinds.NAMED, ADAPTED = kinds.ADAPTED
cdef int OPAQUE = kinds.OPAQUE, RAW = kinds.RAW, REDUCING = kinds.REDUCING, STORED_RAW = mutability.RAW


cdef bint is_columnar(collection, Py_ssize_t count) except -1:
    """Whether the collection is a few columns, read as `data[key][i]`, which must then be lazy themselves.

    In a list, though, a long list of numbers is one record and not a column.
    """
    cdef bint named = isinstance(collection, dict)
    if count > (4 * FEW if named else FEW):
        return False
    for item in collection.values() if named else collection:
        if (type(item) is list or type(item) is dict) and len(item) >= MANY:
            if named or (type(item) is list and type(item[0]) not in (int, float)):
                return True
    return False


cdef bint are_numbers(sequence, int64_t limit) noexcept:
    """It looks at no more of them than `limit` can hold."""
    cdef Py_ssize_t i
    for i in range(min(item_count(sequence), limit // PACKED_WEIGHT + 1)):
        if type(<object>item_at(sequence, i)) is not int and type(<object>item_at(sequence, i)) is not float:
            return False
    return True


@cython.final
cdef class Weigher:
    """Estimates weights, and finds the instances that are linked enough to be nodes.

    The `add` methods add to `total`. Their `with_arrays` says whether arrays' data counts.
    """

    def __cinit__(self, rules):
        self.rules, self.is_exact, self.limit = rules, rules.is_exact, GIANT_WEIGHT
        self.heaviest_text = HEAVIEST_TEXT
        self.class_traits, self.aside, self.nodes = IdentityTable(), IdentityTable(), IdentityTable()
        self.seen, self.heavy = IdentityTable(), IdentityTable()
        self.common, self.common_families, self.weightless = IdentityTable(), IdentityTable(), IdentityTable()
        self.common_with_arrays = IdentityTable()
        self.node_classes, self.family = set(), object

    def weight(self, obj):
        """The weight with arrays counted in full, to judge whether a value is worth moving to shared memory."""
        return self.weigh(obj, ALWAYS)

    def is_as_large_as(self, obj, int64_t size):
        """Whether it may take so many bytes in a store. Arrays and texts count in full."""
        self.limit = self.heaviest_text = size
        try:
            return self.weigh(obj, ALWAYS) >= size
        finally:
            self.limit, self.heaviest_text = GIANT_WEIGHT, HEAVIEST_TEXT

    def set_aside(self, obj):
        """Note that `obj` is held by reference, so that it weighs nothing and is not walked."""
        self.aside.set(obj, BY_REFERENCE)

    def add_node_class(self, cls):
        self.node_classes.add(cls)
        self.class_traits.remove(cls)
        self.forget()

    def release(self):
        """Let go of the objects whose weights are remembered, so that their reference counts are true."""
        self.forget()

    def is_graph(self, obj, bint at_any_size):
        """Whether a holder's part is a node. If it is, so are all instances of its class."""
        if self.linkage_of(obj) and not self.is_node(obj):
            weight = self.weigh_graph(obj)
            if self.family_count > FEW and (at_any_size or weight > LARGE_WEIGHT):
                self.add_node_class(type(obj))
        return self.is_node(obj)

    cdef bint has_memories(self) noexcept:
        return self.heavy.count or self.common.count or self.common_with_arrays.count

    cdef int forget(self) except -1:
        """Drop the weights from earlier calls, and so the references to their objects."""
        self.heavy.clear()
        self.common.clear()
        self.common_with_arrays.clear()
        return self.common_families.clear()

    cdef int traits_of(self, obj) except -1:
        """The kind, node flag and linkage of the object's class, in one cached int."""
        cls = type(obj)
        cdef Entry* entry = self.class_traits.find(cls)
        if entry != NULL:
            return entry.value
        cdef int traits = kinds.kind_of(cls, self.rules)
        if traits == OPAQUE and self.is_exact and describe(obj).storage == STORED_RAW:
            traits = TRANSPARENT  # its hooks do not run
        if traits != ADAPTED:
            linkage = REDUCING if self.is_exact and kinds.is_namespace(cls) else kinds.linkage_of(cls)
            traits |= linkage << LINKAGE_SHIFT | (IS_NODE_CLASS if cls in self.node_classes else 0)
        self.class_traits.set(cls, traits)
        return traits

    cdef int kind_of(self, obj) except -1:
        return self.traits_of(obj) & KIND_MASK

    cdef int linkage_of(self, obj) except -1:
        return self.traits_of(obj) >> LINKAGE_SHIFT

    cdef bint is_node(self, obj) except -1:
        cdef int traits = self.traits_of(obj)
        if traits >> LINKAGE_SHIFT == 0:
            return False
        if traits & IS_NODE_CLASS or (self.in_node and traits >> LINKAGE_SHIFT != REDUCING):
            return True
        return self.nodes.count != 0 and self.nodes.find(obj) != NULL

    cdef int64_t weigh_graph(self, obj) except -1:
        """Weigh an instance in full, so that `family_count` and `has_cycle` describe it."""
        self.heavy.clear()
        self.common.remove(obj)
        self.family_count, self.has_cycle = 0, False
        return self.weigh(obj)

    cdef int make_node_if_linked(self, obj) except -1:
        """Make one large instance a node, if it is linked to its family or itself. Others of its class stay records."""
        if self.linkage_of(obj) and not self.is_node(obj):
            weight = self.weigh_graph(obj)
            if self.family_count > FEW or (weight > LARGE_WEIGHT and (self.family_count or self.has_cycle)):
                self.nodes.set(obj, <uint64_t>UNNUMBERED)
                self.heavy.clear()
                self.common.remove(obj)
                self.common_with_arrays.remove(obj)
        return 0

    cdef int64_t weigh(self, obj, Py_ssize_t arrays_beyond=NEVER) except -1:
        """The weight, up to GIANT_WEIGHT + 1. Arrays count inside lists and dicts longer than `arrays_beyond`."""
        self.total, self.arrays_beyond, self.outermost, self.heaviest_common = 0, arrays_beyond, NULL, 0
        self.shallowest_cycle = CLOSED
        try:
            if type(obj) is dict or type(obj) is tuple or type(obj) is list:
                if self.heavy.count == 0 and refcount(<PyObject*>obj) <= FEW and self.aside.find(obj) == NULL:
                    self.add_parts(obj, 0, arrays_beyond == ALWAYS)  # most records need no more lookups
                    return min(self.total, GIANT_WEIGHT + 1)
            self.add(<PyObject*>obj, 0, arrays_beyond == ALWAYS)
            return min(self.total, GIANT_WEIGHT + 1)
        finally:
            self.seen.clear()

    cdef int64_t weigh_up_to(self, obj, int64_t limit) except -1:
        """The weight, or any number above `limit` if it is greater."""
        self.limit = limit
        try:
            return self.weigh(obj)
        finally:
            self.limit = GIANT_WEIGHT

    cdef int add(self, PyObject* pointer, int depth, bint with_arrays) except -1:
        self.total += VALUE_WEIGHT
        if type(<object>pointer) is str:
            self.total += min(len(<str>pointer), self.heaviest_text)
            return 0
        if type(<object>pointer) is int or type(<object>pointer) is float or <object>pointer is None:
            return 0
        if type(<object>pointer) is bytes:
            self.total += min(len(<bytes>pointer), self.heaviest_text)
            return 0
        cdef Py_ssize_t references = refcount(pointer)
        obj = <object>pointer
        if references == 1:
            return self.add_parts(obj, depth, with_arrays)
        cdef Entry* met = self.seen.find(obj)
        if met != NULL or self.aside.find(obj) != NULL:
            self.has_cycle |= pointer == self.outermost
            # What leads back only to one of its many items is whole without that, as an episode is without a frame.
            if met != NULL and (self.sibling_count <= FEW or references > 2 * SEVERAL):
                self.shallowest_cycle = min(self.shallowest_cycle, <int>met.value)
            return 0
        if depth and self.weightless.count and self.weightless.find(obj) != NULL:
            return 0
        if self.add_remembered(obj, with_arrays):
            return 0
        return self.add_aliased(obj, depth, with_arrays, references > SEVERAL)

    cdef bint add_remembered(self, obj, bint with_arrays) except -1:
        """Add the weight from an earlier call, if there is one. A part of every record would be walked for each."""
        cdef IdentityTable common = self.common if self.arrays_beyond == NEVER else self.common_with_arrays
        cdef Entry* known = common.find(obj) if common.count and self.arrays_beyond != ALWAYS else NULL
        cdef Entry* family = NULL if known == NULL or self.outermost == NULL else self.common_families.find(obj)
        if known != NULL and (family == NULL or family.value == <uint64_t><PyObject*>self.family):
            self.total += known.value & 0xFFFFFFFFULL
            self.heaviest_common = max(self.heaviest_common, <int64_t>(known.value & 0xFFFFFFFFULL))
            if family != NULL:
                self.family_count += known.value >> FAMILY_SHIFT
                self.instance_count += 1
            self.seen.set(obj, CLOSED)
            return True
        known = self.heavy.find(obj) if known == NULL and not with_arrays else NULL
        self.total += 0 if known == NULL else known.value
        return known != NULL

    cdef int add_aliased(self, obj, int depth, bint with_arrays, bint is_common) except -1:
        cdef int64_t weight, before = self.total
        cdef Py_ssize_t family = self.family_count + self.has_cycle, instances = self.instance_count
        cdef IdentityTable common
        cdef int outer_cycle = self.shallowest_cycle
        self.seen.set(obj, depth)
        self.shallowest_cycle = CLOSED
        self.add_parts(obj, depth, with_arrays)
        self.seen.find(obj).value = CLOSED
        weight = self.total - before
        is_common = is_common and weight > LIGHT_COMMON and self.shallowest_cycle >= depth
        self.shallowest_cycle = min(self.shallowest_cycle, outer_cycle)
        if self.arrays_beyond == ALWAYS or (self.total > self.limit and self.limit < GIANT_WEIGHT):
            return 0
        if weight > LARGE_WEIGHT and self.arrays_beyond == NEVER:
            self.heavy.set(obj, weight)
        if is_common and (self.total <= self.limit or before < LARGE_WEIGHT):
            weight = weight if self.total <= self.limit else GIANT_WEIGHT + 1
            family = 0 if self.outermost == NULL else self.family_count + self.has_cycle - family
            common = self.common if self.arrays_beyond == NEVER else self.common_with_arrays
            common.set(obj, weight | <uint64_t>family << FAMILY_SHIFT)
            if self.instance_count != instances or family:
                self.common_families.set(obj, 0 if self.outermost == NULL else <uint64_t><PyObject*>self.family)
        return 0

    cdef int add_parts(self, obj, int depth, bint with_arrays) except -1:
        cdef Py_ssize_t i = 0
        cdef PyObject* key
        cdef PyObject* value
        cdef int traits
        if depth > MAX_DEPTH or stack_is_low(depth):
            return 0  # the writer reports it
        if type(obj) is dict:
            with_arrays = with_arrays or PyDict_GET_SIZE(obj) > self.arrays_beyond
            while self.total <= self.limit and PyDict_Next(obj, &i, &key, &value):
                self.sibling_count = PyDict_GET_SIZE(obj)
                if type(<object>key) is str:
                    self.total += min(len(<str>key), self.heaviest_text)
                    self.add(value, depth + 1, with_arrays)
                else:
                    held = <object>value  # weighing the key may run code
                    self.add(key, depth + 1, with_arrays)
                    self.add(<PyObject*>held, depth + 1, with_arrays)
            return 0
        if type(obj) is list or type(obj) is tuple:
            parts = obj
            if self.is_exact and not with_arrays and item_count(obj) > FEW and are_numbers(obj, self.limit):
                self.total += PACKED_WEIGHT * item_count(obj)
                return 0
        elif type(obj) is set or type(obj) is frozenset:
            if self.skips_sets and len(obj) > FEW:
                return 0
            parts = tuple(islice(obj, self.limit // VALUE_WEIGHT + 1))
        elif type(obj) is ndarray:
            self.total += OBJECT_WEIGHT + (obj.nbytes if with_arrays else 0)
            if obj.dtype.kind not in "OT":  # neither objects nor variable-width strings
                return 0
            if obj.size > GIANT_WEIGHT // VALUE_WEIGHT:
                self.total += VALUE_WEIGHT * obj.size
                return 0
            parts = obj.ravel().tolist()
        else:
            traits = self.traits_of(obj)
            if traits >> LINKAGE_SHIFT:
                return self.add_instance(obj, traits, depth, with_arrays)
            if traits == NAMED:
                parts = obj
            elif traits == TRANSPARENT or (traits == OPAQUE and with_arrays and self.rules.holds_data(type(obj))):
                parts = get_referents(obj)
            else:
                self.total += OBJECT_WEIGHT if traits == ADAPTED else VALUE_WEIGHT
                if traits == ADAPTED and with_arrays:
                    self.total += self.rules.array_bytes(obj)
                return 0
        return self.add_each(parts, depth, with_arrays)

    cdef int add_each(self, parts, int depth, bint with_arrays) except -1:
        cdef Py_ssize_t i = 0
        with_arrays = with_arrays or item_count(parts) > self.arrays_beyond
        while self.total <= self.limit and i < item_count(parts):
            self.sibling_count = item_count(parts)
            self.add(item_at(parts, i), depth + 1, with_arrays)
            i += 1
        return 0

    cdef int add_instance(self, obj, int traits, int depth, bint with_arrays) except -1:
        """Weigh an instance that could be a node, and note how it is linked to its family."""
        cdef int64_t before = self.total
        if self.is_node(obj):
            return 0
        self.instance_count += 1
        if self.outermost != NULL:
            if PyType_IsSubtype(type(obj), self.family) or PyType_IsSubtype(self.family, type(obj)):
                self.family_count += 1
            if depth > MAX_DEPTH // 2:
                self.total += GIANT_WEIGHT  # too deep to be a record
            return self.add_each(get_referents(obj), depth, with_arrays)  # asking for __dict__ would make one
        if type(obj) is not self.family:
            self.family = kinds.family_of(type(obj))
        self.outermost, self.family_count, self.has_cycle = <PyObject*>obj, 0, False
        self.add_each(get_referents(obj), depth, with_arrays)
        self.outermost = NULL
        if self.family_count or self.has_cycle:
            if self.linked_weights is not None and self.total - before > LARGE_WEIGHT:
                self.linked_weights[type(obj)] = self.linked_weights.get(type(obj), 0) + self.total - before
        elif traits >> LINKAGE_SHIFT != RAW and not with_arrays and not self.is_exact:
            self.total = before + VALUE_WEIGHT  # its hooks may drop most of what it holds
        return 0

    cdef bint holds_large_items(self, collection, Py_ssize_t count) except -1:
        """Whether the items average over LARGE_WEIGHT. Classes that are heavy through links become node classes."""
        cdef Py_ssize_t samples = min(count, <Py_ssize_t>SAMPLES)
        cdef int64_t total
        if is_columnar(collection, count):
            return True
        while True:
            self.linked_weights = linked_weights = {}
            total = self.weigh_sample(collection, count, samples)
            self.linked_weights = None
            if total <= samples * LARGE_WEIGHT or 4 * sum(linked_weights.values()) < total:
                return total > samples * LARGE_WEIGHT
            for cls in linked_weights:
                self.add_node_class(cls)

    cdef int64_t weigh_sample(self, collection, Py_ssize_t count, Py_ssize_t samples) except -1:
        """The total weight of a fixed sample, spread over all the items. It stops once they are sure to be large."""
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
