"""Locks byte ranges of a file, and punches holes in it."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EACCES, EAGAIN, EINTR, EINVAL, errno
from libc.stdint cimport int64_t

import os

from onecopy._os.syscall_errors import syscall_error

cdef extern from *:
    """
    #include <fcntl.h>
    #include <string.h>
    /* `start` and `size` are results too: after F_OFD_GETLK, the conflicting lock's range, or a size of 0. */
    static int onecopy_lock(int fd, int command, int kind, int64_t* start, int64_t* size) {
        struct flock range;
        memset(&range, 0, sizeof range);
        range.l_type = kind, range.l_whence = SEEK_SET, range.l_start = *start, range.l_len = *size;
        if (fcntl(fd, command, &range)) return -1;
        *start = range.l_start, *size = range.l_type == F_UNLCK ? 0 : range.l_len;
        return 0;
    }
    #define onecopy_punch(fd, start, size) fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, size)
    """
    int fcntl_lock "onecopy_lock"(int fd, int command, int kind, int64_t* start, int64_t* size) nogil
    int punch_hole "onecopy_punch"(int fd, int64_t start, int64_t size) nogil
    int F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_WRLCK, F_UNLCK


cdef int raise_lock_error() except -1:
    cdef int code = errno
    raise syscall_error("lock shared memory", OSError(code, os.strerror(code)))


cdef class RangeLocks:
    """The base class for one owner's locks on ranges of a file. They exclude other owners, in this process too.

    They end when this object is dropped or its process dies, and then also in each child that was forked meanwhile.
    """

    cpdef bint lock(self, long long start, long long size, bint shared, bint wait) except -1:
        """Lock a range, and return whether that succeeded.

        An exclusive lock must cover a single byte, on which no shared locks are ever taken.
        """
        raise NotImplementedError

    cpdef int unlock(self, long long start) except -1:
        """End an exclusive lock."""
        raise NotImplementedError

    cdef void disown(self) noexcept:
        """Close a forked child's descriptors. Dropping this object would not, if another thread was using it."""

    cpdef list unlocked_parts(self, long long start, long long end):
        """The parts of a range on which nobody has a shared lock. This owner must have none."""
        raise NotImplementedError


@cython.final
cdef class FileLocks(RangeLocks):
    """Range locks that are the kernel's OFD locks, which belong to an open file description."""

    def __cinit__(self, file):
        self.file, self.fd = file, file.fd

    cpdef bint lock(self, long long start, long long size, bint shared, bint wait) except -1:
        cdef int kind = F_RDLCK if shared else F_WRLCK, failed
        cdef int64_t at = start, length = size
        if not fcntl_lock(self.fd, F_OFD_SETLK, kind, &at, &length):
            return True
        if errno != EAGAIN and errno != EACCES:
            raise_lock_error()
        while wait:
            with nogil:
                failed = fcntl_lock(self.fd, F_OFD_SETLKW, kind, &at, &length)
            if not failed:
                return True
            if errno != EINTR:
                raise_lock_error()
            PyErr_CheckSignals()
        return False

    cpdef int unlock(self, long long start) except -1:
        cdef int64_t at = start, length = 1
        if fcntl_lock(self.fd, F_OFD_SETLK, F_UNLCK, &at, &length):
            raise_lock_error()
        return 0

    cdef void unlock_range(self, long long start, long long size) noexcept:
        """End a shared lock, in forked children too. If that fails, it lasts as long as this owner."""
        cdef int64_t at = start, length = size
        fcntl_lock(self.fd, F_OFD_SETLK, F_UNLCK, &at, &length)

    cdef void disown(self) noexcept:
        self.file, self.fd = None, -1

    cpdef list unlocked_parts(self, long long start, long long end):
        cdef int64_t at, size
        parts, pending = [], [(start, end)]
        while pending:
            start, end = pending.pop()
            if start < end:
                at, size = start, end - start
                if fcntl_lock(self.fd, F_OFD_GETLK, F_WRLCK, &at, &size):
                    raise_lock_error()
                if size:  # a lock is in the way, so look on both sides of it
                    pending += (start, at), (at + size, end)
                else:
                    parts.append((start, end))
        return parts


def has_file_locks(int fd):
    """Whether the system has OFD locks for this file."""
    cdef int64_t at = 0, size = 1
    return not fcntl_lock(fd, F_OFD_GETLK, F_WRLCK, &at, &size) or errno != EINVAL


def punch(int fd, int64_t start, int64_t end):
    """Free these bytes, which then read as zeros. A file system that cannot keeps them."""
    with nogil:
        punch_hole(fd, start, end - start)
