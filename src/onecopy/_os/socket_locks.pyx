"""Range locks for a system that has no OFD locks, such as an older gVisor.

A lock is a name in the abstract socket namespace, which ends with its last descriptor as an OFD lock does. POSIX
locks would not do: threads share them, and a child does not inherit them.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EADDRINUSE, errno
from posix.unistd cimport close, usleep

from onecopy._os.file_ranges cimport RangeLocks

import hashlib
import os
import re

from onecopy._os.syscall_errors import syscall_error
from onecopy._util.range_set import RangeSet

cdef extern from *:
    """
    #include <stddef.h>
    #include <sys/socket.h>
    #include <sys/un.h>
    static int onecopy_bind(const char* name) {
        struct sockaddr_un address = {AF_UNIX, ""};
        size_t size = strnlen(name, sizeof address.sun_path - 1);
        memcpy(address.sun_path + 1, name, size);
        int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
        socklen_t length = offsetof(struct sockaddr_un, sun_path) + 1 + size;
        if (fd < 0 || !bind(fd, (struct sockaddr*)&address, length)) return fd;
        int code = errno;
        close(fd);
        errno = code;
        return -1;
    }
    """
    int bind_name "onecopy_bind"(const char* name)

cdef enum:
    SHORTEST_PAUSE = 50  # microseconds
    LONGEST_PAUSE = 2000


@cython.final
cdef class BoundName:
    """Owns the socket that is bound to one lock's name."""

    cdef int fd

    def __cinit__(self):
        self.fd = -1

    def __dealloc__(self):
        if self.fd >= 0:
            close(self.fd)


@cython.final
cdef class SocketLocks(RangeLocks):
    """Range locks that are abstract socket names.

    An exclusive lock's name is its byte, so a second bind fails. A shared lock's is its range and a random suffix.
    """

    cdef str prefix
    cdef dict names  # the BoundName of each lock, by its range's start

    def __cinit__(self, str segment_name not None):
        self.prefix, self.names = f"onecopy-lock-{hashlib.sha256(os.fsencode(segment_name)).hexdigest()[:24]}-", {}

    cpdef bint lock(self, long long start, long long size, bint shared, bint wait) except -1:
        cdef int code, pause = SHORTEST_PAUSE
        cdef bytes name = (self.prefix + (f"{start}+{size}-{os.urandom(6).hex()}" if shared else str(start))).encode()
        cdef BoundName bound = BoundName()
        self.names[start] = bound
        while True:
            bound.fd = bind_name(name)  # with the GIL, so that no fork comes before the descriptor is stored
            code = errno
            if bound.fd >= 0:
                return True
            if code != EADDRINUSE:
                raise syscall_error("lock shared memory", OSError(code, os.strerror(code)))
            if not wait:
                return False
            with nogil:
                usleep(pause)
            pause = min(2 * pause, <int>LONGEST_PAUSE)
            PyErr_CheckSignals()

    cpdef int unlock(self, long long start) except -1:
        del self.names[start]
        return 0

    cdef void disown(self) noexcept:
        self.names.clear()

    cpdef list unlocked_parts(self, long long start, long long end):
        locked = RangeSet()
        with open("/proc/net/unix", "rb") as table:
            for first, size in re.findall(b"@" + self.prefix.encode() + rb"(\d+)\+(\d+)-", table.read()):
                locked.add(int(first), int(first) + int(size))
        return locked.missing(start, end) if start < end else []
