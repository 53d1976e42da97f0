"""Watches the building thread's calls of other libraries' functions, by wrapping them for a while."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from onecopy._hooks import ForkHook, Patch, on_fork, patch

_Hook = Callable[..., None]
# `shutil` and others look `os.stat` up in these, to see which arguments it takes.
_OS_FEATURES = os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids


class _CallWatcher:
    """Replaces one function with a wrapper, which passes the arguments of each call to `hooks` first."""

    def __init__(self, entry: Patch, owner: Any, name: str) -> None:
        self.owner, self.name, self.original = owner, name, vars(owner)[name]
        self.hooks: list[_Hook] = []
        function = getattr(owner, name)

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            for hook in self.hooks.copy():
                hook(*args, **kwargs)
            return function(*args, **kwargs)

        if isinstance(owner, ModuleType):
            wrapper.__module__ = owner.__name__  # where pickle finds it
        self.wrapper = wrapper
        for functions in _OS_FEATURES if owner is os else ():
            if function in functions:
                functions.add(wrapper)
        patch(entry, owner, name, wrapper)

    def remove(self) -> None:
        """Put the original back, unless the build has put a patch of its own on top."""
        for functions in _OS_FEATURES:
            functions.discard(self.wrapper)
        if vars(self.owner).get(self.name) is self.wrapper:
            setattr(self.owner, self.name, self.original)


@contextmanager
def _hooked(entry: Patch, owner: Any, name: str, hook: _Hook) -> Iterator[None]:
    """Add `hook` to the watcher of `owner.name`, which stays installed for as long as it has any hooks."""
    with _lock:
        watcher = _watchers.get((owner, name)) or _watchers.setdefault(
            (owner, name), _CallWatcher(entry, owner, name)
        )
        watcher.hooks.append(hook)
    try:
        yield
    finally:
        with _lock:
            watcher.hooks.remove(hook)
            if not watcher.hooks:
                _watchers.pop((owner, name)).remove()


@contextmanager
def watching_calls(entry: Patch, owner: Any, name: str, listener: _Hook) -> Iterator[None]:
    """Give `listener` the arguments of each call of `owner.name` in this thread, and in those it starts."""
    if owner is None or not callable(vars(owner).get(name)):
        yield
        return
    watched = {threading.current_thread()}

    def on_start(thread: threading.Thread) -> None:
        if threading.current_thread() in watched:
            watched.add(thread)

    def on_call(*args: Any, **kwargs: Any) -> None:
        if threading.current_thread() in watched:
            listener(*args, **kwargs)

    with (
        _hooked(Patch.THREAD_START, threading.Thread, "start", on_start),
        _hooked(entry, owner, name, on_call),
    ):
        yield


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()


_watchers: dict[tuple[object, str], _CallWatcher] = {}
_lock = threading.Lock()
on_fork(ForkHook.CALL_WATCH, after_in_child=_after_fork)
