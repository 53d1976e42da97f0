from libc.stdint cimport int64_t

from onecopy._files.readers.json.tape cimport Token
from onecopy._format.encode.block cimport Encoder

# What decides whether a collection's items are lazy. All zeros is an empty collection's.
cdef struct Survey:
    int64_t count
    int64_t weight
    bint has_column  # whether an item is long enough to be one

cdef int64_t weight_of(const Token* first, const Token* end) noexcept nogil
cdef void add_to_survey(Survey* survey, const Token* item, const Token* end, bint is_keyed) noexcept nogil
cdef bint has_lazy_items(const Survey* survey, bint is_keyed) noexcept nogil
cdef int put_item(Encoder* encoder, const Token* item, bint is_lazy, int64_t text_size, int depth) except -1 nogil
