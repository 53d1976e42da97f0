"""Notices another thread that may have edited the data while it was being copied. Its edit would be lost."""

import sys
import threading
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from onecopy._hooks import module_of
from onecopy._run.subject import Subject
from onecopy._share.plan import variables
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.planner import make_plan
from onecopy._share.plan.user_code import is_users, wrapped_by
from onecopy._share.storage_rules import SharingRules
from onecopy._util.bytecode import is_user_module, uses_in


class OtherThreads:
    """The threads whose code can reach some objects, which are given by id."""

    def __init__(self, data: Set[int]) -> None:
        others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
        clocks = {thread: _cpu_time(thread) for thread in others}
        self._clocks = {thread: clock for thread, clock in clocks.items() if _reaches(thread, data)}

    def exist(self) -> bool:
        return bool(self._clocks)

    def one_that_ran(self) -> str | None:
        """The name of one that has had any time on a core since."""
        return next((each.name for each, clock in self._clocks.items() if _cpu_time(each) != clock), None)


def _cpu_time(thread: threading.Thread) -> int | None:
    """Linux numbers a thread's clock after its id. `pthread_getcpuclockid` would crash for one that ended."""
    try:
        return time.clock_gettime_ns(~(thread.native_id or 0) << 3 | 6) if thread.native_id else None
    except OSError:
        return None


def _is_users_code(value: Any) -> bool:
    codes = (
        each if isinstance(each, (type, FunctionType)) else type(each) for each in (value, *wrapped_by(value))
    )
    return callable(value) and any(map(is_users, codes))


def _reaches(thread: threading.Thread, data: Set[int]) -> bool:
    """Whether its variables lead there. Of a library's function, only the variables themselves count."""
    values: list[Any] = list(vars(thread).values())  # its function and arguments
    if not any(map(_is_users_code, (type(thread), *values))):  # a progress bar's leads to the whole trainer
        values.clear()
    for frame in variables.stack_from(sys._current_frames().get(thread.ident or 0)):
        own = variables.variables_of(frame).values() if variables.is_function(frame) else ()
        if not data.isdisjoint(map(id, own)):
            return True
        if is_user_module(module_of(frame)):
            values += own
            values += (frame.f_globals.get(use.name) for use in uses_in(frame.f_code) if use.is_global)
    subject = Subject(thread.name)
    for number, value in enumerate(values):
        subject.add(str(number), value)
    plan = make_plan(
        subject.roots,
        Keep(()),
        SharingRules(notes_memmaps=False),
        exact=True,
        should_skip=lambda value: id(value) in data,
        drops_caches=False,
    )
    return not data.isdisjoint(plan.visits)


@contextmanager
def undisturbed() -> Iterator[None]:
    """Keep the GIL, so that a thread that wakes now runs only after the block."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
