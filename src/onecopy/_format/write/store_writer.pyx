"""Writes a whole store, and decides which lists and dicts inside it are lazy."""

from cpython.dict cimport PyDict_Next
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from onecopy._format.pytypes.set_layout cimport members_and_layout
from onecopy._format.wire.cpython cimport PyDict_GET_SIZE, refcount
from onecopy._format.wire.key_hash cimport NO_HASH, identity_part, stable_hash
from onecopy._format.wire.key_table cimport SLOT, first_slot, insert, slots_for
from onecopy._format.wire.packed_numbers cimport put_packed
from onecopy._format.wire.scalars cimport put_text
from onecopy._format.wire.sink cimport Window, claim, put_byte, put_link, tell
from onecopy._format.wire.tags cimport (
    FILE_CONSTANT_COUNT, FILE_CONSTANTS, FILE_HEADER, FILE_NODE_COUNT, FILE_NODES, FILE_ROOT_COUNT, FILE_SIZE,
    FILE_VERSION, LAZY_COUNT, LAZY_DICT, LAZY_END, LAZY_HEADER, LAZY_INDEX, LAZY_LIST, LAZY_OBJECTS, LAZY_PACKING,
    LAZY_PLAIN_KIND, LAZY_SET, LAZY_SLOTS, LAZY_TABLE, MAGIC, OF_DEFAULT_DICT, OF_DICT, OF_LIST, OF_SET, POSITION,
    SUBCLASS, TAIL, UNPACKED, VERSION, WIDTH_MASK, prefetch, store_position,
)
from onecopy._format.write.census cimport Census
from onecopy._format.write.laziness cimport NOT_A_COLLECTION, OF_OBJECTS, OF_SUBCLASS, Laziness, plain_kind_of
from onecopy._format.write.node_writer cimport NodeWriter
from onecopy._format.write.repeats cimport Repeats
from onecopy._format.write.set_order cimport sort_members
from onecopy._format.write.state.back_references cimport Mark, note_built
from onecopy._format.write.state.error_path cimport INTO_ATTRIBUTE, INTO_ITEM, INTO_KEY, Step, descend
from onecopy._format.write.state.identity_table cimport Entry, IdentityTable
from onecopy._format.write.weigher cimport OPEN_COLLECTION, WAITING

from collections import OrderedDict
from itertools import islice

import numpy as np

from onecopy import _thresholds
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.pytypes.kinds import ByReference
from onecopy._format.pytypes.shared_object import StandIn
from onecopy._format.pytypes.subclasses import base_of, items_of, maxlen_of

cdef Py_ssize_t FEW = _thresholds.FEW
cdef int64_t LARGE_WEIGHT = _thresholds.LARGE_WEIGHT
cdef int64_t GIANT_WEIGHT = _thresholds.GIANT_WEIGHT
cdef int64_t LIGHT_PART = _thresholds.LIGHT_PART
cdef int64_t SLOW_COMMON = _thresholds.SLOW_COMMON

cdef enum:
    # After how many items the final size is estimated.
    FIRST_ESTIMATE = 8
    ESTIMATE_EVERY = 4096

cdef object array_type = np.ndarray


def identity_keys(mapping):
    """Yields the parts of a dict's keys, or of a set's members, that equal only themselves."""
    for key in base_of(type(mapping)).__iter__(mapping):
        if type(key) is not str and type(key) is not int and stable_hash(key) == NO_HASH:
            if (part := identity_part(key)) is not None:
                yield part


cdef class StoreWriter(NodeWriter):
    """Adds lazy collections and the store's header to NodeWriter.

    Call `add` for each root, and then `finish`. It cannot be used after an error.
    """

    def __cinit__(self, int fd, allow_growth, rules):
        self.collections = IdentityTable()
        memset(claim(self.sink, FILE_HEADER), 0, FILE_HEADER)

    def describe_work(self, str verb not None, str remedy not None):
        """Set the words for errors: what is being done, and a remedy that always works."""
        self.path.verb, self.path.remedy = verb, remedy

    def be_part(self, merging, Repeats repeats not None):
        """Write the same bytes for the same values in every process, and only those that `merging` asks for."""
        self.sink.merging, self.repeats, self.orders = merging, repeats, bytearray()
        self.number = repeats.new_writer()

    def discard(self):
        """Note that what it has written will not be used."""
        self.repeats.discarded.add(self.number)

    def keep_apart_from(self, others):
        """Raise `Linked` at an object that one of these writers has written by now."""
        cdef StoreWriter other
        cdef IdentityTable table
        self.claims = []
        for other in others:
            for table in other.back_references.written, other.collections, other.weigher.nodes:
                if table.count:
                    self.claims.append((table, other))

    def view_spans(self):
        """The addresses of the arrays whose data `finish` is to write, as pairs of 64-bit numbers."""
        return self.arrays.spans()

    def view_bytes(self):
        """The size of the data that `finish` is to write for them. Nothing may be added after this."""
        return self.arrays.plan()

    def set_orders(self):
        """The ranges of the store that hold only the order of a set, as pairs of 64-bit numbers."""
        return bytes(self.orders)

    def hold_by_reference(self, obj):
        """Hold `obj` by reference wherever it is met, and do not copy it."""
        self.weigher.set_aside(obj)

    def add_node_class(self, cls):
        self.weigher.add_node_class(cls)

    def hold_unnamed_classes(self):
        """Hold a class that pickle cannot name by reference, and do not refuse its instances."""
        self.holds_classes = True

    def place_sets(self):
        """Keep the order of each set, and give a long one a hash table for exact readers."""
        self.places_sets = True

    def common_texts(self):
        """The long texts that have been linked to, by position."""
        return self.back_references.long_texts

    def note_slow_reads(self):
        self.slow_reads = {}

    def note_copies_of(self, objects):
        """Note in `copied_at` where any of these objects is copied."""
        self.noted, self.copied_at = IdentityTable(), {}
        for obj in objects:
            self.noted.set(obj, 0)

    def keep_identity(self):
        """Store each object once, and keep every overlap of views, so that an exact reader finds them as they are."""
        self.writes_once = self.arrays.keeps_overlaps = self.back_references.never_forgets = True

    def be_exact(self, Census census not None, roots, held):
        """As `keep_identity`, and store each object whole. What `census` finds live is held by reference.

        Add the node classes first. A live object among `held` is stored all the same where it is a record.
        """
        self.census, self.laziness = census, Laziness(self.weigher, census)
        self.branches, self.held = census.branches.copy(), IdentityTable()
        for obj in held:
            self.held.set(obj, 0)
        self.holds_classes = self.places_sets = self.weigher.skips_sets = True
        self.keep_identity()
        for obj in census.live():
            self.weigher.set_aside(obj)
        for obj in roots:
            if plain_kind_of(obj, True) != NOT_A_COLLECTION:
                self.weigher.aside.set(obj, WAITING)
        self.laziness.lighten_common_objects()

    def add_exact(self, obj, str name not None, bint is_flat):
        """As `add`.

        Returns its position, the lowest that it links to, the indices of its live objects, and its held records.
        """
        self.used_numbers, self.held_at, self.flat_root = set(), {}, obj if is_flat else None
        position, _ = self.add(obj, name)
        return position, self.back_references.earliest_link, self.used_numbers, self.held_at

    def add(self, obj, str name not None):
        """Write a collection or an array, called `name` in errors.

        Returns its position, and whether reading it may need the objects that are held by reference.
        """
        cdef int64_t position = tell(self.sink)
        self.path.root, self.used_referenced, self.back_references.earliest_link = name, False, position
        self.root_count += 1
        self.put_large(obj, True)
        self.back_references.end_record()
        self.put_waiting_nodes()
        cdef bint links_to_earlier_root = self.back_references.earliest_link < position
        return position, self.used_referenced or (links_to_earlier_root and len(self.referenced) > 0)

    def finish(self):
        """Write the tables and the header.

        Returns the objects that are held by reference, and the constants that this process need not look up again.
        """
        cdef uint8_t header[FILE_HEADER]
        cdef uint32_t version = VERSION
        memset(header, 0, FILE_HEADER)
        self.arrays.finish()
        store_position(header + FILE_NODES, self.put_node_index())
        store_position(header + FILE_NODE_COUNT, len(self.queue))
        store_position(header + FILE_CONSTANTS, self.constants.put_table())
        store_position(header + FILE_CONSTANT_COUNT, len(self.constants.values))
        memset(claim(self.sink, TAIL), 0, TAIL)
        store_position(header + FILE_ROOT_COUNT, self.root_count)
        memcpy(header, MAGIC, FILE_VERSION)
        memcpy(header + FILE_VERSION, &version, sizeof(version))
        store_position(header + FILE_SIZE, tell(self.sink))
        self.sink.patch(0, header, FILE_HEADER)
        self.sink.flush()
        self.claims = None
        return self.referenced, self.constants.originals

    cdef int put_waiting(self, obj) except -1:
        self.weigher.aside.remove(obj)
        return self.put_large(obj, True)

    cdef bint put_lazy_set(self, members, bint aliased) except -1:
        if not self.has_findable_keys(members):
            return False
        self.put_collection(members, plain_kind_of(members, True), aliased)
        return True

    cdef int put_member(self, owner, name, value, bint aliased) except -1:
        """Write a member of a large tuple or instance, lazily if it is heavy.

        Among many items, the first decides for all, so that a member's type is the same in each. Only a giant
        member overrules that.
        """
        cdef bint lazy
        was_lazy = None if self.lazy_members is None else self.lazy_members.get((owner, name))
        if was_lazy is None:
            lazy = self.weigher.weigh(value, FEW) > LARGE_WEIGHT
            if self.lazy_members is not None:
                self.lazy_members[owner, name] = lazy
        else:
            lazy = was_lazy is True or self.weigher.weigh(value, FEW) > GIANT_WEIGHT
        return self.put_large(value, aliased) if lazy else self.put(value, aliased)

    cdef int put_item(self, item, bint aliased, int lazy_items) except -1:
        """Write one item of a lazy collection, with what `lazy_items_of` gave for that."""
        cdef int64_t weight
        cls = type(item)
        if cls is str or cls is int or cls is float:
            self.put(item, aliased)
        elif self.laziness is not None:
            if aliased and self.held.count and self.held.find(item) != NULL and self.put_held(item, lazy_items):
                pass
            elif self.laziness.is_lazy_item(item, lazy_items):
                self.put_large(item, aliased)
            else:
                self.put(item, aliased)
        elif lazy_items or (weight := self.weigher.weigh(item)) > GIANT_WEIGHT:
            self.put_large(item, aliased)
        else:
            if self.weigher.heaviest_common > SLOW_COMMON:
                self.note_slow("common")
            elif weight > LARGE_WEIGHT and (cls is list or cls is dict) and len(item) >= 8 * FEW:
                self.note_slow("long item")
            self.put(item, aliased)
        return self.back_references.end_record()

    cdef bint put_held(self, record, int lazy_items) except -1:
        """Write a record that other code holds as if none did, unless it would be lazy. Returns whether it has."""
        self.held.remove(record)
        self.weigher.aside.remove(record)
        if self.laziness.is_lazy_item(record, lazy_items):
            self.weigher.set_aside(record)
            return False
        self.held_at[tell(self.sink)] = record
        self.put(record, True)
        return True

    cdef int put_large(self, obj, bint aliased) except -1:
        """Write a heavy value: as a lazy collection, as a node, or else with members that may be lazy."""
        cdef int plain_kind = plain_kind_of(obj, self.census is not None)
        if self.writes_once and aliased and self.back_references.put_again(obj):
            return 0
        if self.weigher.aside.find(obj) != NULL and (aliased or self.census is not None):
            return self.put(obj, True, True)
        if self.census is not None:
            aliased = self.census.is_repeated(obj)
            if plain_kind == OF_SUBCLASS:
                return self.put_subclass(obj, aliased)
            if plain_kind >= OF_DICT and not self.has_findable_keys(obj):
                return self.put(obj, aliased)
        if plain_kind != NOT_A_COLLECTION:
            return self.put_collection(obj, plain_kind, aliased)
        if self.back_references.written.find(obj) == NULL:  # a common object is judged once
            self.weigher.make_node_if_linked(obj)
        if self.laziness is not None:
            self.laziness.lighten(obj, LIGHT_PART)
        return self.put(obj, aliased, self.laziness is None)

    cdef int put_collection(self, obj, int plain_kind, bint aliased) except -1:
        cdef Entry* written = self.collections.find(obj) if aliased else NULL
        if written != NULL:
            return self.back_references.put_link(written.value)
        cdef int64_t start = tell(self.sink)
        cdef int deepest = self.path.deepest
        cdef int64_t built = self.back_references.innermost_built
        outer_members = self.lazy_members
        if aliased:
            if self.claims:
                self.check_unclaimed(obj)
            self.collections.set(obj, start)
            self.weigher.aside.set(obj, start << 1 | OPEN_COLLECTION)
        note_built(self.back_references)
        if plain_kind == OF_OBJECTS:
            self.put_objects(obj)
        elif plain_kind < OF_DICT:
            self.put_list(obj, plain_kind)
        elif plain_kind < OF_SET:
            self.put_mapping(obj, plain_kind)
        else:
            self.put_members(obj, plain_kind)
        self.sink.patch_position(start + LAZY_END, tell(self.sink))
        if not self.writes_once:
            self.weigher.aside.remove(obj)
        self.lazy_members, self.back_references.innermost_built, self.path.deepest = outer_members, built, deepest
        return 0

    cdef int put_header(self, int tag, int plain_kind, int packing, int64_t count, int64_t slots) except -1:
        """Write a lazy collection's header. The index follows it, and the hash table follows the index."""
        cdef int64_t index = tell(self.sink) + LAZY_HEADER
        cdef uint8_t* header = claim(self.sink, LAZY_HEADER)
        header[0], header[LAZY_PLAIN_KIND], header[LAZY_PACKING] = tag, plain_kind, packing
        store_position(header + LAZY_COUNT, count)
        store_position(header + LAZY_INDEX, index)
        store_position(header + LAZY_TABLE, index + POSITION * count)
        store_position(header + LAZY_SLOTS, slots)
        self.lazy_members = {} if count > FEW else None
        return 0

    cdef void estimate_size(self, int64_t first, Py_ssize_t done, Py_ssize_t count) noexcept:
        """Now and then, tell the sink how large it will be, from the `done` items written since position `first`."""
        if (done and done % ESTIMATE_EVERY == 0) or done == FIRST_ESTIMATE:
            self.sink.expected = first + <int64_t>((tell(self.sink) - first) * (<double>count / done))

    cdef int put_list(self, sequence, int plain_kind) except -1:
        """Write a list, a tuple or a one-dimensional object array as a LAZY_LIST."""
        cdef Py_ssize_t i, count = len(sequence)
        cdef int packing = UNPACKED if type(sequence) is array_type else self.packing_of(sequence)
        cdef Step* step = descend(self.path, sequence)
        self.put_header(LAZY_LIST, plain_kind, packing, count, 0)
        if packing != UNPACKED:
            self.sink.expected = tell(self.sink) + count * (packing & WIDTH_MASK)
            if not put_packed(self.sink, sequence, count, packing):
                self.path.refuse_change(sequence)
            self.path.depth -= 1
            return 0
        cdef int lazy_items = self.lazy_items_of(sequence, count)
        cdef Window index = self.sink.reserve(POSITION * count)
        cdef int64_t first = tell(self.sink)
        for i in range(count):
            if len(sequence) != count:
                self.path.refuse_change(sequence)
            step.move = i
            self.estimate_size(first, i, count)
            store_position(index.data + POSITION * i, tell(self.sink))
            item = sequence[i]
            self.put_item(item, refcount(<PyObject*>item) > 2, lazy_items)  # `sequence` and `item` hold one each
        self.path.depth -= 1
        return index.commit()

    cdef int lazy_items_of(self, collection, Py_ssize_t count) except -1:
        """With fresh copies, whether all the items are lazy. Under exact=True, the flags for those that are."""
        cdef bint are_large = self.weigher.holds_large_items(collection, count)
        return are_large if self.laziness is None else self.laziness.lazy_items_of(collection, are_large)

    cdef int put_subclass(self, obj, bint aliased) except -1:
        """Write a deque or an instance of a container class, with its items as a lazy collection."""
        cdef Mark mark
        items = items_of(obj)
        if not isinstance(items, list) and not self.has_findable_keys(items):
            return self.put(obj, aliased)
        self.constant(StandIn)  # save() copies no store's bytes that name one of onecopy's own classes
        if self.claims:
            self.check_unclaimed(obj)
        self.back_references.open(obj, &mark)
        put_byte(self.sink, SUBCLASS)
        self.put(type(obj), True)
        note_built(self.back_references)
        self.put(maxlen_of(obj), False)
        self.put_collection(items, plain_kind_of(items, True), False)
        del items
        attributes = attributes_of(obj)
        self.laziness.lighten(attributes, LIGHT_PART)
        self.put_dict(attributes, descend(self.path, obj), INTO_ATTRIBUTE)
        self.path.depth -= 1
        return self.back_references.close(obj, &mark)

    cdef int put_members(self, members, int plain_kind) except -1:
        """Write a set as a LAZY_SET, whose index has its own order."""
        cdef Step* step = descend(self.path, members)
        cdef list listed
        listed, layout = members_and_layout(members)
        cdef Py_ssize_t i, count = len(listed)
        cdef list places = list(range(count))  # each member's in the set's own order
        cdef bint varies = self.orders is not None and sort_members(listed, places, 0)
        cdef int64_t position, slots = slots_for(count) if self.has_stable_keys(listed, step) else 0
        cdef uint64_t digest = 0
        self.put_header(LAZY_SET, plain_kind, UNPACKED, count, slots)
        if varies:
            self.note_order(tell(self.sink), tell(self.sink) + POSITION * count)
        cdef Window index = self.sink.reserve(POSITION * count + SLOT * slots)
        cdef uint8_t* table = index.data + POSITION * count
        self.put_layout(layout, varies)
        del layout
        cdef int64_t first = tell(self.sink)
        for i in range(count):
            self.estimate_size(first, i, count)
            position = tell(self.sink)
            store_position(index.data + POSITION * <Py_ssize_t>places[i], position)
            if slots:
                digest = stable_hash(listed[i])
                prefetch(table + SLOT * first_slot(digest, slots))
            self.put_key(listed[i])
            if slots:
                insert(table, slots, digest, position)
        self.path.depth -= 1
        return index.commit()

    cdef int put_key(self, key) except -1:
        """A string goes in place, where a lookup can compare it."""
        return put_text(self.sink, key) if type(key) is str else self.put(key, True)

    cdef int put_object_head(self, dtype, tuple shape, size) except -1:
        put_link(self.sink, LAZY_OBJECTS, 0)
        self.put(dtype, True)
        numbers = np.arange(size, dtype=np.min_scalar_type(size))
        numbers.resize(shape, refcheck=False)  # not a view, so it is written and freed at once
        return self.put(numbers, False)

    cdef int put_objects(self, array) except -1:
        """Write an object array: a plain array of cell numbers, and a lazy list of the cells."""
        self.put_object_head(array.dtype, array.shape, array.size)
        cdef int64_t start = tell(self.sink)
        self.put_list(array.reshape(-1), OF_LIST)
        return self.sink.patch_position(start + LAZY_END, tell(self.sink))

    cdef bint has_findable_keys(self, mapping) except -1:
        """Whether no key would be stored as a copy that equals nothing else."""
        for part in identity_keys(mapping):
            if self.weigher.aside.find(part) == NULL and not self.weigher.is_node(part):
                return False
        return True

    cdef bint has_stable_keys(self, mapping, Step* step) except -1:
        """Whether every key has a stable hash. Raises for a key whose copy no lookup could find."""
        cdef bint stable = True
        step.move = INTO_KEY
        for key in mapping:
            if type(key) is not str and type(key) is not int and stable_hash(key) == NO_HASH:
                if stable:  # weighing the first keys finds out whether they are nodes
                    self.weigher.holds_large_items(list(islice(mapping, FEW)), min(len(mapping), FEW))
                stable = False
                part = identity_part(key)
                if part is not None and self.weigher.aside.find(part) == NULL and not self.weigher.is_node(part):
                    self.path.refuse(
                        part, "such a key equals only itself, so no lookup could find its copy. Use a name or a "
                        "number as the key",
                    )
        return stable

    cdef int put_mapping(self, original, int plain_kind) except -1:
        """Write a dict as a LAZY_DICT."""
        cdef Step* step = descend(self.path, original)
        mapping = in_order(original)
        cdef Py_ssize_t i, at = 0, count = PyDict_GET_SIZE(mapping)
        cdef bint is_flat = original is self.flat_root
        cdef int lazy_items = 0 if is_flat else self.lazy_items_of(mapping, count)
        cdef int64_t slots = slots_for(count) if self.has_stable_keys(mapping, step) else 0
        self.put_header(LAZY_DICT, plain_kind, UNPACKED, count, slots)
        cdef Window index = self.sink.reserve(POSITION * count + SLOT * slots)
        cdef uint8_t* table = index.data + POSITION * count
        name = "default_factory"
        step.move, step.name = INTO_ATTRIBUTE, <PyObject*>name
        factory = original.default_factory if plain_kind == OF_DEFAULT_DICT else None
        if "<" in getattr(factory, "__qualname__", ""):  # a lambda or a local function, which pickle cannot name
            factory = ByReference(factory)
        self.put(factory, True)
        cdef int64_t position, first = tell(self.sink)
        cdef PyObject* key_pointer
        cdef PyObject* value_pointer
        cdef uint64_t digest = 0
        cdef bint aliased
        for i in range(count):
            if PyDict_GET_SIZE(mapping) != count or not PyDict_Next(mapping, &at, &key_pointer, &value_pointer):
                self.path.refuse_change(original)
            aliased = refcount(value_pointer) > (1 if mapping is original else 2)  # a copy adds one
            key, value = <object>key_pointer, <object>value_pointer
            self.estimate_size(first, i, count)
            position = tell(self.sink)
            store_position(index.data + POSITION * i, position)
            step.move = INTO_KEY
            if slots:
                digest = stable_hash(key)
                prefetch(table + SLOT * first_slot(digest, slots))
            self.put_key(key)
            step.move, step.name = INTO_ITEM, key_pointer
            if is_flat:
                self.put(value, aliased)
            else:
                self.put_item(value, aliased, lazy_items)
            if slots:
                insert(table, slots, digest, position)
        self.path.depth -= 1
        return index.commit()


cdef object in_order(mapping):
    """A dict whose own order is the mapping's. An OrderedDict keeps its order apart from its entries."""
    cdef Py_ssize_t at = 0
    cdef PyObject* stored
    if type(mapping) is OrderedDict:
        for key in mapping:
            if not PyDict_Next(mapping, &at, &stored, NULL) or stored != <PyObject*>key:
                return dict(mapping.items())
    return mapping
