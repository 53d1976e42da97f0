"""Writes one value whole, with nothing lazy in it. The package's docstring says what the subclasses add."""

from cpython.dict cimport PyDict_Next
from libc.stdint cimport uint8_t

from onecopy._format.pytypes.set_layout cimport HEAD as LAYOUT_HEAD, members_and_layout
from onecopy._format.wire.cpython cimport PyDict_GET_SIZE, item_at, item_count, refcount
from onecopy._format.wire.ndarray cimport owns_data, plain_itemsize, scalar_into
from onecopy._format.wire.packed_numbers cimport packing_for, put_packed
from onecopy._format.wire.parts cimport Traits, traits_of
from onecopy._format.wire.scalars cimport put_float, put_int, put_text
from onecopy._format.wire.sink cimport put_byte, put_count, put_head, tell
from onecopy._format.wire.tags cimport (
    AS_F64, BY_NEW, BYTES, CONSTANT, DICT, FALSE, FROZENSET, HAS_ITEMS, HAS_PAIRS, LIST, LIVE, NAMED_TUPLE, NONE,
    PACKED_LIST, PLACED_SET, REDUCED, SCALAR, SET, SHAPED_DICT, STATE_FOR_SETSTATE, STATE_FOR_SETTER,
    STATE_IS_ATTRIBUTES, TRUE, TUPLE, UNPACKED, WIDTH_MASK,
)
from onecopy._format.write.set_order cimport sort_members
from onecopy._format.write.state.back_references cimport Mark, is_under_construction, note_built
from onecopy._format.write.state.constant_table cimport LONGEST_RECENT
from onecopy._format.write.state.error_path cimport INTO_ATTRIBUTE, INTO_ITEM, INTO_KEY, INTO_STATE, descend
from onecopy._format.write.state.identity_table cimport Entry
from onecopy._format.write.weigher cimport OPEN_COLLECTION, UNNUMBERED, WAITING

import copyreg
from enum import Enum
from weakref import getweakrefcount

from numpy import ndarray

from onecopy import _thresholds
from onecopy._format.pytypes import kinds, mutability
from onecopy._util.messages import printable
from onecopy.errors import OneCopyError, UnstorableError

cdef enum:
    # Tuples and bytes up to these lengths are written again wherever they occur, and not linked to.
    SHORT_TUPLE = 8
    SHORT_BYTES = 32

cdef Py_ssize_t FEW = _thresholds.FEW, SLOW_SET = _thresholds.SLOW_SET
cdef int TRANSPARENT = kinds.TRANSPARENT, CONSTANT_BY_NAME = kinds.CONSTANT_BY_NAME, NAMED = kinds.NAMED
cdef int NUMPY_SCALAR = kinds.NUMPY_SCALAR, NUMPY_DTYPE = kinds.NUMPY_DTYPE, ADAPTED = kinds.ADAPTED
cdef int IMMUTABLE = mutability.IMMUTABLE, RAW = mutability.RAW, VOUCHED = mutability.VOUCHED
cdef object ByReference = kinds.ByReference, Elsewhere = kinds.Elsewhere, array_type = ndarray
cdef object dispatch_table = copyreg.dispatch_table, new_object = copyreg.__newobj__


class Linked(BaseException):
    """A writer has met an object that another has written, so their roots belong in one store.

    It holds that writer, or None if all parts have to be written again. It is not an `Exception`, so that no
    handler for users' errors catches it.
    """


cdef bint is_short_and_flat(obj) noexcept:
    cdef Py_ssize_t i
    if item_count(obj) > SHORT_TUPLE:
        return False
    for i in range(item_count(obj)):
        cls = type(<object>item_at(obj, i))
        if cls is not str and cls is not int and cls is not float:
            return False
    return True


cdef class ValueWriter:
    """The base of all writers: encodes a value and its parts into the sink.

    Throughout, `aliased` says that more than one reference leads to a value, so that it may be met again. `large`
    says that its members may be lazy. `owner` is the class of the large tuple or instance whose members are being
    written, and otherwise None.
    """

    def __cinit__(self, int fd, allow_growth, rules):
        self.rules = rules
        self.sink, self.path, self.weigher = Sink(fd, allow_growth), ErrorPath(), Weigher(rules)
        self.constants, self.arrays = ConstantTable(self.sink), ArrayWriter(self.sink)
        self.back_references = BackReferences(self.sink, self.path)
        self.referenced, self.referenced_numbers = [], IdentityTable()

    cdef int put_member(self, owner, name, value, bint aliased) except -1:
        """Write a member of a large tuple or instance. StoreWriter overrides this to make heavy members lazy."""
        return self.put(value, aliased)

    cdef int put_waiting(self, obj) except -1:
        """Write a collection that is to be lazy wherever it is met. StoreWriter implements this."""
        raise NotImplementedError

    cdef bint put_lazy_set(self, members, bint aliased) except -1:
        """Write a set as a lazy one if it can be, and return whether it was. StoreWriter implements this."""
        raise NotImplementedError

    cdef int note_slow(self, str cause) except -1:
        if self.slow_reads is not None:
            path, count = self.slow_reads.get(cause) or (self.path.text(), 0)
            self.slow_reads[cause] = path, count + 1
        return 0

    cdef int put_node(self, obj) except -1:
        """Write a reference to a node. NodeWriter implements this."""
        raise NotImplementedError

    cdef int check_unclaimed(self, obj) except -1:
        cdef Entry* entry
        for table, writer in self.claims:
            if (entry := (<IdentityTable>table).find(obj)) != NULL and <int64_t>entry.value != UNNUMBERED:
                if type(obj) is str or type(obj) is bytes or traits_of(obj).mutability != IMMUTABLE:
                    raise Linked(writer)
        return 0

    cdef int64_t referenced_number(self, obj) except -1:
        """Hold `obj` by reference, and return its index in `referenced`."""
        cdef Entry* entry = self.referenced_numbers.find(obj)
        self.used_referenced = True
        cdef int64_t number = len(self.referenced) if entry == NULL else <int64_t>entry.value
        if entry == NULL:
            self.referenced_numbers.set(obj, number)
            self.referenced.append(obj)
        if self.used_numbers is not None:
            self.used_numbers.add(number)
        return number

    cdef int refuse_unpicklable(self, obj, error) except -1:
        if isinstance(error, (OneCopyError, MemoryError)):
            raise error
        remedy = "Pass exact=True, which leaves it in place, or replace" if self.path.verb == "share" else "Replace"
        return self.path.refuse(
            obj,
            f"it cannot be pickled ({printable(str(error))[:300]}). {remedy} it with plain data, or with a class "
            "or function defined at the top of a module",
            error,
        )

    cdef int64_t constant(self, obj) except -1:
        """The number of the constant for a dtype, or for an object that pickle stores by name."""
        cdef int64_t number
        try:
            if self.weigher.kind_of(obj) == NUMPY_DTYPE:
                return self.constants.number_of_dtype(obj)
            number = self.constants.number_of(obj)
        except Exception as error:
            if not (self.holds_classes and isinstance(obj, (type, Enum))) or isinstance(error, MemoryError):
                return self.refuse_unpicklable(obj, error)
            return self.constants.add_live(self.referenced_number(obj), obj)
        if self.referenced and type(self.constants.values[number]) is int:
            self.referenced_number(obj)  # this root needs it too
        return number

    cdef int put_constant(self, obj) except -1:
        try:
            return put_head(self.sink, CONSTANT, self.constant(obj))
        except UnstorableError:
            if self.census is None:
                raise
        return put_head(self.sink, LIVE, self.referenced_number(obj))

    cdef int packing_of(self, sequence) except -1:
        """How to pack a list's numbers. Under exact=True a NaN is an object, which `in` finds by its identity."""
        cdef int packing = packing_for(sequence)
        if self.census is not None and packing == AS_F64:
            for number in sequence:
                if <double>number != <double>number:
                    return UNPACKED
        return packing

    cdef int put(self, obj, bint aliased, bint large=False) except -1:
        """Write any value."""
        if type(obj) is str:
            if len(<str>obj) <= LONGEST_RECENT:
                return self.constants.put_text(obj) if len(<str>obj) > 1 else put_text(self.sink, obj)
        elif type(obj) is int:
            return put_int(self.sink, obj)
        elif type(obj) is float:
            if <double>obj == <double>obj or self.census is None or self.weigher.aside.find(obj) == NULL:
                return put_float(self.sink, obj)
        elif obj is None:
            return put_byte(self.sink, NONE)
        elif type(obj) is bool:
            return put_byte(self.sink, TRUE if obj is True else FALSE)
        return self.put_compound(obj, aliased, large)

    cdef int put_compound(self, obj, bint aliased, bint large) except -1:
        """Write a value that is not a short scalar: as a link, constant, reference or node, or else in full."""
        cdef Mark mark
        cdef Entry* aside
        cdef int kind = BUILT_IN
        cdef bint leaf = False  # whether it has no part that could lead back to it
        cdef long double scalar[8]
        cls = type(obj)
        if aliased:
            aside = self.weigher.aside.find(obj)
            if aside != NULL and aside.value & OPEN_COLLECTION:
                return self.back_references.put_link(aside.value >> 1)
            if aside != NULL and aside.value == WAITING:
                return self.put_waiting(obj)
            if aside != NULL:
                return put_head(self.sink, LIVE, self.referenced_number(obj))
            if self.census is not None and cls is not str and cls is not bytes:
                aliased = self.census.is_repeated(obj)
            elif self.noted is not None and self.noted.find(obj) != NULL:
                self.noted.remove(obj)
                self.copied_at[id(obj)] = self.path.text()
            if self.writes_once and aliased and self.back_references.put_again(obj):
                return 0  # even if its class has come to be one of nodes
        if self.branches and <size_t><PyObject*>obj in self.branches:
            self.branches.remove(<size_t><PyObject*>obj)
            return self.put_waiting(obj)
        if cls is tuple:
            leaf = is_short_and_flat(obj)
            aliased = aliased and not leaf
        elif cls is bytes:
            leaf = True
            aliased = aliased and len(<bytes>obj) > SHORT_BYTES
        elif cls is str:
            leaf = True
        elif cls is array_type:
            leaf = plain_itemsize(obj.dtype) > 0
        elif cls is set or cls is frozenset:
            if self.places_sets and len(obj) > FEW and self.put_lazy_set(obj, aliased):
                return 0
        elif cls is not dict and cls is not list:
            kind = self.weigher.kind_of(obj)
            if kind == CONSTANT_BY_NAME or kind == NUMPY_DTYPE:
                return self.put_constant(obj)
            if kind == NUMPY_SCALAR:
                dtype = obj.dtype
                scalar_into(obj, <uint8_t*>scalar)
                put_head(self.sink, SCALAR, self.constant(dtype))
                return self.sink.put(scalar, plain_itemsize(dtype))
            if cls is ByReference:
                return put_head(self.sink, LIVE, self.referenced_number(obj.obj))
            if self.weigher.is_node(obj):
                return self.put_node(obj)
        if aliased and self.repeats is not None:
            aliased = self.needs_mark(obj, kind)
        if kind != BUILT_IN:
            aliased = aliased or getweakrefcount(obj)  # a part's state may lead back through a weak reference
        # A cycle through a tuple or a constructor's arguments can only be closed at a marked part inside.
        if not aliased and (leaf or not is_under_construction(self.back_references)):
            return self.put_contents(obj, kind, False, large)
        if not self.back_references.put_again(obj):
            if self.claims:
                self.check_unclaimed(obj)
            self.back_references.open(obj, &mark)
            if cls is dict or cls is list or cls is set:
                note_built(self.back_references)
            self.put_contents(obj, kind, aliased, large)
            self.back_references.close(obj, &mark)
        return 0

    cdef bint needs_mark(self, obj, int kind) except -1:
        """Whether an object with several references may be met again in this part."""
        cls = type(obj)
        if cls is not str and cls is not bytes:
            if self.census is not None or cls is array_type or kind not in (BUILT_IN, TRANSPARENT, NAMED):
                return True
        if self.repeats.is_missed(obj):
            raise Linked(None)
        if self.in_reduction or self.repeats.may_repeat(obj, self.weigher.aside, self.number):
            return True
        return self.back_references.written.find(obj) != NULL

    cdef int put_contents(self, obj, int kind, bint aliased, bint large) except -1:
        """Write a value's own tag and its parts."""
        cdef int packing
        cdef Traits traits
        cls = type(obj)
        if cls is dict:
            self.put_dict(obj, descend(self.path, obj), INTO_ITEM)
        elif cls is list and (packing := self.packing_of(obj)) != UNPACKED:
            count = len(<list>obj)
            descend(self.path, obj)
            put_head(self.sink, PACKED_LIST, count)
            put_byte(self.sink, packing)
            if not put_packed(self.sink, obj, count, packing):
                self.path.refuse_change(obj)
        elif cls is list or cls is tuple:
            put_byte(self.sink, LIST if cls is list else TUPLE)
            self.put_items(obj, descend(self.path, obj), cls if large else None)
        elif kind == NAMED:
            put_head(self.sink, NAMED_TUPLE, self.constant(cls))
            self.put_items(obj, descend(self.path, obj), cls if large else None)
        elif cls is set or cls is frozenset:
            return self.put_set(obj)
        elif cls is str:
            return put_text(self.sink, obj)
        elif cls is bytes:
            put_head(self.sink, BYTES, len(<bytes>obj))
            return self.sink.put(<char*>obj, len(<bytes>obj))
        elif cls is array_type and plain_itemsize(obj.dtype):
            return self.put_array(obj, aliased)
        else:
            reduction = self.rules.adapt(obj) if kind == ADAPTED else None
            if reduction is None and self.census is not None:
                traits = traits_of(obj)
                if traits.storage == RAW:
                    return self.put_reduced(obj, mutability.raw_reduction(obj, traits.base), False)
                if traits.storage == VOUCHED:
                    reduction = self.rules.vouched_reduction(obj)
            self.in_reduction += kind != TRANSPARENT  # its code may put any object in its state twice
            self.put_reduced(obj, reduction, large and kind == TRANSPARENT)
            self.in_reduction -= kind != TRANSPARENT
            return 0
        self.path.depth -= 1
        return 0

    cdef int put_set(self, members) except -1:
        if len(members) >= SLOW_SET:
            self.note_slow("set" if len(members) < FEW * SLOW_SET else "large set")
        cdef list listed, layout
        listed, layout = members_and_layout(members)
        cdef bint varies = self.orders is not None and sort_members(listed, layout, LAYOUT_HEAD)
        if not listed or (not self.places_sets and (not varies or len(listed) == 1)):
            layout = None
        if layout is not None:
            put_byte(self.sink, PLACED_SET)
        put_byte(self.sink, SET if type(members) is set else FROZENSET)
        self.put_items(listed, descend(self.path, members))
        if layout is not None:
            self.put_layout(layout, varies)
        self.path.depth -= 1
        return 0

    cdef int put_layout(self, list layout, bint varies) except -1:
        """Write a set's layout. `varies` says that it depends on the process's hash seed."""
        cdef int packing = packing_for(layout)
        put_head(self.sink, PACKED_LIST, len(layout))
        put_byte(self.sink, packing)
        if varies:
            self.note_order(tell(self.sink), tell(self.sink) + len(layout) * (packing & WIDTH_MASK))
        put_packed(self.sink, layout, len(layout), packing)
        return 0

    cdef int note_order(self, int64_t start, int64_t end) except -1:
        cdef int64_t[2] edges = [start, end]
        self.orders += (<char*>edges)[: sizeof(edges)]
        return 0

    cdef int put_items(self, sequence, Step* step, owner=None) except -1:
        """Write a count and the items. `step` is NULL where their indices would mean nothing to a user."""
        cdef Py_ssize_t i, count = item_count(sequence)
        cdef bint aliased
        put_count(self.sink, count)
        for i in range(count):
            if item_count(sequence) != count:
                self.path.refuse_change(sequence)
            if step != NULL:
                step.move = i
            aliased = refcount(item_at(sequence, i)) > 1
            item = <object>item_at(sequence, i)
            if owner is None:
                self.put(item, aliased)
            else:
                self.put_member(owner, i, item, aliased)
        return 0

    cdef int put_dict(self, mapping, Step* step, Py_ssize_t move, owner=None) except -1:
        """Write a dict. `move` says whether error paths show its entries as items or as attributes."""
        cdef int64_t shape = self.constants.shape_of(mapping)
        cdef Py_ssize_t at = 0, i, count = PyDict_GET_SIZE(mapping)
        cdef PyObject* key_pointer
        cdef PyObject* value_pointer
        cdef bint key_aliased, aliased
        keys = self.constants.values[shape] if shape >= 0 else None
        put_head(self.sink, SHAPED_DICT if shape >= 0 else DICT, shape if shape >= 0 else count)
        for i in range(count):
            if PyDict_GET_SIZE(mapping) != count or not PyDict_Next(mapping, &at, &key_pointer, &value_pointer):
                self.path.refuse_change(mapping)
            key_aliased, aliased = refcount(key_pointer) > 1, refcount(value_pointer) > 1
            key, value = <object>key_pointer, <object>value_pointer
            if shape < 0:
                step.move = INTO_KEY
                self.put(key, key_aliased)
            elif key_pointer != item_at(keys, i) and key != <object>item_at(keys, i):
                self.path.refuse_change(mapping)
            step.move, step.name = move, key_pointer
            if owner is None:
                self.put(value, aliased)
            else:
                self.put_member(owner, key, value, aliased)
        step.move = INTO_STATE
        return 0

    cdef int put_array(self, array, bint aliased) except -1:
        adapted = None if owns_data(array) else self.rules.adapt(array)
        if adapted is None:
            return self.arrays.put(array, self.constant(array.dtype), not aliased)
        if type(adapted) is Elsewhere:
            return self.arrays.put_elsewhere(
                array, self.constant(array.dtype), self.referenced_number(adapted.source), adapted.position
            )
        return self.put_reduced(array, adapted, False)

    cdef int put_reduced(self, obj, reduction, bint large) except -1:
        """Write an object as pickle would, from `reduction` or else from its own."""
        cls = type(obj)
        if type(reduction) is ByReference:
            return put_head(self.sink, LIVE, self.referenced_number(reduction.obj))
        try:
            if reduction is None:
                reducer = dispatch_table.get(cls)
                reduction = reducer(obj) if reducer is not None else cls.__reduce_ex__(obj, 4)
            if not isinstance(reduction, str):
                make, arguments, state, items, pairs, setter = <tuple?>reduction + (None,) * (6 - len(reduction))
                if not callable(make) or not isinstance(arguments, tuple):
                    raise TypeError("__reduce__ must return a callable and a tuple")
                items = None if items is None else list(items)
                pairs = None if pairs is None else [(key, value) for key, value in pairs]
        except Exception as error:
            if self.census is not None and not isinstance(error, MemoryError):
                return put_head(self.sink, LIVE, self.referenced_number(obj))
            self.refuse_unpicklable(obj, error)
        if isinstance(reduction, str):
            return self.put_constant(obj)

        cdef int flags = (HAS_ITEMS if items else 0) | (HAS_PAIRS if pairs else 0)
        if make is new_object and arguments:
            flags |= BY_NEW
            make, arguments = arguments[0], arguments[1:]
        if state is not None:
            if setter is not None:
                flags |= STATE_FOR_SETTER
            elif hasattr(make if isinstance(make, type) else cls, "__setstate__"):
                flags |= STATE_FOR_SETSTATE
            else:
                flags |= STATE_IS_ATTRIBUTES
        put_head(self.sink, REDUCED, flags)
        self.put(make, True)
        cdef Step* step = descend(self.path, obj)
        self.put_items(arguments, NULL)
        note_built(self.back_references)
        if flags & HAS_ITEMS:
            self.put_items(items, step)
        if flags & HAS_PAIRS:
            put_count(self.sink, len(pairs))
            for key, value in pairs:
                step.move = INTO_KEY
                self.put(key, True)
                step.move, step.name = INTO_ITEM, <PyObject*>key
                self.put(value, True)
        step.move = INTO_STATE
        if flags & STATE_FOR_SETTER:
            self.put(setter, True)
        if flags & STATE_IS_ATTRIBUTES:
            self.put_state(obj, state, step, large)
        elif state is not None:
            self.put(state, True)
        self.path.depth -= 1
        return 0

    cdef int put_state(self, obj, state, Step* step, bint large) except -1:
        """Write the instance's dict and its slots, each a dict or None."""
        for part in state if type(state) is tuple and len(state) == 2 else (state, None):
            if part is None:
                put_byte(self.sink, NONE)
            elif isinstance(part, dict):
                self.put_dict(part, step, INTO_ATTRIBUTE, type(obj) if large else None)
            else:
                self.path.refuse(obj, "its state is not a dict, and it has no __setstate__. Give it one")
        return 0
