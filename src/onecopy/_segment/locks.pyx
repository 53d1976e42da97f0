"""Locks on the bytes of a live segment.

They are native so that Ctrl-C, which comes only between bytecodes, cannot part a lock from the note of it.
"""

cimport cython

import os
import threading
import weakref

from onecopy._segment.live import reopen
from onecopy._segment.ranges import lock, unlock


@cython.final
cdef class Holder:
    """One thread's locks."""

    cdef object file
    cdef dict depths
    cdef object __weakref__


@cython.final
cdef class ByteLocks:
    """A lock for each byte, which excludes threads and processes, and ends with its holder."""

    cdef object segment, local
    cdef object __weakref__

    def __cinit__(self, segment):
        self.segment, self.local = segment, threading.local()

    cdef Holder holder(self):
        cdef Holder holder = getattr(self.local, "holder", None)
        if holder is None or holder.file is None:
            holder = Holder.__new__(Holder)
            holder.depths = {}
            holders.add(holder)
            holder.file = reopen(self.segment)
            self.local.holder = holder
        return holder

    cdef bint acquire(self, byte, bint wait) except -1:
        """Without `wait`, it fails if this thread has it too."""
        cdef Holder holder = self.holder()
        depth = holder.depths.get(byte, 0)
        if not (wait if depth else lock(holder.file.fd, byte, 1, False, wait)):
            return False
        holder.depths[byte] = depth + 1
        return True

    cdef int release(self, byte) except -1:
        """Does nothing in a child that was forked while its parent held the lock."""
        cdef Holder holder = self.holder()
        if (depth := holder.depths.pop(byte, 0)) > 1:
            holder.depths[byte] = depth - 1
        else:
            unlock(holder.file.fd, byte)
        return 0


cdef class Lock:
    cdef ByteLocks locks
    cdef object byte

    def __cinit__(self, ByteLocks locks not None, byte):
        self.locks, self.byte = locks, byte

    def __enter__(self):
        self.locks.acquire(self.byte, True)

    def __exit__(self, *error):
        self.locks.release(self.byte)


@cython.final
cdef class Attempt(Lock):
    """For one `with`, which gives whether the lock was free."""

    cdef bint has_it

    def __enter__(self):
        self.has_it = self.locks.acquire(self.byte, False)
        return self.has_it

    def __exit__(self, *error):
        if self.has_it:
            self.locks.release(self.byte)


def _after_fork():
    """A child's copy of a descriptor would keep its parent's locks after the parent's death."""
    for holder in holders:
        (<Holder>holder).file = None


cdef object holders = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
