"""Writes a store that stands alone, from values that need not fit in memory: streams and shared collections."""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t

from onecopy._format.pytypes.shared_object cimport SharedObject
from onecopy._format.wire.array_layout cimport MAX_AXES, Layout, measure, put_layout
from onecopy._format.wire.cpython cimport refcount
from onecopy._format.wire.key_hash cimport NO_HASH, stable_hash
from onecopy._format.wire.key_table cimport SLOT, insert, slots_for
from onecopy._format.wire.ndarray cimport describe, plain_itemsize
from onecopy._format.wire.sink cimport Window, tell
from onecopy._format.wire.tags cimport (
    ARRAY_POSITION, INLINE, LAZY_COUNT, LAZY_DICT, LAZY_END, LAZY_HEADER, LAZY_LIST, OF_DICT, OF_LIST, OF_TUPLE,
    POSITION, UNPACKED, load_position, store_position,
)
from onecopy._format.write.state.error_path cimport INTO_ATTRIBUTE, INTO_ITEM, INTO_KEY, Step, descend
from onecopy._format.write.state.identity_table cimport IdentityTable
from onecopy._format.write.state.position_buffer cimport PositionBuffer
from onecopy._format.write.store_writer cimport StoreWriter

from itertools import chain
from math import prod
from mmap import PAGESIZE

from onecopy import _thresholds
from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.pytypes.kinds import DICT_TYPES
from onecopy._format.write import stream_values

cdef Py_ssize_t FEW = _thresholds.FEW
cdef Py_ssize_t MANY = _thresholds.MANY
cdef int64_t GIANT_WEIGHT = _thresholds.GIANT_WEIGHT
cdef int64_t PAGE_ALIGNED_ARRAY = _thresholds.PAGE_ALIGNED_ARRAY

cdef int64_t HEAD_WEIGHT = 2 * GIANT_WEIGHT  # of the first items, which decide whether all are records
cdef object Rows = stream_values.Rows, Objects = stream_values.Objects
cdef object Written = stream_values.Written, Chunks = stream_values.Chunks


cdef class StreamWriter(StoreWriter):
    """Adds streams and shared collections to StoreWriter, and holds nothing by reference.

    Its rules also have `reopened(collection)`, which returns a key for the contents and the collection to read.
    """

    cdef dict copied  # the position of each shared collection that has been written, by its key

    def __cinit__(self, *args):
        self.copied = {}

    cdef int64_t referenced_number(self, obj) except -1:
        return self.path.refuse(obj, "it has a meaning only in this process. Replace it with plain data")

    cdef int put_compound(self, obj, bint aliased, bint large) except -1:
        cls = type(obj)
        if cls is dict or cls is list:
            return StoreWriter.put_compound(self, obj, aliased, large)
        if cls is Rows:
            return self.put_stream(obj, iter(obj.items), OF_LIST)
        if cls is Objects:
            start = tell(self.sink)
            self.put_object_head(obj.dtype, obj.shape, prod(obj.shape))
            self.put_stream(obj, iter(obj.items), OF_LIST)
            return self.sink.patch_position(start + LAZY_END, tell(self.sink))
        if cls is Written:
            obj.write(self)
            return 0
        if cls is Chunks:
            return self.put_chunks(obj)
        if isinstance(obj, SharedObject):
            return self.put_shared(obj)
        return StoreWriter.put_compound(self, obj, aliased, large)

    cdef int put_shared(self, collection) except -1:
        """Copy a shared collection item by item, or link to its earlier copy."""
        key, collection = self.rules.reopened(collection)
        if key in self.copied:
            return self.back_references.put_link(self.copied[key])
        self.copied[key] = tell(self.sink)
        if type(collection) is SharedDict:
            items = iter(collection.items())
            return self.put_stream(collection, items, OF_DICT + DICT_TYPES.index(collection._type()))
        return self.put_stream(collection, iter(collection), OF_TUPLE if collection._type() is tuple else OF_LIST)

    cdef tuple peek(self, items, bint keyed):
        """Take the first items from the iterator. Returns them, and whether the items are to be lazy in turn."""
        cdef int64_t weight = 0
        cdef list head = [], values = []
        for item in items:
            head.append(item)
            value = item[1] if keyed else item
            values.append(value)
            weight += self.weigher.weigh(value)
            if weight > HEAD_WEIGHT or len(head) == MANY:
                break
        return head, self.weigher.holds_large_items(dict(enumerate(values)) if keyed else values, len(values))

    cdef int put_stream(self, stream, items, int plain_kind) except -1:
        """Write a lazy collection from an iterator. Its length is not known, so the index follows the items."""
        cdef int64_t start = tell(self.sink)
        cdef int deepest = self.path.deepest
        cdef bint keyed = plain_kind >= OF_DICT
        cdef Step* step = descend(self.path, stream)
        cdef PositionBuffer positions = PositionBuffer()
        outer_members = self.lazy_members
        self.put_header(LAZY_DICT if keyed else LAZY_LIST, plain_kind, UNPACKED, 0, 0)
        self.put_entries(items, keyed, isinstance(stream, SharedObject), positions, step)
        self.put_index(stream, start, positions, keyed, step)
        self.path.depth -= 1
        self.lazy_members, self.path.deepest = outer_members, deepest
        return self.sink.patch_position(start + LAZY_END, tell(self.sink))

    def extend(self, items, PositionBuffer positions not None):
        """Write more items of a lazy list that an `Output` has open."""
        self.put_entries(iter(items), False, False, positions, descend(self.path, items))
        self.path.depth -= 1

    cdef int put_entries(self, items, bint keyed, bint is_decoded, PositionBuffer positions, Step* step) except -1:
        cdef bint large
        cdef IdentityTable outer_written = self.back_references.written
        outer_small = self.back_references.small
        head, large = self.peek(items, keyed)
        self.lazy_members = {} if len(head) > FEW else None
        self.back_references.written, self.back_references.small = IdentityTable(), []
        for item in chain(drained(head), items):
            step.move = INTO_KEY if keyed else positions.count
            positions.add(tell(self.sink))
            if keyed:
                key, item = item
                self.put_key(key)
                step.move, step.name = INTO_ITEM, <PyObject*>key
            # A freshly decoded item has a second reference only if it leads back to itself.
            self.put_item(item, is_decoded and refcount(<PyObject*>item) > 1, large)
            # No later item can refer to this one's parts, and the tables would keep them all alive.
            if self.back_references.written.count or self.collections.count or self.weigher.has_memories():
                self.forget_item()
        self.back_references.written, self.back_references.small = outer_written, outer_small
        return 0

    cdef int forget_item(self) except -1:
        self.back_references.written.clear()
        self.weigher.forget()
        return self.collections.clear()

    cdef int put_index(self, stream, int64_t start, PositionBuffer positions, bint keyed, Step* step) except -1:
        """Write what follows the items, and complete the header."""
        cdef int64_t index = tell(self.sink), count = positions.count, slots = 0
        cdef int64_t table = index + POSITION * count
        cdef uint8_t fields[4 * POSITION]
        cdef Window written
        positions.write_to(self.sink)
        if keyed and all(stable_hash(key) != NO_HASH for key in stream):
            slots = slots_for(count)
            self.sink.reserve(SLOT * slots).commit()
            self.sink.flush()
            written = self.sink.window(index, tell(self.sink) - index)
            index_keys(stream, written.data, count, slots)
            written.commit()
        if keyed:
            name = "default_factory"
            step.move, step.name = INTO_ATTRIBUTE, <PyObject*>name
            self.put(getattr(stream, name, None), True)
        for i, field in enumerate((count, index, table, slots)):
            store_position(fields + POSITION * <int>i, field)
        return self.sink.patch(start + LAZY_COUNT, fields, LAZY_HEADER - LAZY_COUNT)

    cdef int put_chunks(self, chunks) except -1:
        """Write an array from a `Chunks`, one part at a time."""
        cdef Layout layout, part_layout
        cdef int axis
        cdef const uint8_t* lowest
        cdef int64_t descriptor = tell(self.sink)
        layout.flags, layout.position, layout.axes = INLINE, 0, len(chunks.shape)
        layout.dtype, layout.itemsize = self.constant(chunks.dtype), plain_itemsize(chunks.dtype)
        if layout.axes > MAX_AXES or not layout.itemsize:
            raise ValueError(f"an array of {layout.axes} axes of {chunks.dtype} cannot be stored")
        stride = chunks.dtype.itemsize
        for axis in range(layout.axes) if chunks.fortran else range(layout.axes - 1, -1, -1):
            layout.shape[axis], layout.strides[axis] = chunks.shape[axis], stride
            stride *= chunks.shape[axis]
        if not measure(&layout):
            raise ValueError(f"an array of shape {chunks.shape} is beyond any memory")
        put_layout(self.sink, &layout)
        self.sink.pad(PAGESIZE if layout.span >= PAGE_ALIGNED_ARRAY else 16, 0)
        cdef int64_t end = tell(self.sink) + layout.span
        self.sink.patch_position(descriptor + ARRAY_POSITION, tell(self.sink))
        self.sink.expected = end
        self.sink.will_reach(end)  # fail now, and not when memory is full
        for part in chunks.parts:
            lowest = describe(part, &part_layout)
            self.sink.put(lowest, part_layout.span)
        if tell(self.sink) != end:
            raise ValueError(f"the elements do not fill an array of shape {chunks.shape}")
        return 0


cdef int index_keys(mapping, uint8_t* index, int64_t count, int64_t slots) except -1:
    """Fill the empty hash table that follows `index`, for a mapping whose keys are distinct."""
    cdef int64_t i = 0
    for key in mapping:
        insert(index + POSITION * count, slots, stable_hash(key), load_position(index + POSITION * i))
        i += 1
    return 0


def drained(list items):
    """Yield the items, and remove each from the list so that it can be freed."""
    items.reverse()
    while items:
        yield items.pop()
