"""Ends a worker when the process that started it is killed, since it would keep shared memory alive."""

import multiprocessing
import os
import select
import threading
from contextlib import suppress


def end_with_parent() -> None:
    """Also when the worker is busy, or is a fork server's child."""
    parent = multiprocessing.parent_process()
    if parent is None or parent.pid is None:
        return
    watch = select.poll()
    watch.register(parent.sentinel, select.POLLIN)  # which the parent's other children may hold open
    with suppress(AttributeError, OSError):
        watch.register(os.pidfd_open(parent.pid), select.POLLIN)

    def wait() -> None:
        watch.poll()
        os._exit(1)

    threading.Thread(target=wait, name="onecopy parent watch", daemon=True).start()
