"""Where the handles that a thread pickles are going, so that their sender can tell when none can arrive."""

import os
import select
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from onecopy._hooks import Probe, callers
from onecopy._os import procfs
from onecopy._os.descriptors import Descriptor, is_ready

IsClosed = Callable[[], bool]  # stands for a destination, and says whether nothing can arrive there any more

_CO_GENERATOR = 0x20  # as in `inspect`, which is slow to import

_by_thread: "weakref.WeakKeyDictionary[threading.Thread, IsClosed | None]" = weakref.WeakKeyDictionary()


def of_this_thread() -> IsClosed | None:
    """The destination of what this thread pickles, or None if that is unknown.

    It is known for pools and queues, because each pickles in a thread of its own.
    """
    thread = threading.current_thread()
    if thread not in _by_thread:
        _by_thread[thread] = _destination_of(thread)
    destination = _by_thread[thread]
    return None if destination is None or _is_in_a_generator() else destination


def _is_in_a_generator() -> bool:
    """Whether a generator is on the call stack.

    A pool's thread also runs the generator that `imap` was given, which may send handles anywhere.
    """
    return any(frame.f_code.co_flags & _CO_GENERATOR for frame in callers(Probe.POOL_GENERATOR))


def _destination_of(thread: threading.Thread) -> IsClosed | None:
    target = getattr(thread, "_target", None)  # Probe.SENDING_THREAD
    name = getattr(target, "__module__", None), getattr(target, "__name__", None)
    if name == ("multiprocessing.pool", "_handle_tasks"):
        return partial(_pool_has_ended, weakref.ref(thread))
    if name == ("multiprocessing.queues", "_feed"):
        for argument in getattr(thread, "_args", ()):
            if getattr(argument, "__name__", None) == "send_bytes":
                with suppress(OSError):
                    pipe = procfs.open_path_fd(os.getpid(), argument.__self__.fileno())
                    return partial(_has_no_reader, pipe)
    return None


def _pool_has_ended(task_thread: "weakref.ref[threading.Thread]") -> bool:
    """Whether a pool is gone or terminated. Its pipe stays open, but its workers and tasks are dropped."""
    thread = task_thread()
    return thread is None or getattr(thread, "_state", None) == sys.modules["multiprocessing.pool"].TERMINATE


def _has_no_reader(pipe: Descriptor) -> bool:
    """Whether a pipe's read end is closed. `pipe` is an O_PATH descriptor, which keeps neither end open."""
    with suppress(OSError):
        writer = Descriptor(os.open(f"/proc/self/fd/{pipe.fd}", os.O_WRONLY | os.O_NONBLOCK))
        return is_ready(writer.fd, select.POLLERR)
    return False
