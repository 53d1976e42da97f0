"""What the wrappers of `_onecopy_startup` call. An error in here is a warning, and the job goes on."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from types import FrameType
from typing import Any, ParamSpec

from onecopy._launch.ranks import in_loader_worker
from onecopy._once.inputs import tracer
from onecopy._run import checkpoints, loaded_arrays, loaders, pools, report, routed_calls

_P = ParamSpec("_P")


class _ThreadState(threading.local):
    is_busy = False  # inside a hook, as a check's children are for their whole life


_thread = _ThreadState()
_locks: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)  # by process, since a fork copies one


def _guarded(work: Callable[_P, object]) -> Callable[_P, None]:
    @wraps(work)
    def hook(*args: _P.args, **kwargs: _P.kwargs) -> None:
        if (
            _thread.is_busy or in_loader_worker() or tracer.is_traced()
        ):  # once() would take it for the build's
            return
        try:
            _thread.is_busy = True
            with _locks[os.getpid()], report.errors_as_warnings():
                work(*args, **kwargs)
        finally:
            _thread.is_busy = False

    return hook


before_loader = _guarded(loaders.before_loader)
before_process = _guarded(pools.before_process)
before_save = _guarded(checkpoints.before_save)
before_task = _guarded(pools.before_task)


def start_iterator(stock_init: Callable[..., None], iterator: Any, /, *args: Any, **kwargs: Any) -> None:
    """Run the `__init__` of a loader's iterator, with the fast paths if they can be imported."""
    start: Callable[..., None] = _start_as_stock
    with report.errors_as_warnings():
        start = import_module("onecopy._loader.iterators").start
    start(stock_init, iterator, *args, **kwargs)


def _start_as_stock(stock_init: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    stock_init(*args, **kwargs)


def context_for(given: Any, caller: FrameType) -> Any:
    with report.errors_as_warnings():
        return loaders.context_for(given, caller)
    return given


@_guarded
def after_load(caller: FrameType) -> None:
    loaded_arrays.after_load(caller, _guarded(loaded_arrays.share_variables))


def call_once(
    name: str, build: Callable[..., Any], instance: object, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A call that `--once` routes. For a class, `build` is the bound `__init__` of `instance`."""
    if _thread.is_busy or in_loader_worker() or tracer.is_traced():  # the last is inside another build
        return build(*args, **kwargs)
    share = _guarded(routed_calls.share_result)
    return routed_calls.RoutedCall(name, build, instance, (args, kwargs), share).result()
