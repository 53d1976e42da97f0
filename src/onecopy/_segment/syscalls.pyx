"""System calls that `os` lacks wherever Python was built against an old C library, as conda's is."""

from libc.errno cimport errno

import os

cdef extern from *:
    """
    #include <errno.h>
    #include <unistd.h>
    #ifdef __linux__
    #include <sys/syscall.h>
    #ifndef __NR_pidfd_open
    #define __NR_pidfd_open 434
    #endif
    #define onecopy_memfd(name) syscall(__NR_memfd_create, name, 3 /* MFD_CLOEXEC | MFD_ALLOW_SEALING */)
    #define onecopy_pidfd(pid) syscall(__NR_pidfd_open, pid, 0)
    #else
    #define onecopy_memfd(name) (errno = ENOSYS, -1)
    #define onecopy_pidfd(pid) (errno = ENOSYS, -1)
    #endif
    """
    long make_memfd "onecopy_memfd"(const char* name)
    long make_pidfd "onecopy_pidfd"(int pid)


cdef long checked(long result) except -1:
    cdef int code = errno
    if result < 0:
        raise OSError(code, os.strerror(code))
    return result


def memfd_create(str name not None):
    """One that can be sealed."""
    cdef bytes encoded = os.fsencode(name)
    return checked(make_memfd(encoded))


def pidfd_open(int pid):
    return checked(make_pidfd(pid))
