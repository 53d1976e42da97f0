"""Notices when the building thread calls certain functions of other libraries."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from onecopy._hooks import ForkHook, Patch, on_fork, patch

_Hook = Callable[..., None]


class _Spy:
    """Stands in for one function, and passes the arguments of each call to its hooks first."""

    def __init__(self, entry: Patch, owner: Any, name: str) -> None:
        self.owner, self.name, self.original = owner, name, vars(owner)[name]
        self.hooks: list[_Hook] = []
        function = getattr(owner, name)

        @functools.wraps(function)
        def spy(*args: Any, **kwargs: Any) -> Any:
            for hook in self.hooks.copy():
                hook(*args, **kwargs)
            return function(*args, **kwargs)

        self.function = spy
        patch(entry, owner, name, spy)

    def remove(self) -> None:
        if vars(self.owner).get(self.name) is self.function:  # or the build has put its own patch on top
            setattr(self.owner, self.name, self.original)


@contextmanager
def _hooked(entry: Patch, owner: Any, name: str, hook: _Hook) -> Iterator[None]:
    with _lock:
        spy = _spies.get((owner, name)) or _spies.setdefault((owner, name), _Spy(entry, owner, name))
        spy.hooks.append(hook)
    try:
        yield
    finally:
        with _lock:
            spy.hooks.remove(hook)
            if not spy.hooks:
                _spies.pop((owner, name)).remove()


@contextmanager
def watching_calls(
    entry: Patch, owner: Any, name: str, listener: Callable[[], None], when: Callable[..., bool] | None = None
) -> Iterator[None]:
    """Call `listener` before each call of `owner.name` in this thread, or in one that it starts meanwhile.

    `when` picks the calls by their arguments.
    """
    if owner is None or not callable(vars(owner).get(name)):
        yield
        return
    watched = {threading.current_thread()}

    def on_start(thread: threading.Thread) -> None:
        if threading.current_thread() in watched:
            watched.add(thread)

    def on_call(*args: Any, **kwargs: Any) -> None:
        if threading.current_thread() in watched and (when is None or when(*args, **kwargs)):
            listener()

    with (
        _hooked(Patch.THREAD_START, threading.Thread, "start", on_start),
        _hooked(entry, owner, name, on_call),
    ):
        yield


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


_spies: dict[tuple[object, str], _Spy] = {}
_lock = threading.Lock()
on_fork(ForkHook.CALL_WATCH, after_in_child=_after_fork)
