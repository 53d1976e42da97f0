"""What a worker shares with the process that forks it, and its end when its parent dies."""

import gc
import multiprocessing
import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import forkserver
from typing import Any

from onecopy._os.syscalls import pidfd_open

_POLL_INTERVAL_MS = 500


def preload(*modules: str) -> None:
    """Have the fork server import these, so that its children share the pages (Patch.FORKSERVER_PRELOAD)."""
    listed = getattr(getattr(forkserver, "_forkserver", None), "_preload_modules", ["__main__"])
    multiprocessing.set_forkserver_preload([*listed, *(name for name in modules if name not in listed)])


def worker_target(method: str, function: Callable[..., None], *args: Any) -> Callable[..., None]:
    """`partial(function, *args)`, in whose process collections skip what was inherited (Patch.GC_FREEZE).

    A full collection would copy each inherited page that has an object.
    """
    return (partial if method == "spawn" else _Freezing)(function, *args)


class _Freezing(partial[None]):
    """A fork server's child freezes as this arrives, so that the arguments behind it can be collected."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        gc.freeze()
        super().__call__(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _freeze_and_bind, (self.func, *self.args)


def _freeze_and_bind(function: Callable[..., None], *args: Any) -> Callable[..., None]:
    gc.freeze()
    return partial(function, *args)


def end_with_parent() -> None:
    """Start a thread that ends this process when its multiprocessing parent dies.

    That works also when the worker is busy, or is a fork server's child.
    """
    parent = multiprocessing.parent_process()
    if parent is None or parent.pid is None:
        return
    poller = select.poll()
    # The sentinel alone is not enough, because the parent's other children may hold it open.
    poller.register(parent.sentinel, select.POLLIN)
    pid, is_own_child = parent.pid, os.getppid() == parent.pid
    try:
        poller.register(pidfd_open(pid), select.POLLIN)
        timeout = None
    except OSError:  # before Linux 5.3
        timeout = _POLL_INTERVAL_MS

    def is_orphaned() -> bool:
        return is_own_child and os.getppid() != pid

    def wait() -> None:
        with suppress(ProcessLookupError):
            while not poller.poll(timeout) and not is_orphaned():
                with suppress(PermissionError):
                    os.kill(pid, 0)  # raises ProcessLookupError once the parent is gone
        os._exit(1)

    threading.Thread(target=wait, name="onecopy parent watch", daemon=True).start()
