"""System calls that `os` lacks, everywhere or where Python was built against an old C library, as conda's is."""

from libc.errno cimport errno

import os

cdef extern from *:
    """
    #include <errno.h>
    #include <fcntl.h>
    #include <sched.h>
    #include <signal.h>
    #include <sys/prctl.h>
    #include <sys/syscall.h>
    #include <sys/vfs.h>
    #include <sys/wait.h>
    #include <unistd.h>
    #ifndef __NR_pidfd_open
    #define __NR_pidfd_open 434
    #endif
    #define onecopy_memfd(name) syscall(__NR_memfd_create, name, 3 /* MFD_CLOEXEC | MFD_ALLOW_SEALING */)
    #define onecopy_pidfd(pid) syscall(__NR_pidfd_open, pid, 0)
    #define onecopy_is_dumpable() (prctl(PR_GET_DUMPABLE) == 1)

    static int onecopy_is_on_tmpfs(int fd) {
        struct statfs system;
        return fstatfs(fd, &system) == 0 && system.f_type == 0x01021994;
    }

    __attribute__((no_sanitize("address"))) static int try_to_open(void* path) {
        return open(path, O_RDONLY) < 0;
    }

    /* As in posix_spawn, the child borrows this process's memory. It sends no SIGCHLD, so the program cannot tell. */
    static int onecopy_child_can_open(const char* path) {
        static char stack[1 << 16] __attribute__((aligned(16)));
        sigset_t all, before;
        int status = -1;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        pid_t child = clone(try_to_open, stack + sizeof stack, CLONE_VM | CLONE_VFORK, (void*)path);
        int code = errno;
        if (child > 0) waitpid(child, &status, __WCLONE);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        return status == 0 || (child < 0 && (code == EAGAIN || code == ENOMEM));
    }
    """
    long make_memfd "onecopy_memfd"(const char* name)
    long make_pidfd "onecopy_pidfd"(int pid)
    bint dumpable "onecopy_is_dumpable"()
    bint on_tmpfs "onecopy_is_on_tmpfs"(int fd)
    bint child_opens "onecopy_child_can_open"(const char* path)


cdef long checked(long result) except -1:
    cdef int code = errno
    if result < 0:
        raise OSError(code, os.strerror(code))
    return result


def memfd_create(str name not None):
    """Create an anonymous file that can be sealed (MFD_ALLOW_SEALING), and return its descriptor."""
    cdef bytes encoded = os.fsencode(name)
    return checked(make_memfd(encoded))


def pidfd_open(int pid):
    return checked(make_pidfd(pid))


def is_dumpable():
    """Whether this process is dumpable. If not, as after setuid, its /proc folder is closed even to its user."""
    return dumpable()


def is_on_tmpfs(int fd):
    return on_tmpfs(fd)


def child_can_open(str path not None):
    """Whether a short-lived child process can open `path`. True also if a lack of resources prevents the trial."""
    cdef bytes encoded = os.fsencode(path)
    return child_opens(encoded)
