"""Locks on the bytes of a writable segment.

They are native code so that Ctrl-C, which comes only between bytecodes, cannot come between acquiring a lock and
recording that it is held.
"""

cimport cython

from onecopy._os.file_ranges cimport RangeLocks

import threading
import weakref

from onecopy._hooks import ForkHook, fork_lock, on_fork
from onecopy._os.file_ranges import FileLocks, has_file_locks
from onecopy._shm.writable_segment import lock_file

cdef object all_thread_locks = weakref.WeakSet()


def new_range_locks(segment):
    """A fresh RangeLocks for a segment, which holds no lock yet and excludes all others."""
    file = lock_file(segment)
    if has_file_locks(file.fd):
        return FileLocks(file)
    from onecopy._os.socket_locks import SocketLocks

    return SocketLocks(segment.name)


@cython.final
cdef class ThreadLocks:
    """The byte locks that one thread holds on one segment. They are re-entrant."""

    cdef RangeLocks owner  # None in a child that was forked since
    cdef dict depths  # how many times the thread has acquired each byte
    cdef object __weakref__

    cdef bint acquire(self, byte, bint wait) except -1:
        """Lock a byte, and return whether that succeeded. Without `wait`, it fails even if this thread has it."""
        depth = self.depths.get(byte, 0)
        if depth:
            if not wait:
                return False
        elif not self.owner.lock(byte, 1, False, wait):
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
    """A lock for each byte, which excludes other threads and processes, and ends with the thread that has it."""

    cdef object segment, local
    cdef object __weakref__

    def __cinit__(self, segment):
        self.segment, self.local = segment, threading.local()

    cdef ThreadLocks of_this_thread(self):
        cdef ThreadLocks thread_locks = getattr(self.local, "thread_locks", None)
        if thread_locks is None or thread_locks.owner is None:
            thread_locks = ThreadLocks.__new__(ThreadLocks)
            thread_locks.depths = {}
            with fork_lock:
                all_thread_locks.add(thread_locks)
                thread_locks.owner = new_range_locks(self.segment)
            self.local.thread_locks = thread_locks
        return thread_locks

    def unlocked_parts(self, start, end):
        return self.of_this_thread().owner.unlocked_parts(start, end)


@cython.final
cdef class Lock:
    """A context manager for one byte's lock. `with` gives whether it was acquired, which can fail without `wait`.

    Make one for each `with`. Python may handle a signal just inside one and never call `__exit__`, and
    then the lock ends with this object.
    """

    cdef ByteLocks locks
    cdef object byte
    cdef bint wait
    cdef list entered  # the ThreadLocks of each `with` that has not ended

    def __cinit__(self, ByteLocks locks not None, byte, bint wait=True):
        self.locks, self.byte, self.wait, self.entered = locks, byte, wait, []

    def __enter__(self):
        cdef ThreadLocks thread_locks = self.locks.of_this_thread()
        if is_acquired := thread_locks.acquire(self.byte, self.wait):
            self.entered.append(thread_locks)
        return is_acquired

    def __exit__(self, *error):
        if self.entered:
            (<ThreadLocks>self.entered.pop()).release(self.byte)

    def __del__(self):
        while self.entered:
            (<ThreadLocks>self.entered.pop()).release(self.byte)


def _after_fork():
    """Close a forked child's lock descriptors, which would keep its parent's locks after the parent's death."""
    cdef ThreadLocks thread_locks
    for thread_locks in all_thread_locks:
        if thread_locks.owner is not None:
            thread_locks.owner.disown()
        thread_locks.owner = None


on_fork(ForkHook.BYTE_LOCKS, after_in_child=_after_fork)
