"""Locks on the bytes of a live segment.

They are native so that Ctrl-C, which comes only between bytecodes, cannot part a lock from the note of it.
"""

cimport cython

from onecopy._os.file_ranges cimport RangeLocks

import threading
import weakref

from onecopy._shm.writable_segment import lock_file
from onecopy._os.file_ranges import FileLocks, has_file_locks
from onecopy._hooks import ForkHook, fork_lock, on_fork


def new_owner(segment):
    """An owner of locks on a segment, which has none yet."""
    file = lock_file(segment)
    if has_file_locks(file.fd):
        return FileLocks(file)
    from onecopy._os.socket_locks import SocketLocks

    return SocketLocks(segment.name)


@cython.final
cdef class ThreadLocks:
    """One thread's locks."""

    cdef RangeLocks owner  # None in a child that was forked since
    cdef dict depths
    cdef object __weakref__

    cdef bint acquire(self, byte, bint wait) except -1:
        """Without `wait`, it fails if this thread has it too."""
        depth = self.depths.get(byte, 0)
        if not (wait if depth else self.owner.lock(byte, 1, False, wait)):
            return False
        self.depths[byte] = depth + 1
        return True

    cdef int release(self, byte) except -1:
        if (depth := self.depths.pop(byte, 0)) > 1:
            self.depths[byte] = depth - 1
        elif self.owner is not None:
            self.owner.unlock(byte)
        return 0


@cython.final
cdef class ByteLocks:
    """A lock for each byte, which excludes threads and processes, and ends with its holder."""

    cdef object segment, local
    cdef object __weakref__

    def __cinit__(self, segment):
        self.segment, self.local = segment, threading.local()

    cdef ThreadLocks holder(self):
        cdef ThreadLocks holder = getattr(self.local, "holder", None)
        if holder is None or holder.owner is None:
            holder = ThreadLocks.__new__(ThreadLocks)
            holder.depths = {}
            with fork_lock:
                holders.add(holder)
                holder.owner = new_owner(self.segment)
            self.local.holder = holder
        return holder

    def unlocked_parts(self, start, end):
        return self.holder().owner.unlocked_parts(start, end)


@cython.final
cdef class Lock:
    """`with` gives whether it was taken, which without `wait` it may not be.

    Make one for each `with`. Python may take a signal just inside one and never call `__exit__`, and
    then the lock ends with this object.
    """

    cdef ByteLocks locks
    cdef object byte
    cdef bint wait
    cdef list entered

    def __cinit__(self, ByteLocks locks not None, byte, bint wait=True):
        self.locks, self.byte, self.wait, self.entered = locks, byte, wait, []

    def __enter__(self):
        cdef ThreadLocks holder = self.locks.holder()
        if has_it := holder.acquire(self.byte, self.wait):
            self.entered.append(holder)
        return has_it

    def __exit__(self, *error):
        if self.entered:
            (<ThreadLocks>self.entered.pop()).release(self.byte)

    def __del__(self):
        while self.entered:
            (<ThreadLocks>self.entered.pop()).release(self.byte)


def _after_fork():
    """A child's copy of a descriptor would keep its parent's locks after the parent's death."""
    for holder in holders:
        if (<ThreadLocks>holder).owner is not None:
            (<ThreadLocks>holder).owner.disown()
        (<ThreadLocks>holder).owner = None


cdef object holders = weakref.WeakSet()
on_fork(ForkHook.BYTE_LOCKS, after_in_child=_after_fork)
