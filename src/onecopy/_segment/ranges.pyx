"""Locks on ranges of a file, and holes in it.

The locks belong to an open file description, so they exclude threads too, and end with its last descriptor.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EACCES, EAGAIN, EINTR, errno
from libc.stdint cimport int64_t

import os

cdef extern from *:
    """
    #include <fcntl.h>
    #include <string.h>
    static int onecopy_lock(int fd, int command, int kind, int64_t* start, int64_t* size) {
        struct flock range;
        memset(&range, 0, sizeof range);
        range.l_type = kind, range.l_whence = SEEK_SET, range.l_start = *start, range.l_len = *size;
        if (fcntl(fd, command, &range)) return -1;
        *start = range.l_start, *size = range.l_type == F_UNLCK ? 0 : range.l_len;
        return 0;
    }
    static int onecopy_punch(int fd, int64_t start, int64_t size) {
    #ifdef F_PUNCHHOLE
        int64_t first = (start + 4095) & ~4095LL, end = (start + size) & ~4095LL;
        struct fpunchhole hole = {0, 0, first, end - first};
        return end > first ? fcntl(fd, F_PUNCHHOLE, &hole) : 0;
    #else
        return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, size);
    #endif
    }
    """
    int control "onecopy_lock"(int fd, int command, int kind, int64_t* start, int64_t* size) nogil
    int punch_hole "onecopy_punch"(int fd, int64_t start, int64_t size) nogil
    int F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_WRLCK, F_UNLCK


cdef int fail() except -1:
    raise OSError(errno, f"onecopy cannot lock shared memory: {os.strerror(errno)}")


def lock(int fd, int64_t start, int64_t size=1, bint shared=False, bint wait=True):
    """Returns whether it has the lock."""
    cdef int kind = F_RDLCK if shared else F_WRLCK, failed
    if not control(fd, F_OFD_SETLK, kind, &start, &size):
        return True
    if errno != EAGAIN and errno != EACCES:
        fail()
    while wait:
        with nogil:
            failed = control(fd, F_OFD_SETLKW, kind, &start, &size)
        if not failed:
            return True
        if errno != EINTR:
            fail()
        PyErr_CheckSignals()
    return False


def unlock(int fd, int64_t start, int64_t size=1):
    if control(fd, F_OFD_SETLK, F_UNLCK, &start, &size):
        fail()


def unlocked_parts(int fd, int64_t start, int64_t end):
    """The parts of a range on which no other description has a lock."""
    cdef int64_t at, size
    parts, pending = [], [(start, end)]
    while pending:
        start, end = pending.pop()
        if start < end:
            at, size = start, end - start
            if control(fd, F_OFD_GETLK, F_WRLCK, &at, &size):
                fail()
            if size:
                pending += (start, at), (at + size, end)
            else:
                parts.append((start, end))
    return parts


def punch(int fd, int64_t start, int64_t end):
    """Free these bytes, which then read as zeros. A file system that cannot keeps them."""
    with nogil:
        punch_hole(fd, start, end - start)
