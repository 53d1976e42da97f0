"""Chooses what is lazy under exact=True, by one rule: a read decodes little that its caller did not ask for.

A record that weighs at most LARGE_WEIGHT is decoded whole, into real objects. Of a heavier one, the heaviest parts are
*set apart*: they become lazy collections or nodes, wherever the writer meets them. So do the costly parts of common
objects, unless those are few enough for each process to keep them decoded.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from onecopy._format.wire.cpython cimport PyDict_GET_SIZE, item_at, item_count
from onecopy._format.wire.parts cimport Pointers, Traits, first_of, is_flat_tuple, is_scalar, push_parts, traits_of
from onecopy._format.wire.tags cimport OF_DICT, OF_FROZENSET, OF_LIST, OF_SET, OF_TUPLE
from onecopy._format.write.weigher cimport UNNUMBERED, WAITING

from collections import deque
from operator import itemgetter
from weakref import getweakrefcount

from numpy import ndarray

from onecopy import _thresholds
from onecopy._format.pytypes import libraries, mutability
from onecopy._format.pytypes.attributes import dict_of
from onecopy._format.pytypes.kinds import DICT_TYPES, library_of
from onecopy._format.pytypes.subclasses import BASES, why_not_lazy

cdef Py_ssize_t SEVERAL = _thresholds.SEVERAL, FEW = _thresholds.FEW, MANY = _thresholds.MANY
cdef int64_t LARGE_WEIGHT = _thresholds.LARGE_WEIGHT, LIGHT_PART = _thresholds.LIGHT_PART
cdef int64_t LIGHT_COMMON = _thresholds.LIGHT_COMMON, REAL_COMMON = _thresholds.REAL_COMMON
cdef Py_ssize_t FEW_CHILDREN = _thresholds.FEW_CHILDREN, WIDE = _thresholds.WIDE
cdef int VISIBLE = mutability.VISIBLE, VOUCHED = mutability.VOUCHED, LIVE = mutability.LIVE
cdef object array_type = ndarray

cdef enum:
    NUMBER_WEIGHT = 8


cdef int plain_kind_of(obj, bint exact) except -4:
    """Which kind of lazy collection `obj` can become."""
    cls = type(obj)
    if cls is list:
        return OF_LIST
    if cls is dict:
        return OF_DICT
    if cls is tuple:
        return OF_TUPLE if len(<tuple>obj) > FEW else NOT_A_COLLECTION
    if cls is array_type:  # its lazy form is no ndarray
        return OF_OBJECTS if not exact and obj.dtype.kind in "OT" and obj.size > FEW else NOT_A_COLLECTION
    if isinstance(obj, dict) and cls in DICT_TYPES and not getattr(obj, "__dict__", None):
        return OF_DICT + DICT_TYPES.index(cls)
    if exact and (cls is set or cls is frozenset):
        return OF_SET if cls is set else OF_FROZENSET
    return OF_SUBCLASS if exact and issubclass(cls, BASES) and why_no_stand_in(obj) is None else NOT_A_COLLECTION


def can_be_lazy(obj, bint exact=False):
    return plain_kind_of(obj, exact) != NOT_A_COLLECTION


def why_no_stand_in(obj):
    """Why a deque or an instance of a container class cannot be lazy, as a clause. None if it can."""
    cdef Traits traits = traits_of(obj)
    if traits.mutability != VISIBLE or traits.storage == LIVE or traits.storage == VOUCHED:
        return "its class has state in C or a finalizer; keep the items in a plain container"
    if getweakrefcount(obj):
        return "a weak reference to it could not follow; share it before that is made"
    if traits.has_dict and dict_of(obj) is obj:
        return "it is its own __dict__, which only a real dict can be; keep the items in a plain dict"
    return why_not_lazy(type(obj))


cdef inline int flag_of(item) except -1:
    cls = type(item)
    if cls is dict:
        return LAZY_MAPPINGS
    if cls is list:
        return LAZY_SEQUENCES
    if cls is tuple:
        return LAZY_SEQUENCES if item_count(item) > FEW else 0
    if is_scalar(<PyObject*>item):
        return 0
    base = traits_of(item).base
    if base is set or base is frozenset:
        return LAZY_SETS
    return LAZY_MAPPINGS if isinstance(item, dict) else LAZY_SEQUENCES if base is list or base is deque else 0


cdef inline Py_ssize_t length_of(container) except -1:
    """No code of a subclass runs."""
    cls = type(container)
    is_plain = cls is dict or cls is list or cls is tuple
    return len(container) if is_plain else traits_of(container).base.__len__(container)


cdef bint is_table(item) noexcept:
    """Whether it is a wide dict to look things up in, and not a row: its keys are no names, or its values dicts."""
    cdef Py_ssize_t at = 0
    cdef PyObject* key
    cdef PyObject* value
    if not isinstance(item, dict) or PyDict_GET_SIZE(item) <= WIDE or not PyDict_Next(item, &at, &key, &value):
        return False
    return type(<object>key) is not str or isinstance(<object>value, dict)


cdef inline bint starts_with_number(item) noexcept:
    if (type(item) is not list and type(item) is not tuple) or item_count(item) == 0:
        return False
    return type(<object>item_at(item, 0)) is int or type(<object>item_at(item, 0)) is float


@cython.final
cdef class Laziness:
    def __cinit__(self, Weigher weigher not None, Census census not None):
        self.weigher, self.census = weigher, census

    cdef int lighten_common_objects(self) except -1:
        """Leave the commonest whole while they fit, and make the others cheap. None then adds to a record's weight."""
        cdef int64_t weight, budget = REAL_COMMON
        cdef list common = []
        for obj in self.census.common():
            PyErr_CheckSignals()
            is_wide = isinstance(obj, dict) and PyDict_GET_SIZE(obj) > WIDE and not self.census.is_item(obj)
            if not self.set_apart_if_parent(obj) and (is_wide or self.census.records_with(obj) > SEVERAL):
                common.append(obj)
                if flag_of(obj):
                    self.weigher.weightless.set(obj, 0)
        for obj in common:
            PyErr_CheckSignals()
            weight = self.weigher.weigh_up_to(obj, max(min(budget, LARGE_WEIGHT), LIGHT_PART))
            if weight <= min(budget, LARGE_WEIGHT):
                budget -= max(weight, LIGHT_PART) if weight > LIGHT_COMMON else 0
            elif weight <= LIGHT_PART:
                continue
            elif self.weigher.linkage_of(obj):
                self.weigher.nodes.set(obj, <uint64_t>UNNUMBERED)
            elif (flag_of(obj) == LAZY_MAPPINGS and length_of(obj) <= FEW) or not self.set_apart(obj):
                self.lighten(obj, LIGHT_PART)
        return 0

    cdef bint set_apart_if_parent(self, obj) except -1:
        """Set it apart if it lists records that point back at it, as an episode does its frames."""
        children = [part for part in (obj, *self.parts_of(obj)) if self.lists_children(part, obj)]
        if children and self.weigher.linkage_of(obj):
            self.weigher.nodes.set(obj, <uint64_t>UNNUMBERED)
        elif children:
            for part in (obj, *children):
                self.set_apart(part)
        return len(children) > 0

    cdef bint lists_children(self, collection, parent) except -1:
        cdef PyObject* first = first_of(collection)
        if first == NULL or is_scalar(first) or not self.census.is_item(<object>first):
            return False
        return any([part is parent for part in self.parts_of(<object>first)])

    cdef bint is_long(self, item) except -1:
        """Whether a container is too heavy to be a record, and by many items rather than a few heavy ones."""
        cdef Py_ssize_t length = length_of(item)
        if length <= (4 * FEW if flag_of(item) == LAZY_MAPPINGS else FEW):
            return False
        return NUMBER_WEIGHT * length > LARGE_WEIGHT or self.weigher.weigh_up_to(item, LARGE_WEIGHT) > LARGE_WEIGHT

    cdef int lazy_items_of(self, collection, bint are_large) except -1:
        """The kinds of item of which one is long. `index[key][i]` is then as quick for the short ones.

        In a list, though, a list of numbers is a sample and not a part of an index.
        """
        cdef bint is_keyed = isinstance(collection, dict)
        cdef int flag, flags = LAZY_SEQUENCES if are_large else 0
        for item in dict.values(collection) if is_keyed else collection:
            if (flag := flag_of(item)) & ~flags == 0:
                continue
            if flag == LAZY_SETS:
                flags |= flag if length_of(item) > SEVERAL else 0
            elif flag == LAZY_MAPPINGS:
                flags |= flag if length_of(item) >= MANY and (are_large or self.is_long(item)) else 0
            elif (is_keyed or not starts_with_number(item)) and self.is_long(item):
                flags |= flag
        return flags

    cdef bint is_lazy_item(self, item, int lazy_items) except -1:
        """Whether an item of a lazy collection is one in turn. If not, it is made light enough to be a record."""
        cdef int flag = flag_of(item)
        if (flag & lazy_items or is_table(item)) and plain_kind_of(item, True) != NOT_A_COLLECTION:
            return True
        cdef bint is_heavy = self.weigher.weigh_up_to(item, LARGE_WEIGHT) > LARGE_WEIGHT
        if flag and (is_heavy or starts_with_number(item)) and self.is_long(item):
            if plain_kind_of(item, True) != NOT_A_COLLECTION:
                return True
        if is_heavy:
            self.weigher.make_node_if_linked(item)
            self.lighten(item, LARGE_WEIGHT)
        return False

    cdef bint is_lazy_field(self, value) except -1:
        """The same for a node's attribute. A step to one of many children should not open them all."""
        cdef PyObject* first = first_of(value)
        if first != NULL and not is_scalar(first) and length_of(value) > FEW_CHILDREN:
            if self.weigher.is_node(<object>first) and plain_kind_of(value, True) != NOT_A_COLLECTION:
                return True
        return self.is_lazy_item(value, 0)

    cdef int lighten(self, record, int64_t budget) except -1:
        """Set the heaviest parts apart until the rest fits the budget."""
        cdef int64_t total, weight
        pending, seen = [(record, budget)], {id(record)}
        while pending:
            obj, budget = pending.pop()
            total, heavy = 0, []
            for part in self.parts_of(obj):
                if self.weigher.weightless.find(part) == NULL:
                    weight = self.weigher.weigh_up_to(part, budget)
                    total += weight
                    if weight > LIGHT_PART:
                        heavy.append((weight, part))
            heavy.sort(key=itemgetter(0), reverse=True)
            for weight, part in heavy:
                if total <= budget:
                    break
                total -= weight
                if not self.set_apart(part) and id(part) not in seen:
                    seen.add(id(part))
                    pending.append((part, max(budget // len(heavy), LIGHT_PART)))
        return 0

    cdef bint set_apart(self, part) except -1:
        """Make it a lazy collection or a node, if it can be one."""
        if self.weigher.aside.find(part) != NULL:
            return True
        if plain_kind_of(part, True) != NOT_A_COLLECTION:
            self.weigher.aside.set(part, WAITING)
            return True
        self.weigher.make_node_if_linked(part)
        return self.weigher.is_node(part)

    cdef list parts_of(self, obj):
        """The values in a record that may be replaced by lazy ones: not keys, and none of a library's object."""
        cdef Traits traits = traits_of(obj)
        cdef Pointers parts = Pointers(NULL, 0, 0)
        cdef Py_ssize_t i
        cdef list found = []
        cls = type(obj)
        if traits.mutability != VISIBLE or traits.storage == LIVE or traits.storage == VOUCHED:
            return found
        if self.weigher.aside.find(obj) != NULL or self.weigher.is_node(obj):
            return found
        if traits.base is set or traits.base is frozenset or library_of(cls) in libraries.NEVER_NODES:
            return found
        if cls is dict:
            return [part for part in (<dict>obj).values() if not is_scalar(<PyObject*>part)]
        attributes = dict_of(obj) if traits.has_dict else None
        try:
            push_parts(&parts, obj, traits)
            for i in range(parts.size):
                if parts.items[i] != NULL and not is_scalar(parts.items[i]) and not is_flat_tuple(parts.items[i]):
                    found.append(<object>parts.items[i])
        finally:
            PyMem_Free(parts.items)
        if attributes is not None and attributes is not obj:
            found += self.parts_of(attributes)
        return [part for part in found if part is not attributes]
