"""Copies many pieces of memory to or from one file or bytes object.

`spans` is always a flat list of integers: address, size, address, size...
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EINTR, EIO, errno
from libc.string cimport memcpy
from posix.types cimport off_t

import os

cdef extern from "<sys/uio.h>" nogil:
    struct iovec:
        void* iov_base
        size_t iov_len

    ssize_t preadv(int fd, const iovec* parts, int count, off_t offset)
    ssize_t pwritev(int fd, const iovec* parts, int count, off_t offset)

cdef enum:
    MOST_PARTS = 1024  # the kernel's limit for one call
    LARGEST_CALL = 1 << 30


cdef int transfer(int fd, off_t offset, list spans, bint writes) except -1:
    """Read or write all the spans, in as many system calls as that takes."""
    cdef iovec parts[MOST_PARTS]
    cdef Py_ssize_t first = 0  # the index in `spans` of the first unfinished span
    cdef size_t skipped = 0  # how many of that span's bytes are done
    cdef Py_ssize_t at, total = len(spans)
    cdef size_t size, bytes_left, skip
    cdef ssize_t done
    cdef int count
    while first < total:
        count, at, bytes_left, skip = 0, first, LARGEST_CALL, skipped
        while at < total and count < MOST_PARTS and bytes_left:
            size = min(<size_t>spans[at + 1] - skip, bytes_left)
            parts[count] = iovec(<char*><size_t>spans[at] + skip, size)
            count, at, bytes_left, skip = count + 1, at + 2, bytes_left - size, 0
        with nogil:
            done = pwritev(fd, parts, count, offset) if writes else preadv(fd, parts, count, offset)
        if done < 0 and errno == EINTR:
            PyErr_CheckSignals()
            continue
        if done < 0 or (done == 0 and bytes_left != LARGEST_CALL):
            code = errno if done < 0 else EIO
            raise OSError(code, os.strerror(code))
        offset, skipped = offset + done, skipped + done
        while first < total and skipped >= <size_t>spans[first + 1]:
            skipped, first = skipped - <size_t>spans[first + 1], first + 2
    return 0


def write(int fd, off_t offset, list spans not None):
    transfer(fd, offset, spans, True)


def read(int fd, off_t offset, list spans not None):
    transfer(fd, offset, spans, False)


def address_of(bytes data not None):
    return <size_t>PyBytes_AS_STRING(data)


def gather(list spans not None):
    """The contents of the spans, joined in one bytes object."""
    cdef Py_ssize_t i
    joined = PyBytes_FromStringAndSize(NULL, sum(spans[1::2]))
    cdef char* to = PyBytes_AS_STRING(joined)
    for i in range(0, len(spans), 2):
        memcpy(to, <char*><size_t>spans[i], <size_t>spans[i + 1])
        to += <size_t>spans[i + 1]
    return joined


def scatter(bytes joined not None, Py_ssize_t offset, list spans not None):
    """Fill the spans from `joined`, starting at `offset`."""
    cdef Py_ssize_t i
    if offset < 0 or offset + sum(spans[1::2]) > len(joined):
        raise OSError(EIO, os.strerror(EIO))
    for i in range(0, len(spans), 2):
        memcpy(<char*><size_t>spans[i], PyBytes_AS_STRING(joined) + offset, <size_t>spans[i + 1])
        offset += <Py_ssize_t>spans[i + 1]
