"""Preloads modules for a fork server's workers, and ends a worker when its parent dies."""

import multiprocessing
import os
import select
import threading
from contextlib import suppress
from multiprocessing import forkserver

from onecopy._os.syscalls import pidfd_open

_POLL_INTERVAL_MS = 500


def preload(*modules: str) -> None:
    """Have the fork server import these, so that its children share the pages (Patch.FORKSERVER_PRELOAD)."""
    listed = getattr(getattr(forkserver, "_forkserver", None), "_preload_modules", ["__main__"])
    multiprocessing.set_forkserver_preload([*listed, *(name for name in modules if name not in listed)])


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
