"""Goes over a chunk's cells. It notes what they show of their columns' types, and encodes them."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp

from onecopy._files.readers.csv.numbers cimport (
    BOOL, NOT_POINT, NUMBER, WORD, Number, flags_of, take_bool, take_number,
)
from onecopy._files.readers.csv.rows cimport Rows, Span
from onecopy._format.encode.block cimport Block, Encoder, put_byte, put_float, put_int, put_text, start_item
from onecopy._format.encode.buffer cimport append
from onecopy._format.encode.digits cimport fits_int64, put_big_int, to_double, to_int64
from onecopy._format.encode.utf8 cimport is_digit, skip_spaces, starts_with_bom, take_char, trim_spaces
from onecopy._format.wire.tags cimport FALSE, NONE

cdef extern from "Python.h":
    int Py_UNICODE_TODECIMAL(Py_UCS4) nogil  # only looks in a table

cdef enum Kind:
    UNUSED
    TEXT
    INT
    FLOAT
    FLAG

cdef enum:
    LONGEST_NUMBER = 4096  # characters
    MANY_WORDS = 256  # a column with so many more words than numbers has nothing left to show

cdef struct Field:
    Kind kind
    uint8_t mark
    Py_ssize_t source  # the number of its column in the file
    bint is_asked  # whether dtype= gave its kind

# A row of the array in which the caller gets a chunk's findings.
cdef struct Findings:
    int64_t flags, words, numbers

KINDS = {None: UNUSED, str: TEXT, int: INT, float: FLOAT, bool: FLAG}


@cython.final
cdef class RowEncoder:
    """`fields` has (source, type, mark, is_asked) for every column, in the records' order. None is no type.

    `prefix` and `suffix` are the encoded bytes around a row's cells. `header` has the stripped cells of the header.
    A row that equals it says nothing of the columns' types, unless `is_header_numeric`.
    """

    cdef Field* fields
    cdef Py_ssize_t width
    cdef bytes prefix, suffix
    cdef tuple header
    cdef Span* header_cells
    cdef bint keeps_headers, is_header_numeric

    def __cinit__(
        self, list fields, bytes prefix not None, bytes suffix not None, list header, bint keeps_headers,
        bint is_header_numeric,
    ):
        cdef Py_ssize_t i
        self.width, self.prefix, self.suffix = len(fields), prefix, suffix
        self.keeps_headers, self.is_header_numeric = keeps_headers, is_header_numeric
        self.fields = <Field*>calloc(self.width, sizeof(Field))
        self.header, self.header_cells = tuple(header), <Span*>calloc(len(header) + 1, sizeof(Span))
        if self.fields == NULL or self.header_cells == NULL:
            raise MemoryError()
        for i, (source, cls, mark, is_asked) in enumerate(fields):
            self.fields[i] = Field(KINDS[cls], ord(mark), source, is_asked)
        for i, cell in enumerate(self.header):
            self.header_cells[i].start = <const uint8_t*><char*>cell
            self.header_cells[i].end = self.header_cells[i].start + len(cell)

    def __dealloc__(self):
        free(self.fields)
        free(self.header_cells)

    def encode(self, Rows rows not None, Block block, int64_t[:, ::1] findings not None):
        """`findings` has a row for each column, whose flags say what is known already.

        Without a block, or after a cell that does not have its type, nothing is written. Returns the index of that
        cell's row and its column, or None. And the index of the first row that equals the header, or -1.
        """
        cdef Encoder* encoder = NULL if block is None else &block.encoder
        cdef Findings* found = <Findings*>&findings[0, 0]
        cdef const uint8_t* prefix = self.prefix
        cdef const uint8_t* suffix = self.suffix
        cdef int64_t prefix_size = len(self.prefix), suffix_size = len(self.suffix)
        cdef int64_t i, failed_row = -1, failed_column = -1, header_row = -1
        cdef const Field* field
        cdef bint is_header, has_header = len(self.header) == self.width > 1
        if rows.width != self.width or findings.shape[0] != self.width or findings.shape[1] != 3:
            raise ValueError("The rows have another number of columns.")
        cdef bytes were_text = bytes([found[i].flags & WORD != 0 for i in range(self.width)])
        cdef const uint8_t* are_known = were_text
        with nogil:
            while rows.advance():
                is_header = has_header and self.is_header(rows.cells)
                if is_header:
                    header_row = rows.start if header_row < 0 else header_row
                    if not self.keeps_headers:
                        continue
                    is_header = not self.is_header_numeric
                if encoder != NULL:
                    start_item(encoder)
                    append(&encoder.out, prefix, prefix_size)
                for i in range(self.width):
                    field = self.fields + i
                    if not put_cell(
                        encoder, field, rows.cells[field.source], found + field.source,
                        is_header or are_known[field.source] or is_mostly_words(found + field.source),
                    ):
                        encoder, failed_row, failed_column = NULL, rows.start, field.source
                if encoder != NULL and suffix_size:
                    append(&encoder.out, suffix, suffix_size)
        return None if failed_row < 0 else (failed_row, failed_column), header_row

    cdef inline bint is_header(self, const Span* cells) noexcept nogil:
        cdef const uint8_t* at
        cdef const uint8_t* end
        cdef int64_t i, size
        for i in range(self.width):
            at, end, size = cells[i].start, cells[i].end, self.header_cells[i].end - self.header_cells[i].start
            at = skip_spaces(at + (3 if starts_with_bom(at, end) else 0), end)
            if trim_spaces(at, end) - at != size or memcmp(at, self.header_cells[i].start, size):
                return False
        return True


cdef inline bint is_mostly_words(const Findings* found) noexcept nogil:
    return found.flags & WORD and found.words > MANY_WORDS + found.numbers


cdef inline bint put_cell(
    Encoder* encoder, const Field* field, Span cell, Findings* found, bint is_known
) except -1 nogil:
    """Returns False if the cell does not have the field's type."""
    cdef const uint8_t* at = cell.start
    cdef const uint8_t* end = cell.end
    cdef Number number
    if encoder != NULL and field.kind == TEXT:
        put_text(encoder, at, end - at)
    if is_known and field.kind <= TEXT:
        return True
    if at < end and not (is_digit(at[0]) and is_digit(end[-1])):
        at = skip_spaces(at, end)
        end = trim_spaces(at, end)
    cdef int truth, flags = flags_of(at, end, field.mark, found.flags, &number)
    found.flags |= flags
    found.numbers += flags & NUMBER != 0
    found.words += flags & (WORD | BOOL) != 0
    if encoder == NULL or field.kind <= TEXT:
        return True
    if not flags & (NUMBER | WORD | BOOL):
        put_byte(encoder, NONE)
        return True
    if field.kind == FLAG:
        truth = at[0] - c"0" if end - at == 1 and c"0" <= at[0] <= c"1" else take_bool(at, end)
        if truth >= 0:
            put_byte(encoder, FALSE + truth)
        return truth >= 0
    if not flags & NOT_POINT << (field.mark == c","):
        return put_number(encoder, &number, field.kind)
    return field.is_asked and flags & WORD != 0 and put_as_python_reads(encoder, at, end, field.kind)


cdef inline bint put_number(Encoder* encoder, const Number* number, Kind kind) except -1 nogil:
    cdef double value
    if kind == FLOAT:
        value = number.special if number.special != 0 else to_double(&number.digits)
        put_float(encoder, -value if number.is_negative else value)
    elif number.is_float:
        return False
    elif fits_int64(&number.digits, number.is_negative):
        put_int(encoder, to_int64(&number.digits, number.is_negative))
    else:
        put_big_int(encoder, number.digits.start, number.digits.end, number.is_negative)
    return True


cdef bint put_as_python_reads(Encoder* encoder, const uint8_t* at, const uint8_t* end, Kind kind) except -1 nogil:
    """Convert a word as `int` or `float` does, with the digits of any script, and underscores between them."""
    cdef uint8_t text[LONGEST_NUMBER]
    cdef uint32_t point = 0
    cdef int size, digit, count = 0
    cdef bint needs_digit = False
    cdef Number number
    while at < end:
        size = take_char(at, end, &point)
        digit = Py_UNICODE_TODECIMAL(point) if size else -1
        if count == LONGEST_NUMBER or (digit < 0 and (size != 1 or needs_digit or point == c"," or point == 0x27)):
            return False
        needs_digit = point == c"_" and count > 0 and is_digit(text[count - 1])
        if not needs_digit:
            text[count], count = point if digit < 0 else c"0" + digit, count + 1
        at += size
    if needs_digit or not take_number(text, text + count, c".", True, &number):
        return False
    return put_number(encoder, &number, kind)
