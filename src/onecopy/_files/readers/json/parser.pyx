"""What the reader asks of a window on JSON text: a run of members, one value, or a part of a long string."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memchr

from onecopy._files.readers.json.tape cimport (
    NO_COMMA, TOO_MANY_DIGITS, UNTERMINATED, Parser, Token, fail, skip_white, take_key, take_value, unescape,
)
from onecopy._files.readers.json.values cimport Survey, add_to_survey, has_lazy_items, put_item, weight_of
from onecopy._format.encode.block cimport Block, Encoder, check_text, put_key, start_item
from onecopy._format.encode.buffer cimport append
from onecopy._format.encode.utf8 cimport CR, LF, SPACE, TAB, is_continuation, space_at, starts_with_bom
from onecopy._format.wire.tags cimport MAX_DEPTH, UTF8

import sys

from onecopy import _thresholds

cdef int64_t FEW = _thresholds.FEW

cdef enum:
    LOOKAHEAD = 16  # bytes: a token that ends so near the window's end may go on, as `12` does in `12.5`

TOO_DEEP = "Nested too deep"
FAULTS = (  # by Fault
    "Expecting value",
    "Expecting ',' delimiter",
    "Expecting ':' delimiter",
    "Expecting property name enclosed in double quotes",
    "Unterminated string starting",
    "Invalid control character",
    "Invalid \\escape",
    "Invalid \\uXXXX escape",
    "Too many digits for sys.get_int_max_str_digits()",
    TOO_DEEP,
)


class Invalid(Exception):
    """Its arguments are the fault's words, its index in the window, and whether the text ends inside the value."""


cdef inline const uint8_t* skip_blank(const uint8_t* at, const uint8_t* end, bint crosses_lines) noexcept nogil:
    """Pass what `str.strip` removes, and the byte order marks that files keep when they are joined."""
    cdef int size = 1
    while at < end and size and (crosses_lines or (at[0] != LF and at[0] != CR)):
        size = 3 if crosses_lines and starts_with_bom(at, end) else space_at(at, end)
        at += size
    return at


@cython.final
cdef class Window:
    """A part of a file's text. Indices are into `data`, and `depth` containers are open around them.

    `closing` is the bracket that ends the innermost of those, or nothing for the lines of a JSON Lines file.
    """

    cdef bytes data
    cdef const uint8_t* start
    cdef Parser parser
    cdef bint is_last, is_keyed
    cdef uint8_t closing
    cdef int depth

    def __cinit__(self, bytes data not None, bint is_last, bint has_lines, bytes closing not None, int depth):
        self.data, self.start, self.is_last, self.depth = data, data, is_last, depth
        self.closing, self.is_keyed = closing[0] if closing else 0, closing == b"}"
        self.parser.end = self.start + len(data)
        self.parser.spaces = <uint64_t>1 << SPACE | 1 << TAB | (0 if has_lines else 1 << LF | 1 << CR)
        self.parser.most_digits = getattr(sys, "get_int_max_str_digits", int)()
        self.parser.tape = <Token*>malloc(sizeof(Token) * (len(data) // 2 + MAX_DEPTH + 4))  # mostly never touched
        self.parser.unescaped = <uint8_t*>malloc(len(data) + 1)
        if self.parser.tape == NULL or self.parser.unescaped == NULL:
            raise MemoryError()

    def __dealloc__(self):
        free(self.parser.tape)
        free(self.parser.unescaped)

    cdef const uint8_t* place(self, Py_ssize_t index) except NULL:
        if not 0 <= index <= len(self.data):
            raise IndexError(index)
        self.parser.next, self.parser.unescaped_end = self.parser.tape, self.parser.unescaped
        return self.start + index

    cdef const uint8_t* take_member(self, const uint8_t* at) noexcept nogil:
        """Parse a member to an empty tape. Returns the place of the comma, bracket or line end that follows it."""
        cdef Parser* parser = &self.parser
        parser.next, parser.unescaped_end = parser.tape, parser.unescaped
        at = skip_white(parser, at)
        if self.is_keyed:
            at = take_key(parser, at)
        if at != NULL:
            at = take_value(parser, at, self.depth)
        if at == NULL:
            return NULL
        if self.closing:
            at = skip_white(parser, at)
            return at if at[0] == c"," or at[0] == self.closing else fail(parser, NO_COMMA, at)
        at = skip_blank(at, parser.end, False)
        return at if at[0] == LF or at[0] == CR or (at == parser.end and self.is_last) else fail(parser, NO_COMMA, at)

    cdef inline const uint8_t* next_member(self, const uint8_t* at, const uint8_t* stop) noexcept nogil:
        """`at` follows a comma, or a line."""
        return at if self.closing else skip_blank(at, stop, True)

    cdef inline bint is_cut_short(self) noexcept nogil:
        """Whether the fault may only be that the window ends."""
        return not self.is_last and self.parser.end - self.parser.reached < LOOKAHEAD

    def put_members(self, Py_ssize_t start, Py_ssize_t stop, Block block not None, bint are_lazy):
        """Encode the members that start before `stop`, as far as they are whole and valid.

        Returns the index of the next one or, with True, the index after the closing bracket.
        """
        cdef const uint8_t* limit = self.place(stop)
        cdef const uint8_t* at = self.next_member(self.place(start), limit)
        cdef const uint8_t* end
        cdef const Token* tape = self.parser.tape
        cdef Encoder* encoder = &block.encoder
        cdef bint is_closed = False
        encoder.allows_surrogates = True
        with nogil:
            while at < limit and not is_closed:
                end = self.take_member(at)
                if end == NULL:
                    break
                start_item(encoder)
                if self.is_keyed:
                    put_key(encoder, tape.payload.text, tape.size)
                put_item(encoder, tape + self.is_keyed, are_lazy, end - at, self.depth)
                is_closed = self.closing and end[0] == self.closing
                at = self.next_member(end + (self.closing != 0), limit)
        return at - self.start, is_closed

    def survey(self, Py_ssize_t start):
        """Judge by the first members. Returns whether all are to be lazy, and the average size of their text."""
        cdef const uint8_t* at = self.next_member(self.place(start), self.parser.end)
        cdef const uint8_t* end
        cdef Survey survey = Survey(0, 0, False)
        with nogil:
            while at < self.parser.end and survey.count <= 4 * FEW:
                end = self.take_member(at)
                if end == NULL:
                    survey.weight += weight_of(self.parser.tape + self.is_keyed, self.parser.next)
                    survey.count += 1
                    break
                add_to_survey(&survey, self.parser.tape + self.is_keyed, self.parser.next, self.is_keyed)
                at = self.next_member(end + (self.closing != 0), self.parser.end)
                if self.closing and end[0] == self.closing:
                    break
        return has_lazy_items(&survey, self.is_keyed), (at - self.start - start) // max(survey.count, 1)

    def find_cut(self, Py_ssize_t start, bint is_guess):
        """The index at which the last member starts, which the window cuts short, or after the closing bracket.

        With `is_guess`, `start` may be anywhere. Members are then tried after one comma after another, until a run of
        them reaches the window's end. That is right unless one member began before `start` and ends after the window.
        Returns 0 if no member is whole.
        """
        cdef const uint8_t* at = self.place(start)
        cdef const uint8_t* end
        cdef bint must_search = is_guess, has_member = False
        with nogil:
            while True:
                if must_search:
                    at = <const uint8_t*>memchr(at, c",", self.parser.end - at)
                    if at == NULL:
                        has_member = False
                        break
                    at, must_search, has_member = at + 1, False, False
                end = self.take_member(at)
                if end != NULL:
                    at, has_member, must_search = end + 1, True, end[0] == self.closing
                    if must_search and not is_guess:
                        break
                elif not is_guess or self.is_cut_short():
                    break
                else:
                    at, must_search = self.parser.fault_at, True
        return at - self.start if has_member else 0

    def put_value(self, Py_ssize_t start, Block block not None, bint is_lazy, bint is_key=False):
        """Encode one value. Returns the index after it, or else None and the weight of what the window has of it."""
        cdef const uint8_t* at = self.place(start)
        cdef const uint8_t* end
        cdef const Token* tape = self.parser.tape
        cdef Encoder* encoder = &block.encoder
        encoder.allows_surrogates = True
        with nogil:
            end = take_value(&self.parser, at, self.depth)
        if end == NULL and not self.is_cut_short():
            self.raise_fault()
        if end == NULL or (not self.is_last and self.parser.end - end < LOOKAHEAD):
            return None, weight_of(tape, self.parser.next)
        with nogil:
            if is_key and tape.kind == UTF8:
                put_key(encoder, tape.payload.text, tape.size)
            else:
                put_item(encoder, tape, is_lazy, end - at, self.depth)
        return end - self.start, 0

    def put_characters(self, Py_ssize_t start, Block block not None):
        """Append the UTF-8 of a string that is open. Returns the index that it reached, and whether that ends it."""
        cdef const uint8_t* at = self.place(start)
        cdef const uint8_t* limit = self.parser.end if self.is_last else max(self.parser.end - LOOKAHEAD, at)
        cdef int i
        for i in range(3):
            limit -= limit > at and is_continuation(limit[0])
        with nogil:
            at = unescape(&self.parser, at, limit)
        if at == NULL:
            self.raise_fault()
        if at[0] != 34 and (at < limit or self.is_last):
            raise Invalid(FAULTS[UNTERMINATED], None, at == self.parser.end)
        cdef int64_t size = self.parser.unescaped_end - self.parser.unescaped
        with nogil:
            check_text(self.parser.unescaped, size, True)
            append(&block.encoder.out, self.parser.unescaped, size)
        return at - self.start + (at[0] == 34), at[0] == 34

    def skip_white(self, Py_ssize_t start):
        return skip_white(&self.parser, self.place(start)) - self.start

    def skip_blank(self, Py_ssize_t start, bint crosses_lines):
        return skip_blank(self.place(start), self.parser.end, crosses_lines) - self.start

    cdef int raise_fault(self) except -1:
        cdef bint is_at_end = self.parser.reached == self.parser.end and self.parser.fault != TOO_MANY_DIGITS
        raise Invalid(FAULTS[self.parser.fault], self.parser.fault_at - self.start, is_at_end)
