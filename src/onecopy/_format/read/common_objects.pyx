"""Keeps the objects that many records link to, so that they are not decoded again and again.

A long text is taken from here. Any other object is only held, and so stays in its exact store's ledger.
"""

cimport cython

from onecopy import _thresholds

cdef int64_t LARGE_WEIGHT = _thresholds.LARGE_WEIGHT, KEPT_COMMON = _thresholds.KEPT_COMMON
cdef Py_ssize_t ALWAYS_KEPT = _thresholds.SEVERAL

cdef enum:
    WAYS = 5  # slots that a position may take, so that two common ones do not keep each other out


@cython.final
cdef class CommonObjects:
    """The latest few of one store, in this process."""

    def __cinit__(self):
        self.kept = {}

    cdef object find(self, int64_t position):
        found = self.kept.get(position)
        return None if found is None else (<tuple>found)[0]

    cdef int note(self, int64_t position, int64_t size, obj) except -1:
        """Note that a link has led to decoding these bytes. They are kept if that is the second time of late."""
        cdef int64_t* row = self.sightings + (<size_t>position * 0x9E3779B97F4A7C15ULL >> 32) % (SIGHTINGS - WAYS)
        cdef bint is_due = size > LARGE_WEIGHT and (type(obj) is str or type(obj) is bytes)
        cdef int i
        for i in range(WAYS):
            is_due |= row[i] == position
        if not is_due:
            self.turn += 1
            row[self.turn % WAYS] = position
            return 0
        entry = (obj, size)
        if self.kept.setdefault(position, entry) is entry:
            self.size += size
        while len(self.kept) > SIGHTINGS or (self.size > KEPT_COMMON and len(self.kept) > ALWAYS_KEPT):
            oldest = self.kept.pop(next(iter(self.kept)), (None, 0))
            self.size -= <int64_t>oldest[1]
        return 0

    cdef int release_records(self) except -1:
        self.kept = {position: entry for position, entry in list(self.kept.items()) if type(entry[0]) in (str, bytes)}
        self.size = sum([size for _, size in self.kept.values()])
        return 0
