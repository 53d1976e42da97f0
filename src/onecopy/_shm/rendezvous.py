"""Lets one process on the machine make a result while the others wait for it.

A result is a sealed segment whose name starts with the request's topic, so half a result is never seen.
Whoever finds none acquires the topic's mutex and builds. If that process dies, the kernel releases the mutex,
and a waiter acquires it.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Final, TypeVar

from onecopy._shm import notices
from onecopy._shm.backends import selection
from onecopy._shm.backends.base import NamedMutex
from onecopy._shm.segment import Segment, find
from onecopy._util import remote_errors
from onecopy._util.digests import digest_of_repr
from onecopy._version import __version__
from onecopy.errors import ArgumentError, NoRoomError

_T = TypeVar("_T")

_SILENT_WAIT = 1.0  # seconds before a waiter says what it waits for
_REMINDER = 60.0  # the fewest seconds before it says so again
_LINGER = 5.0  # the most seconds that a builder waits for its waiters

_building: set[tuple[int, int, str]] = set()  # the process, thread and topic of each build under way


class _Missing(Enum):
    """Stands for "no result", because None is a valid result."""

    RESULT = auto()


_NO_RESULT: Final = _Missing.RESULT


class Outdated(Exception):
    """Raised by `attach` for a result that this request cannot use."""


def obtain(key: str, what: str, build: Callable[[str], _T], attach: Callable[[Segment], _T]) -> _T:
    """The result for `key`: `attach(segment)` if a process has published one, and otherwise `build(topic)`.

    `build` must draft its segment with the topic that it is given. `what` names the work in messages, as in
    "load a.json".
    """
    topic = f"{key}-"

    def existing() -> _T | _Missing:
        for segment in find(f"result-{topic}"):
            with suppress(Outdated):
                return attach(segment)
        return _NO_RESULT

    if (found := existing()) is not _NO_RESULT:
        return found
    builder = os.getpid(), threading.get_ident(), topic
    if builder in _building:
        raise ArgumentError(
            f"The call to {what} leads to the same call again, and would wait for itself. "
            "Call onecopy.once() outside the function that it builds with."
        )
    mutex = selection.mutex_for(topic)
    try:
        if (found := _wait_for(mutex, what, existing)) is not _NO_RESULT:
            return found
        _building.add(builder)
        try:
            result = build(f"result-{topic}")
        except Exception as error:
            with (
                suppress(OSError, NoRoomError),
                notices.posted(f"failed-{topic}", remote_errors.describe(error, what)),
            ):
                _hand_over(mutex)
            raise
        _hand_over(mutex)
        return result
    finally:
        _building.discard(builder)
        mutex.release()


def _wait_for(mutex: NamedMutex, what: str, existing: Callable[[], _T | _Missing]) -> _T | _Missing:
    """Acquire the mutex, and then look for the result again. Raises the error of a build that failed."""
    if mutex.acquire(0):
        return existing()
    old_failures = notices.read(f"failed-{mutex.topic}")
    started = time.monotonic()
    report_at = started + _SILENT_WAIT
    with notices.posted(f"waiting-{mutex.topic}"):
        while not mutex.acquire(_SILENT_WAIT / 2):
            if (now := time.monotonic()) > report_at and sys.stderr is not None:
                who = f"process {mutex.owner_pid}" if mutex.owner_pid else "another process"
                sys.stderr.write(
                    f"onecopy: process {os.getpid()} is waiting for {who} to {what} ({now - started:.0f} s)\n"
                )
                sys.stderr.flush()
                report_at = now + max(_REMINDER, now - started)
        for name, text in notices.read(f"failed-{mutex.topic}").items():
            if name not in old_failures:
                raise remote_errors.revive(text)
        return existing()


def _hand_over(mutex: NamedMutex) -> None:
    """Release the mutex, and stay until the waiters have woken and looked.

    A builder that ended at once would take its result, or its error, away from them.
    """
    waiting = set(notices.read(f"waiting-{mutex.topic}") if mutex.may_have_waiters() else ())
    mutex.release()
    deadline = time.monotonic() + _LINGER
    while waiting and time.monotonic() < deadline:
        time.sleep(0.005)
        waiting &= notices.read(f"waiting-{mutex.topic}").keys()


def key_of(*parts: object) -> str:
    """A key for `obtain`: a hash of `parts`, the Python installation and onecopy's version.

    It leaves out the user, whose number differs between user namespaces. The back ends check the owner.
    """
    whole = sys.version, sys.prefix, __version__, parts
    return digest_of_repr(whole)[:32]
