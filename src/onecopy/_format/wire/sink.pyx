"""An append-only stream into a file, which can go back to fill in what was not known at first.

`pwrite` fills shared memory faster than page faults on a mapping do, and reports a lack of memory as an
error rather than a signal.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawMalloc
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.errno cimport EINTR, errno
from libc.string cimport memcpy, memset
from posix.mman cimport MADV_DONTFORK, MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, madvise, mmap, munmap
from posix.unistd cimport pwrite

import os
from mmap import PAGESIZE

from onecopy import _thresholds
from onecopy._os.syscall_errors import growth_error, mapping_error

cdef int64_t UNCHECKED_GROWTH = _thresholds.UNCHECKED_GROWTH

cdef enum:
    LONGEST_WRITE = 1 << 26  # bytes written between two checks for Ctrl-C


cdef int raise_growth_error(int fd, int code, int64_t size) except -1:
    raise growth_error("shared memory", size, code, fd) from OSError(code, os.strerror(code))


@cython.final
cdef class Sink:
    """A buffered output stream into the file `fd`, or into memory if `fd` is -1."""

    def __cinit__(self, int fd, allow_growth):
        self.fd, self.allow_growth, self.allowed = fd, allow_growth, UNCHECKED_GROWTH
        self.buffer = <uint8_t*>PyMem_RawMalloc(BUFFER + 8)
        if self.buffer == NULL:
            raise MemoryError()

    def __dealloc__(self):
        PyMem_RawFree(self.buffer)

    cdef int will_reach(self, int64_t size) except -1:
        """Check that the stream may grow to `size` bytes. `allow_growth` raises if it may not."""
        if size > self.allowed:
            self.allowed = self.allow_growth(self.flushed, size, self.expected)
        return 0

    cdef int write_at(self, int64_t position, const uint8_t* data, int64_t size) except -1:
        cdef int64_t start, end
        if self.fd < 0:
            if self.in_memory is None:
                self.in_memory = bytearray()
            self.in_memory[position : position + size] = PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ)
        elif self.merging is None:
            self.write_file(position, data, size)
        else:
            view = PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ)
            try:
                for start, end in self.merging.runs_to_write(position, view):
                    self.write_file(start, data + (start - position), end - start)
            finally:
                view.release()  # a traceback may keep it
        return 0

    cdef int write_file(self, int64_t position, const uint8_t* data, int64_t size) except -1:
        cdef Py_ssize_t written
        cdef int code
        while size > 0:
            with nogil:
                written = pwrite(self.fd, data, min(size, <int64_t>LONGEST_WRITE), position)
                code = errno
            if written < 0 and code != EINTR:
                raise_growth_error(self.fd, code, position + size)
            if written > 0:
                data, position, size = data + written, position + written, size - written
            PyErr_CheckSignals()
        return 0

    cdef bytes take_all(self):
        """Return all that was written, and start afresh. Only for a sink with no file."""
        if self.flushed:
            self.flush()
        written = bytes(self.in_memory) if self.flushed else self.buffer[: self.used]
        self.in_memory, self.flushed, self.used = None, 0, 0
        return written

    cdef int flush(self) except -1:
        self.will_reach(tell(self))
        self.write_at(self.flushed, self.buffer, self.used)
        self.flushed += self.used
        self.used = 0
        return 0

    cdef int put(self, const void* data, int64_t size) except -1:
        if size <= BUFFER // 4:
            memcpy(claim(self, size), data, size)
            return 0
        self.flush()
        cdef int64_t start = self.flushed, end = start + size, step
        self.will_reach(end)
        while True:
            step = min(end - self.flushed, max(self.allowed - end, <int64_t>UNCHECKED_GROWTH))
            self.write_at(self.flushed, <const uint8_t*>data + (self.flushed - start), step)
            self.flushed += step
            if self.flushed == end:
                return 0
            self.allowed = self.allow_growth(self.flushed, end, self.expected)  # other processes take memory too

    cdef int pad(self, int64_t alignment, uint64_t remainder) except -1:
        """Add zeros until the position equals `remainder` modulo `alignment`, which is a power of two."""
        cdef Py_ssize_t size = (remainder - <uint64_t>tell(self)) & (alignment - 1)
        memset(claim(self, size), 0, size)
        return 0

    cdef int patch(self, int64_t position, const void* data, int64_t size) except -1:
        """Overwrite earlier bytes, whether they are in the file or still in the buffer."""
        cdef int64_t on_file = max(0, min(size, self.flushed - position))
        if on_file:
            self.write_at(position, <const uint8_t*>data, on_file)
        if on_file < size:
            memcpy(self.buffer + (position + on_file - self.flushed), <const uint8_t*>data + on_file, size - on_file)
        return 0

    cdef int patch_position(self, int64_t position, int64_t value) except -1:
        return self.patch(position, &value, POSITION)

    cdef int truncate(self, int64_t size) except -1:
        """Take back all after the first `size` bytes. Only for a file that does not merge."""
        if size < self.flushed:
            os.ftruncate(self.fd, size)
            self.flushed = size
        self.used = size - self.flushed
        return 0

    cdef Window reserve(self, int64_t size):
        """Skip `size` zero bytes, to be filled in any order through the window."""
        cdef int64_t position = tell(self)
        cdef Window window
        if size > BUFFER:
            self.flush()
            self.will_reach(position + size)
            if self.merging is not None:
                self.merging.make_own(position, position + size, True)
            try:
                os.posix_fallocate(self.fd, position, size)
            except OSError as error:
                raise_growth_error(self.fd, error.errno, position + size)
            self.flushed += size
            return self.window(position, size)
        claim(self, size)
        window = Window.__new__(Window)
        window.sink, window.position, window.size = self, position, size
        window.data = <uint8_t*>PyMem_RawCalloc(size + 8, 1)
        if window.data == NULL:
            raise MemoryError()
        return window

    cdef Window window(self, int64_t position, int64_t size):
        """Map bytes that have been flushed."""
        if self.merging is not None:
            self.merging.make_own(position, position + size, False)
        cdef int64_t lead = position % <int64_t>PAGESIZE
        cdef Window window = Window.__new__(Window)
        cdef void* address = mmap(NULL, lead + size, PROT_READ | PROT_WRITE, MAP_SHARED, self.fd, position - lead)
        cdef int code = errno
        if address == MAP_FAILED:
            raise mapping_error(code, lead + size, False)
        # A writable mapping in a child that another thread forks would stop the file from being sealed.
        madvise(address, lead + size, MADV_DONTFORK)
        window.data, window.mapped = <uint8_t*>address + lead, True
        window.position, window.size = lead, size
        return window


@cython.final
cdef class Window:
    """A part of the stream as writable memory. A large part is the file's own pages, so it is never held twice."""

    cdef int commit(self) except -1:
        if not self.mapped:
            self.sink.patch(self.position, self.data, self.size)
        self.release()
        return 0

    cdef void release(self) noexcept:
        if self.mapped and self.data != NULL:
            munmap(self.data - self.position, self.position + self.size)
        elif not self.mapped:
            PyMem_RawFree(self.data)
        self.data = NULL

    def __dealloc__(self):
        self.release()
