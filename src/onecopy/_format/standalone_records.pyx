"""Records that are written one at a time, by any process, and share only a table of constants.

The table is a count, a position for each constant, and the constants. It only grows.

A record of MAPPED_RECORD bytes or more ends in RECORD_ALIGNMENT spare ones, so that a ring can move it to where its
large arrays are aligned.
"""

from cpython.bytes cimport PyBytes_AS_STRING
from cpython.ref cimport PyObject
from libc.string cimport memcpy

from onecopy._format.batch.column cimport Column, Origin, new_column, set_stored
from onecopy._format.read.reader cimport read
from onecopy._format.read.source cimport ReadState, begin_read
from onecopy._format.wire.array_layout cimport Layout, put_layout
from onecopy._format.wire.cursor cimport Cursor
from onecopy._format.wire.ndarray cimport describe
from onecopy._format.wire.sink cimport put_byte, tell
from onecopy._format.wire.tags cimport (
    ARRAY_POSITION, INLINE, POSITION, RECORD_ALIGNMENT, TAIL, load_position, store_position,
)
from onecopy._format.write.value_writer cimport ValueWriter
from onecopy._os.atomic cimport load, store
from onecopy._shm.pinned_mapping cimport PinnedMapping

from onecopy import _thresholds
from onecopy._format.wire.ndarray import private_copy
from onecopy.errors import UnstorableError

cdef enum:
    MOST_CONSTANTS = 1 << 14
    COUNT_SIZE = 8  # bytes in the table's count
    FIRST_CONSTANT = COUNT_SIZE + POSITION * (MOST_CONSTANTS + 1) + TAIL

TABLE_SIZE = 2 << 20

cdef bytes SPARE = bytes(<int>RECORD_ALIGNMENT)
cdef int64_t MAPPED_ARRAY = _thresholds.MAPPED_ARRAY, MAPPED_RECORD = _thresholds.MAPPED_RECORD


cdef Cursor cursor_on(padded) except *:
    cdef const uint8_t* start
    cdef int64_t size
    if type(padded) is PinnedMapping:
        start, size = <const uint8_t*>(<PinnedMapping>padded).data, (<PinnedMapping>padded).size
    else:
        start, size = <const uint8_t*>PyBytes_AS_STRING(<bytes?>padded), max(len(<bytes>padded) - TAIL, 1)
    return Cursor(start, start + 1, start + size)


cdef class RecordSource(Source):
    """Decodes standalone records. Its buffer is their table of constants."""

    def __cinit__(self, *args):
        if self.view.len != TABLE_SIZE or self.view.readonly:
            raise ValueError("This is no table of constants.")
        self.whole.end -= TAIL
        self.constant_index, self.constants = self.whole.start + COUNT_SIZE, [None] * MOST_CONSTANTS

    cdef object decode_at(self, const uint8_t* start, int64_t size):
        """Decode the record of `size` bytes at `start`. TAIL more bytes must be readable."""
        cdef ReadState reading
        begin_read(&reading, self)
        reading.cursor = Cursor(start, start + 1, start + size)
        return read(self, &reading)

    def decode(self, padded):
        """Decode a record from its bytes, or from a mapping of them, which then keeps only its large arrays."""
        cdef ReadState reading
        begin_read(&reading, self)
        reading.cursor = cursor_on(padded)
        if type(padded) is not PinnedMapping:
            return read(self, &reading)
        reading.pinned = <PyObject*>padded
        record = read(self, &reading)
        (<PinnedMapping>padded).release_rest()
        return record

    def column(self, list records not None):
        """The `Column` of these records, each as `decode` takes it."""
        cdef Column column = new_column(len(records), [])
        cdef Origin origin
        cdef Cursor cursor
        cdef Py_ssize_t row
        for row in range(column.count):
            origin = Origin.__new__(Origin)
            origin.source, origin.buffer = self, records[row]
            cursor = origin.bounds = cursor_on(origin.buffer)
            column.owners.append(origin)
            set_stored(column, row, origin, &cursor, False)
        return column

    def number_for(self, bytes constant not None, dict known not None, bint is_optional, allocate):
        """Find or add a constant, with the writers' lock held. `known` is this process's view of the table.

        `allocate(start, size)` is called for each part of the table before it is first touched.
        Returns the number, or -1 for an optional constant that does not fit.
        """
        cdef uint8_t* table = <uint8_t*>self.whole.start
        cdef int64_t number, low, high, count = load(<int64_t*>table)
        cdef uint8_t* index = table + COUNT_SIZE
        for number in range(len(known), count):
            low, high = load_position(index + POSITION * number), load_position(index + POSITION * (number + 1))
            known[table[low:high]] = number
        if constant in known:
            return known[constant]
        cdef int64_t start = load_position(index + POSITION * count) if count else <int64_t>FIRST_CONSTANT
        # Optional constants, which are dicts' keys, may fill only half the table, so that classes still fit.
        cdef int divisor = 2 if is_optional else 1
        if count >= MOST_CONSTANTS // divisor or start + len(constant) + TAIL > TABLE_SIZE // divisor:
            if is_optional:
                return -1
            raise UnstorableError(
                f"The records name more than {<int>MOST_CONSTANTS // 2:,} different classes, functions and dtypes. "
                "Store plainer values."
            )
        allocate(COUNT_SIZE + POSITION * count, 2 * POSITION + TAIL)
        allocate(start, len(constant) + TAIL)
        memcpy(table + start, <char*>constant, len(constant))
        store_position(index + POSITION * count, start)
        store_position(index + POSITION * (count + 1), start + len(constant))
        store(<int64_t*>table, count + 1)
        known[constant] = count
        return count


cdef class RecordWriter(ValueWriter):
    """Encodes standalone records as bytes. It is for one thread at a time, and cannot be used after an error."""

    def __cinit__(self, *args):
        self.path.verb, self.path.remedy, self.path.root = "store", "or leave it out", "record"

    def use_table(self, number_for):
        """Number constants by `number_for(encoded_constant, is_optional)`, which returns -1 if one does not fit."""
        self.constants.shared_table = number_for

    def encode(self, record):
        put_byte(self.sink, 0)  # nothing may lie at position 0, which the reader takes for "not marked"
        self.put(record, True)
        self.back_references.written.clear()
        self.back_references.end_record()
        if tell(self.sink) >= MAPPED_RECORD:
            self.sink.put(<char*>SPARE, RECORD_ALIGNMENT)
        return self.sink.take_all()

    cdef int64_t referenced_number(self, obj) except -1:
        return self.path.refuse(obj, self.rules.objection_to(obj))

    cdef int put_array(self, array, bint aliased) except -1:
        cdef Layout layout
        cdef const uint8_t* lowest = describe(array, &layout)
        if layout.span > layout.cost:
            array = private_copy(array)
            lowest = describe(array, &layout)
        layout.dtype, layout.flags = self.constant(array.dtype), layout.flags | INLINE
        cdef int64_t descriptor = tell(self.sink)
        put_layout(self.sink, &layout)
        if layout.span >= MAPPED_ARRAY:
            self.sink.pad(RECORD_ALIGNMENT, 0)
        self.sink.patch_position(descriptor + ARRAY_POSITION, tell(self.sink))
        return self.sink.put(lowest, layout.span)
