"""A worker's beginning and end: what it inherits, and that it does not outlive its parent."""

import multiprocessing
import os
import select
import threading
from contextlib import suppress
from multiprocessing import forkserver

from onecopy._os.syscalls import pidfd_open

_LOOK_EVERY_MS = 500


def preload(*modules: str) -> None:
    """Have the fork server import these, so that its children share their pages (Patch.FORKSERVER_PRELOAD)."""
    listed = getattr(getattr(forkserver, "_forkserver", None), "_preload_modules", ["__main__"])
    multiprocessing.set_forkserver_preload([*listed, *(name for name in modules if name not in listed)])


def end_with_parent() -> None:
    """Also when the worker is busy, or is a fork server's child."""
    parent = multiprocessing.parent_process()
    if parent is None or parent.pid is None:
        return
    watch = select.poll()
    watch.register(parent.sentinel, select.POLLIN)  # which the parent's other children may hold open
    pid, is_own_child = parent.pid, os.getppid() == parent.pid
    try:
        watch.register(pidfd_open(pid), select.POLLIN)
        pause = None
    except OSError:  # before Linux 5.3
        pause = _LOOK_EVERY_MS

    def wait() -> None:
        with suppress(ProcessLookupError):
            while not watch.poll(pause) and (os.getppid() == pid or not is_own_child):
                with suppress(PermissionError):
                    os.kill(pid, 0)
        os._exit(1)

    threading.Thread(target=wait, name="onecopy parent watch", daemon=True).start()
