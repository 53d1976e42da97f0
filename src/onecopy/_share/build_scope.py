"""Tells once() whether its build has shared the result itself."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NOTHING = object()


class BuildScope:
    """One build of once(). It remembers the latest result of share() in the building thread."""

    last_shared: object = _NOTHING


class _ThreadState(threading.local):
    """The innermost build that this thread is running, if any."""

    build: BuildScope | None = None


_thread = _ThreadState()


@contextmanager
def building_for_all() -> Iterator[BuildScope]:
    """Mark this thread as running a build of once(), whose result all ranks get."""
    outer = _thread.build
    _thread.build = scope = BuildScope()
    try:
        yield scope
    finally:
        _thread.build = outer


def note_shared(result: object) -> None:
    if _thread.build is not None:
        _thread.build.last_shared = result
