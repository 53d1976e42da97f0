"""Hands freed memory back to the system once the caller has dropped the original.

glibc keeps freed blocks unless they are at the top of its heap. The original is still alive when share()
returns, so the heap is trimmed at the moments when it is likely to have gone: after the calling
statement, after each full garbage collection, and last when the first worker starts.
"""

from posix.dlfcn cimport dlsym

import gc

from onecopy._hooks import ForkHook, on_fork
from onecopy._os import free_pools

cdef extern from "<dlfcn.h>":
    void* RTLD_DEFAULT

cdef extern from "Python.h":
    int Py_AddPendingCall(int (*)(void*) noexcept, void*)

cdef enum:
    MOST_POLLS = 4096
    OLDEST_GENERATION = 2

cdef int (*malloc_trim)(size_t) noexcept nogil
malloc_trim = <int (*)(size_t) noexcept nogil>dlsym(RTLD_DEFAULT, "malloc_trim")  # other C libraries have none

other_heaps = []  # functions that do the same for libraries with an allocator of their own

cdef object caller = None  # the frame that called share(), until its statement is over
cdef int caller_instruction  # where that frame stood during the call
cdef int polls_left
cdef bint is_armed = False  # from share() until the first worker starts
cdef bint has_cycles = False  # whether an original needs a garbage collection to be freed


cdef void trim() noexcept:
    if malloc_trim != NULL:
        with nogil:
            malloc_trim(0)
    for release in other_heaps:
        release()


cdef void collect_and_trim() noexcept:
    if has_cycles:
        gc.collect()
    trim()


cdef int after_statement(void* unused) noexcept:
    """A pending call that schedules itself again until the caller's frame has moved on, and then trims."""
    global caller, polls_left
    polls_left -= 1
    cdef bint must_wait = polls_left > 0 and caller.f_lasti == caller_instruction
    if must_wait and Py_AddPendingCall(after_statement, NULL) == 0:
        return 0
    caller = None
    collect_and_trim()
    return 0


def _after_collection(phase, info):
    if is_armed and phase == "stop" and info["generation"] == OLDEST_GENERATION:
        trim()


def trim_now():
    trim()


def trim_at_once(bint cyclic):
    """All that follows a share whose original has gone already, for workers that start next."""
    global has_cycles, is_armed
    has_cycles, is_armed = cyclic or (is_armed and has_cycles), True
    trim_for_workers()


def trim_soon(frame, bint cyclic):
    """Schedule the trims that follow a call to share() from `frame`.

    An original that is `cyclic` is freed only by a garbage collection, so one is run first.
    """
    global caller, caller_instruction, has_cycles, is_armed, polls_left
    has_cycles = cyclic or (is_armed and has_cycles)
    is_armed = True
    if _after_collection not in gc.callbacks:
        gc.callbacks.append(_after_collection)  # Patch.GC_CALLBACK
    if caller is None and Py_AddPendingCall(after_statement, NULL) != 0:
        return
    caller, caller_instruction, polls_left = frame, frame.f_lasti, MOST_POLLS


def trim_for_workers():
    """Trim for the last time, as the first worker starts, so that no child inherits the freed original."""
    global is_armed
    if is_armed:
        is_armed = False
        gc.callbacks[:] = [callback for callback in gc.callbacks if callback is not _after_collection]
        collect_and_trim()
        free_pools.drop()


on_fork(ForkHook.MALLOC_TRIM, before=trim_for_workers)
