"""Splits a table's text into rows and cells, and checks its quotation marks.

All indices are into the data that a method is given.
"""

cimport cython
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memchr, memcmp, memcpy

from onecopy._format.encode.utf8 cimport CR, LF, SPACE, after_line_end, find_break, find_byte, skip_spaces

cdef enum:
    STRIDE = 1 << 12  # bytes after which `whole_rows` looks for the start of a row again
    SHORT_COPY = 32  # bytes; a copy of a fixed size needs no call

cdef struct Cell:
    const uint8_t* start  # with its quotation marks
    const uint8_t* end  # NULL if the last of those is missing
    bint is_quoted, has_doubled_marks, ends_row


class StrayQuote(Exception):
    """Text follows a cell's closing quotation mark. Its argument is the row's index."""


class Ragged(Exception):
    """A row has too many cells or too few. Its arguments are its index and their number."""


cdef inline bint is_line_end(uint8_t byte) noexcept nogil:
    return byte == LF or byte == CR


@cython.final
cdef class Splitter:
    """`quote` is empty if cells are never quoted. With `is_spaced`, the spaces before a cell are no part of it."""

    cdef bytes owner
    cdef const uint8_t* sep
    cdef int64_t sep_size
    cdef int quote
    cdef bint is_spaced

    def __cinit__(self, bytes sep not None, bytes quote not None, bint is_spaced):
        self.owner, self.sep, self.sep_size = sep, sep, len(sep)
        self.quote, self.is_spaced = quote[0] if quote else -1, is_spaced

    cdef inline bint has_sep(self, const uint8_t* at, const uint8_t* end) noexcept nogil:
        if end - at < self.sep_size or at[0] != self.sep[0]:
            return False
        return self.sep_size == 1 or memcmp(at, self.sep, self.sep_size) == 0

    cdef inline const uint8_t* take_cell(self, const uint8_t* at, const uint8_t* end, Cell* cell) noexcept nogil:
        """Returns the start of the next cell or row, or NULL if the quotation marks are wrong."""
        while self.is_spaced and at < end and at[0] == SPACE:
            at += 1
        cell.start, cell.end, cell.is_quoted = at, NULL, at < end and at[0] == self.quote
        cell.has_doubled_marks = False
        if cell.is_quoted:
            while at < end and at[0] == self.quote:
                cell.has_doubled_marks = at != cell.start
                at = find_byte(at + 1, end, self.quote)
                if at == end:
                    return NULL
                at += 1
        else:
            at = find_break(at, end, self.sep[0])
            while at < end and not is_line_end(at[0]) and not self.has_sep(at, end):
                at = find_break(at + 1, end, self.sep[0])
        cell.end, cell.ends_row = at, at == end or is_line_end(at[0])
        if end - at >= 3 and at[0] == CR and at[1] == CR and at[2] == LF:
            return at + 3  # as Python's csv module writes on Windows, unless it is given newline=""
        if cell.ends_row:
            return after_line_end(at, end)
        return at + self.sep_size if self.has_sep(at, end) else NULL

    cdef const uint8_t* take_row(self, const uint8_t* at, const uint8_t* end, Cell* cell) noexcept nogil:
        while True:
            at = self.take_cell(at, end, cell)
            if at == NULL or cell.ends_row:
                return at

    cdef inline bint starts_cell(self, const uint8_t* at, const uint8_t* earliest) noexcept nogil:
        while self.is_spaced and at > earliest and at[-1] == SPACE:
            at -= 1
        if at == earliest or is_line_end(at[-1]):
            return True
        return at - earliest >= self.sep_size and self.has_sep(at - self.sep_size, at)

    def whole_rows(
        self, bytes data not None, Py_ssize_t start, Py_ssize_t stop, bint seeks_rows=False, bint has_one_column=False
    ):
        """The index after the last whole row, where `stop` follows a line. It visits only the quoted cells.

        Then, with `seeks_rows`, the index of the first one that may really be several rows between two stray marks,
        or -1. And whether any has doubled marks.
        """
        cdef const uint8_t* base = data
        cdef const uint8_t* end = base + stop
        cdef const uint8_t* row = base + start  # the start of some earlier row
        cdef const uint8_t* at = row
        cdef const uint8_t* outside = row  # where the last quoted cell ended
        cdef const uint8_t* back
        cdef Cell cell
        cdef Py_ssize_t doubtful = -1
        cdef bint has_doubled_marks = False
        if self.quote < 0:
            return stop, -1, False
        with nogil:
            while at != NULL:
                at = <const uint8_t*>memchr(at, self.quote, end - at)
                if at == NULL:
                    row = end
                elif not self.starts_cell(at, outside):
                    at += 1
                else:
                    back = at
                    while at - row > STRIDE and back > outside and not is_line_end(back[-1]):
                        back -= 1
                    if at - row > STRIDE and is_line_end(back[-1]):
                        row = back
                    outside = at = self.take_cell(at, end, &cell)
                    has_doubled_marks |= at != NULL and cell.has_doubled_marks
                    if seeks_rows and doubtful < 0 and at != NULL and memchr(cell.start, LF, cell.end - cell.start):
                        if has_one_column or memchr(cell.start, self.sep[0], cell.end - cell.start):
                            doubtful = cell.start - base
            while row < end:
                at = self.take_row(row, end, &cell)
                if at == NULL:
                    break
                row = at
        if row < end and cell.end != NULL:
            raise StrayQuote(row - base)
        return row - base, doubtful, has_doubled_marks

    def row_at(self, bytes data not None, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t most):
        """The row at `start`, for a sample or a message. None if its quotation marks are wrong.

        It is the first `most` cells without those, the number of all, whether a space follows each delimiter, and the
        index of the next row.
        """
        cdef const uint8_t* base = data
        cdef const uint8_t* at = base + start
        cdef Cell cell
        cdef Py_ssize_t count = 0, spaced = 0
        cdef list cells = []
        while count == 0 or not cell.ends_row:
            spaced += count and at < base + stop and at[0] == SPACE
            at = self.take_cell(at, base + stop, &cell)
            if at == NULL:
                return None
            if count < most:
                text = (cell.start + cell.is_quoted)[: cell.end - cell.start - 2 * cell.is_quoted]
                cells.append(text.replace(2 * cell.start[:1], cell.start[:1]) if cell.is_quoted else text)
            count += 1
        return cells, count, 0 < spaced == count - 1, at - base


@cython.final
cdef class Rows:
    """Goes over whole rows, each as `width` cells. Only the first `named` cells must be there."""

    def __cinit__(
        self, Splitter splitter not None, bytes data not None, Py_ssize_t start, Py_ssize_t stop,
        int64_t width, int64_t named, bint keeps_blanks,
    ):
        self.splitter, self.data, self.base = splitter, data, data
        self.at, self.end, self.start, self.first_dropped = self.base + start, self.base + stop, -1, -1
        self.width, self.named, self.keeps_blanks = width, named, keeps_blanks
        self.cells, self.unquoted = <Span*>calloc(width, sizeof(Span)), <uint8_t*>malloc(stop - start + 1)
        if self.cells == NULL or self.unquoted == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.cells)
        free(self.unquoted)

    def next_cell(self, Py_ssize_t column):
        """Move to the next row, and return one of its cells."""
        if not 0 <= column < self.width or not self.advance():
            raise IndexError(column)
        return self.cells[column].start[: self.cells[column].end - self.cells[column].start]

    cdef bint advance(self) except -1 nogil:
        """Move to the next row, if there is one. `,,` is a spreadsheet's blank line, or a row of missing values."""
        cdef const uint8_t* at = self.at
        cdef uint8_t* unquoted
        cdef int64_t i, start, count, filled
        cdef Cell cell
        cdef Span text
        while at < self.end:
            start, unquoted, count, filled = at - self.base, self.unquoted, 0, 0
            while count == 0 or not cell.ends_row:
                at = (<Splitter>self.splitter).take_cell(at, self.end, &cell)
                if at == NULL:
                    with gil:
                        raise StrayQuote(start)
                text = Span(cell.start + cell.is_quoted, cell.end - cell.is_quoted)
                if cell.has_doubled_marks:
                    text.start, unquoted = unquoted, undouble(text, cell.start[0], unquoted)
                    text.end = unquoted
                if count < self.width:
                    self.cells[count] = text
                count += 1
                filled = filled if skip_spaces(text.start, text.end) == text.end else count
            self.at = at
            if filled or (count == self.width and (self.keeps_blanks or (count == 1 and cell.is_quoted))):
                if filled > self.width or count < self.named:
                    with gil:
                        raise Ragged(start, count)
                for i in range(count, self.width):
                    self.cells[i] = Span(at, at)
                self.start = start
                return True
            if self.first_dropped < 0 and count == self.width:
                self.first_dropped = start
        return False


cdef inline uint8_t* undouble(Span text, uint8_t mark, uint8_t* out) noexcept nogil:
    """Copy the text with one mark for each pair, and return the copy's end."""
    cdef const uint8_t* found
    cdef int64_t size
    while text.start < text.end:
        found = find_byte(text.start, text.end, mark)
        size = found - text.start + (found < text.end)
        if size <= SHORT_COPY <= text.end - text.start:
            memcpy(out, text.start, SHORT_COPY)
        else:
            memcpy(out, text.start, size)
        text.start, out = text.start + size + (found < text.end), out + size
    return out
