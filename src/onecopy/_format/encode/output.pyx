"""Appends blocks to a store, inside the collections and long strings that are written a part at a time."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from onecopy._format.encode.block cimport Block, put_head
from onecopy._format.encode.buffer cimport Buffer, release
from onecopy._format.encode.constant_pool cimport ConstantPool
from onecopy._format.encode.key_index cimport index_keys
from onecopy._format.encode.lazy_header cimport store_lazy_header
from onecopy._format.wire.key_table cimport SLOT, slots_for
from onecopy._format.wire.sink cimport Sink, Window, claim, put_byte, tell
from onecopy._format.wire.tags cimport (
    DICT, LAZY_HEADER, LIST, NONE, POSITION, SHAPE, SHAPED_DICT, UNPACKED, UTF8, load_position, store_position,
)
from onecopy._format.write.state.position_buffer cimport PositionBuffer
from onecopy._format.write.store_writer cimport StoreWriter

from onecopy._format.encode.flat_writer import FlatWriter

cdef enum:
    LONGEST_COUNT = 8  # bytes; a count that is not known yet gets them all


@cython.final
cdef class Unfinished:
    """A list, a dict or a string that is open."""

    cdef int tag  # of its plain form
    cdef bint is_lazy
    cdef int64_t start
    cdef PositionBuffer positions  # of its items


@cython.final
cdef class Output:
    """Writes one value for a `StreamWriter`. Only `block` may be called from other threads."""

    cdef StoreWriter writer
    cdef Sink sink
    cdef readonly ConstantPool constants
    cdef list unfinished, spare_blocks
    cdef object flat_writer

    def __cinit__(self, StoreWriter writer not None):
        self.writer, self.sink, self.constants = writer, writer.sink, ConstantPool(writer.constants)
        self.unfinished, self.spare_blocks = [], []

    def finish(self):
        self.constants.pause()

    def depth(self):
        return len(self.unfinished)

    def block(self, bint is_flat=False):
        """An empty block, which `put` or `put_items` takes back. A flat one is for `take_items`."""
        cdef Block block = self.spare_blocks.pop() if self.spare_blocks else Block(self.constants)
        block.encoder.is_flat = is_flat
        return block

    def take_items(self, Block block not None):
        """A flat block's bytes, and the offsets of its items as 64-bit numbers."""
        cdef Buffer starts = block.encoder.starts
        items = block.content(), starts.data[: starts.size] if starts.size else b""
        block.clear()
        self.spare_blocks.append(block)
        return items

    def encoded(self, value):
        """The bytes of a Python value, which can lie anywhere in the store."""
        if self.flat_writer is None:
            self.flat_writer = FlatWriter(-1, self.sink.allow_growth, self.writer.rules)
            self.flat_writer.use_table(self.constants.number_for)
        return self.flat_writer.encode(value)

    def dict_head(self, keys):
        """The bytes that start a dict with these different keys, whose values follow. They may be many."""
        cdef Block block = self.block()
        put_head(&block.encoder, SHAPE, len(keys))
        number = self.constants.number_for(block.content() + b"".join(map(self.encoded, keys)))
        block.clear()
        put_head(&block.encoder, SHAPED_DICT, number)
        return self.take_items(block)[0]

    def open(self, cls, bint is_lazy):
        """Start a list or a dict. Or a str, whose UTF-8 is to follow in blocks."""
        cdef Unfinished value = Unfinished()
        value.tag, value.is_lazy = LIST if cls is list else DICT if cls is dict else UTF8, is_lazy
        value.start, value.positions = tell(self.sink), PositionBuffer()
        cdef int size = LAZY_HEADER if is_lazy else 1 + LONGEST_COUNT
        memset(claim(self.sink, size), 0, size)
        self.unfinished.append(value)

    def start_item(self):
        """Say that the next item, or the next key, starts here."""
        (<Unfinished>self.unfinished[-1]).positions.add(tell(self.sink))

    def put(self, Block block not None):
        """Append a block that is a part of an item."""
        cdef const int64_t* links = <const int64_t*>block.encoder.links.data
        cdef uint8_t* data = block.encoder.out.data
        cdef int64_t i, start = tell(self.sink)
        for i in range(block.encoder.links.size // 8):
            store_position(data + links[i], load_position(data + links[i]) + start)
        if block.encoder.out.size:
            self.sink.put(data, block.encoder.out.size)
        block.clear()
        self.spare_blocks.append(block)

    def put_items(self, Block block not None):
        """Append a block of whole items."""
        cdef const int64_t* starts = <const int64_t*>block.encoder.starts.data
        cdef PositionBuffer positions = (<Unfinished>self.unfinished[-1]).positions
        cdef int64_t i, start = tell(self.sink)
        for i in range(block.encoder.starts.size // 8):
            positions.add(start + starts[i])
        self.put(block)

    def put_objects(self, items):
        """Append Python values to the lazy list that is open."""
        self.constants.pause()
        self.writer.extend(items, (<Unfinished>self.unfinished[-1]).positions)
        self.constants.resume()

    def close(self):
        """End what was opened last. Returns False for a plain dict with a repeated key, which must be taken back."""
        cdef Unfinished value = self.unfinished.pop()
        cdef uint8_t header[LAZY_HEADER]
        cdef int64_t index = tell(self.sink), count = value.positions.count
        cdef int64_t distinct = count, slots = slots_for(count) if value.tag == DICT else 0
        cdef int i
        if value.is_lazy or slots:
            value.positions.write_to(self.sink)
        if slots:
            distinct = self.put_table(value.start, index, count, slots)
        if value.is_lazy:
            if slots:
                put_byte(self.sink, NONE)  # its default_factory
            store_lazy_header(header, UNPACKED, distinct, index, index + POSITION * count, slots, tell(self.sink))
            self.sink.patch(value.start, header, LAZY_HEADER)
            return True
        self.sink.truncate(index)
        cdef int64_t length = index - value.start - 1 - LONGEST_COUNT if value.tag == UTF8 else count
        header[0] = value.tag
        for i in range(LONGEST_COUNT):
            header[1 + i] = (length >> 7 * i) & 0x7F | (0x80 if i + 1 < LONGEST_COUNT else 0)
        self.sink.patch(value.start, header, 1 + LONGEST_COUNT)
        return distinct == count

    cdef int64_t put_table(self, int64_t start, int64_t index, int64_t count, int64_t slots) except -1:
        cdef Buffer scratch = Buffer(NULL, 0, 0)
        self.sink.reserve(SLOT * slots).commit()
        self.sink.flush()
        cdef Window written = self.sink.window(start, tell(self.sink) - start)
        try:
            with nogil:
                count = index_keys(written.data, start, written.data + (index - start), count, slots, &scratch)
        finally:
            release(&scratch)
            written.release()
        return count

    def mark(self):
        """The present state, for `rewind`."""
        count = (<Unfinished>self.unfinished[-1]).positions.count if self.unfinished else 0
        return tell(self.sink), len(self.unfinished), count

    def rewind(self, tuple mark not None):
        """Take back all that was written since the mark."""
        position, depth, count = mark
        del self.unfinished[depth:]
        if depth:
            (<Unfinished>self.unfinished[-1]).positions.truncate(count)
        self.sink.truncate(position)
