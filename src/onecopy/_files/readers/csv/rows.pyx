"""Finds where a table's rows end, checks their quotation marks, and rewrites the rows that Arrow cannot parse.

Arrow passes over a stray quotation mark, and has no long delimiters, no spaces after them and no ragged rows.
All indices are into the data that a method is given.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memchr, memcmp

from onecopy._format.encode.buffer cimport Buffer, append, append_number, release
from onecopy._format.encode.utf8 cimport CR, LF, SPACE, after_line_end, find_break, skip_spaces

cdef enum:
    STRIDE = 1 << 12  # bytes after which `whole_rows` looks for the start of a row again

cdef struct Cell:
    const uint8_t* start  # with its quotation marks
    const uint8_t* end  # NULL if the last of those is missing
    bint is_quoted, ends_row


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
        if cell.is_quoted:
            while at < end and at[0] == self.quote:  # a doubled mark stands for one
                at = <const uint8_t*>memchr(at + 1, self.quote, end - at - 1)
                if at == NULL:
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

    def whole_rows(self, bytes data not None, Py_ssize_t start, Py_ssize_t stop, bint seeks_rows):
        """The index after the last whole row, where `stop` follows a line. It visits only the quoted cells.

        With `seeks_rows` it also says whether a quoted cell has a line's end and a delimiter, and so may really be
        several rows between two stray marks.
        """
        cdef const uint8_t* base = data
        cdef const uint8_t* end = base + stop
        cdef const uint8_t* row = base + start  # the start of some earlier row
        cdef const uint8_t* at = row
        cdef const uint8_t* outside = row  # where the last quoted cell ended
        cdef const uint8_t* back
        cdef Cell cell
        cdef bint has_rows = False
        if self.quote < 0:
            return stop, False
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
                    if seeks_rows and at != NULL and memchr(cell.start, LF, cell.end - cell.start):
                        has_rows |= memchr(cell.start, self.sep[0], cell.end - cell.start) != NULL
            while row < end:
                at = self.take_row(row, end, &cell)
                if at == NULL:
                    break
                row = at
        if row < end and cell.end != NULL:
            raise StrayQuote(row - base)
        return row - base, has_rows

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

    def tidy(self, bytes data not None, Py_ssize_t start, Py_ssize_t stop, int64_t width, int64_t named, keeps_blanks):
        """Rewrite whole rows as `width` quoted cells between commas. Only the first `named` cells must be there.

        Returns that text, each row's index as a 64-bit number, and the index of the first blank row that it dropped
        and that has `width` cells, or -1. `,,` is a spreadsheet's blank line, or a row of missing values.
        """
        cdef const uint8_t* base = data
        cdef const uint8_t* at = base + start
        cdef const uint8_t* row = at
        cdef Buffer out = Buffer(NULL, 0, 0), starts = Buffer(NULL, 0, 0)
        cdef int64_t count = 0, filled, written, first_dropped = -1
        cdef bint keeps = keeps_blanks, is_ragged = False
        cdef Cell cell
        try:
            with nogil:
                while at != NULL and at < base + stop and not is_ragged:
                    row, written, count, filled = at, out.size, 0, 0
                    while count == 0 or not cell.ends_row:
                        at = self.take_cell(at, base + stop, &cell)
                        if at == NULL:
                            break
                        count += 1
                        filled = filled if is_blank(&cell) else count
                        if count <= width:
                            self.append_cell(&out, &cell)
                    if filled or (count == width and (keeps or (width == 1 and cell.is_quoted))):
                        is_ragged = filled > width or count < named
                        end_row(&out, width - count)
                        append_number(&starts, row - base)
                    else:
                        out.size = written
                        first_dropped = row - base if first_dropped < 0 and count == width else first_dropped
            if at == NULL:
                raise StrayQuote(row - base)
            if is_ragged:
                raise Ragged(row - base, count)
            if not out.size:
                return b"", b"", first_dropped
            return out.data[: out.size], starts.data[: starts.size], first_dropped
        finally:
            release(&out)
            release(&starts)

    cdef int append_cell(self, Buffer* out, const Cell* cell) except -1 nogil:
        cdef uint8_t mark = self.quote if self.quote >= 0 else 34
        cdef const uint8_t* at = cell.start
        cdef const uint8_t* inner
        if cell.is_quoted:
            append(out, at, cell.end - at)
            return append(out, b",", 1)
        append(out, &mark, 1)
        while True:
            inner = <const uint8_t*>memchr(at, mark, cell.end - at)
            append(out, at, (cell.end if inner == NULL else inner + 1) - at)
            append(out, &mark, 1)
            if inner == NULL:
                return append(out, b",", 1)
            at = inner + 1


cdef inline bint is_blank(const Cell* cell) noexcept nogil:
    return skip_spaces(cell.start + cell.is_quoted, cell.end - cell.is_quoted) == cell.end - cell.is_quoted


cdef int end_row(Buffer* out, int64_t missing) except -1 nogil:
    cdef int64_t i
    for i in range(missing):
        append(out, b",", 1)
    out.data[out.size - 1] = LF
    return 0
