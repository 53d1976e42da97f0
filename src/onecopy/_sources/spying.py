"""Notices when the building thread calls certain functions of other libraries."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class _Spy:
    def __init__(self, owner: Any, name: str) -> None:
        self.original = vars(owner)[name]
        self.listeners: list[tuple[set[threading.Thread], Callable[[], None]]] = []
        function = getattr(owner, name)

        @functools.wraps(function)
        def spy(*args: Any, **kwargs: Any) -> Any:
            for bystanders, listener in self.listeners.copy():
                if threading.current_thread() not in bystanders:
                    listener()
            return function(*args, **kwargs)

        setattr(owner, name, spy)


@contextmanager
def spying(owner: Any, name: str, listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener` before each call of `owner.name` in this thread, or in one started meanwhile."""
    if owner is None or name not in vars(owner):
        yield
        return
    entry = set(threading.enumerate()) - {threading.current_thread()}, listener
    with _lock:
        spy = _spies.get((owner, name)) or _spies.setdefault((owner, name), _Spy(owner, name))
        spy.listeners.append(entry)
    try:
        yield
    finally:
        with _lock:
            spy.listeners.remove(entry)
            if not spy.listeners:
                setattr(owner, name, _spies.pop((owner, name)).original)


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


_spies: dict[tuple[object, str], _Spy] = {}
_lock = threading.Lock()
os.register_at_fork(after_in_child=_after_fork)
