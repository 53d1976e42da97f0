from libc.stdint cimport int64_t

from onecopy._format.read.reader cimport read
from onecopy._format.read.source cimport ReadState, Source

cdef object read_tracked(Source source, ReadState* reading)
cdef object read_at(Source source, int64_t position)
cdef object read_plain(Source source, int64_t position, session)
cdef object watched_default(Source source, int64_t position, factory)
cdef int note_gather(Source source) except -1
cdef bint is_due_a_read(Source source) except -1
cdef void watch_next(Source source, Py_ssize_t reads) noexcept


cdef inline object read_record(Source source, ReadState* reading):
    """The record at the cursor, as the store's mode has it. The cursor is left anywhere."""
    source.countdown -= 1
    return read(source, reading) if source.countdown > 0 else read_tracked(source, reading)
