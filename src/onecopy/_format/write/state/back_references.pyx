"""Objects that are reached more than once: written the first time, and linked to after that.

Only an object with several references can be reached twice, so only those are marked and remembered.
Within a record that keeps identity and cycles. Across records it only saves space, so small objects
are forgotten once the table is large.
"""

cimport cython
from libc.stdint cimport uint64_t

from onecopy._format.wire.sink cimport put_link, tell
from onecopy._format.wire.tags cimport AGAIN, MARKED, MAX_DEPTH, POSITION_MASK
from onecopy._format.write.state.identity_table cimport Entry

from onecopy import _thresholds

cdef Py_ssize_t SEVERAL = _thresholds.SEVERAL, LARGE_WEIGHT = _thresholds.LARGE_WEIGHT
cdef Py_ssize_t KEPT_COMMON = _thresholds.KEPT_COMMON

cdef enum:
    UNFINISHED = 0xFFFF  # in place of the height, which is kept above the position
    ALWAYS_REMEMBERED = 1024  # bytes: an object that took as many is never forgotten
    FREE_ENTRIES = 1500000  # kept in any case; they just fit a table of 32 MiB
    BYTES_PER_ENTRY = 384  # beyond those, one entry is kept for so many bytes written


@cython.final
cdef class BackReferences:
    """Writes MARKED around an aliased object, and AGAIN where it is met once more."""

    def __cinit__(self, Sink sink not None, ErrorPath path not None):
        self.sink, self.path = sink, path
        self.written, self.small = IdentityTable(), []
        self.long_texts = {}

    cdef bint put_again(self, obj) except -1:
        """Write a link if `obj` has been written before, and return whether it has."""
        cdef Entry* entry = self.written.find(obj)
        if entry == NULL:
            return False
        cdef int64_t position = entry.value & POSITION_MASK
        cdef int height = entry.value >> 48
        if height == UNFINISHED:
            if position > self.innermost_built:
                self.path.refuse(obj, "its __reduce__ needs the object itself to make it. Pass that part as state")
            self.cyclic = True
        elif self.path.depth + height > MAX_DEPTH:
            self.path.refuse_depth(obj)  # reading follows the link, however far back it leads
        else:
            self.path.deepest = max(self.path.deepest, self.path.depth + height)
        if (type(obj) is str or type(obj) is bytes) and len(obj) > LARGE_WEIGHT and position not in self.long_texts:
            if len(self.long_texts) < SEVERAL or self.text_size + len(obj) <= KEPT_COMMON:
                self.long_texts[position] = obj
                self.text_size += len(obj)
        self.put_link(position)
        return True

    cdef int put_link(self, int64_t position) except -1:
        self.earliest_link = min(self.earliest_link, position)
        return put_link(self.sink, AGAIN, position)

    cdef int open(self, obj, Mark* mark) except -1:
        """Start a MARKED value. The caller writes the contents, and then calls `close`."""
        mark[0] = Mark(tell(self.sink), self.innermost, self.innermost_built, self.path.deepest)
        self.innermost, self.path.deepest = mark.position, self.path.depth
        self.written.set(obj, mark.position | <uint64_t>UNFINISHED << 48)
        return put_link(self.sink, MARKED, 0)

    cdef int close(self, obj, Mark* mark) except -1:
        self.sink.patch_position(mark.position + 1, tell(self.sink))
        self.written.set(obj, mark.position | <uint64_t>(self.path.deepest - self.path.depth) << 48)
        self.innermost, self.innermost_built = mark.outer, mark.outer_built
        self.path.deepest = max(self.path.deepest, mark.outer_deepest)
        if tell(self.sink) - mark.position < ALWAYS_REMEMBERED and not self.never_forgets:
            self.small.append(obj)
        return 0

    cdef int end_record(self) except -1:
        """Forget the record's small objects, if the table is large and the record has no cycle."""
        if self.small:
            allowed = max(<int64_t>FREE_ENTRIES, tell(self.sink) // BYTES_PER_ENTRY)
            if not self.cyclic and <int64_t>self.written.count > allowed:
                for obj in self.small:
                    self.written.remove(obj)
            del self.small[:]
        self.cyclic = False
        return 0
