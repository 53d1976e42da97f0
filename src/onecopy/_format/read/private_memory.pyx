"""The memory that arrays lie on under exact=True."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo

from weakref import WeakSet

import numpy as np

from onecopy._format.wire.ndarray import lowest_address
from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import mapping_at
from onecopy._shm.segment import Segment
from onecopy.errors import DamagedError

cdef object in_use = WeakSet()  # each one that has been mapped
cdef size_t recent_start = 0, recent_size = 0  # of the one that was used last


@cython.final
cdef class PrivateMemory:
    """A store's bytes as this process has written them: a private mapping, made when it is first needed."""

    def __cinit__(self, origin, array=None, int64_t offset=0):
        self.origin, self.offset = origin, offset
        if array is not None:
            self.adopt(array)

    def __dealloc__(self):
        global recent_size
        recent_size = 0

    def adopt(self, array):
        data, size = lowest_address(array), array.nbytes
        if self.array is None:  # another thread may have been quicker
            self.data, self.size, self.array = <uint8_t*><size_t>data, size, array
            in_use.add(self)

    @property
    def buffer(self):
        if self.array is None and type(self.origin) is Segment:
            self.adopt(np.frombuffer(self.origin.private(0, self.origin.size), np.uint8))
        elif self.array is None:
            self.adopt(np.frombuffer(self.origin, np.uint8).copy())
        return self.array

    cdef uint8_t* at(self, int64_t position, int64_t size) except NULL:
        global recent_size, recent_start
        if self.array is None:
            self.buffer
        if not 0 <= position - self.offset <= self.size - size:
            raise DamagedError("The shared data is damaged: an array lies past the end.")
        recent_start, recent_size = <size_t>self.data, self.size
        return self.data + (position - self.offset)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.at(self.offset, 0), self.size, False, flags)

    def written(self):
        """The ranges of `array` that may differ from the origin."""
        mapping = None if self.array is None else mapping_at(<size_t>self.data)
        if mapping is None:
            return [] if self.array is None else [(0, self.size)]
        shift = <size_t>self.data - mapping.address
        return [(low - shift, high - shift) for low, high in WrittenPages(mapping).within(shift, shift + self.size)]

    def __reduce__(self):
        if self.array is None and type(self.origin) is Segment:
            return receive, (self.origin,)
        return receive, (None, self.buffer, self.offset)  # the array travels with its written pages

    def __deepcopy__(self, memo):
        mapping = None if self.array is None else mapping_at(<size_t>self.data)
        if mapping is None:
            return PrivateMemory(self.origin, None if self.array is None else self.array.copy(), self.offset)
        array = np.frombuffer(mapping.segment.private(self.offset, self.offset + self.size), np.uint8)
        for low, high in self.written():
            array[low:high] = self.array[low:high]
        return PrivateMemory(self.origin, array, self.offset)


cdef bint is_in_private_memory(size_t address) except -1:
    return address - recent_start < recent_size or private_memory_at(address) is not None


cpdef object private_memory_at(size_t address):
    """The memory in which records may have arrays at this address, or None. Of several, it is always the same."""
    cdef PrivateMemory memory
    found = [memory for memory in list(in_use) if address - <size_t>memory.data < <size_t>memory.size]
    return min(found, key=id, default=None)


def receive(origin, array=None, offset=0):
    """A PrivateMemory from its pickle, or the `Lost` placeholder that came in place of a part."""
    part = origin if array is None else array
    return PrivateMemory(origin, array, offset) if type(part) in (Segment, np.ndarray) else part
