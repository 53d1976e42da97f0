"""Lets one process on the machine make a result while the others wait for it.

A result is a sealed segment whose name starts with the request's topic, so half a result is never seen.
Whoever finds none acquires the topic's mutex and builds. If that process dies, the kernel releases the mutex,
and a waiter acquires it. Processes that refuse a result for the same reason have a mutex of their own.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from functools import partial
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

_building: dict[tuple[int, int, str], NamedMutex] = {}  # by the process, thread and topic of each build


class _Missing(Enum):
    """Stands for "no result", because None is a valid result."""

    RESULT = auto()


_NO_RESULT: Final = _Missing.RESULT


class Outdated(Exception):
    """Raised by `attach` for a result that this process cannot use.

    Processes that give equal arguments expect to want one result, and wait for each other.
    """


def obtain(
    key: str, what: str, build: Callable[[str], _T], attach: Callable[[Segment], _T], group: str = ""
) -> _T:
    """The result for `key`: `attach(segment)` if a process has published one, and otherwise `build(topic)`.

    `build` must draft its segment with the topic that it is given. `what` names the work in messages, as in
    "load a.json". Only processes of one `group` wait for each other.
    """
    topic = f"result-{key}-"
    refused: dict[str, str] = {}  # the reason, by the segment's name

    def unseen() -> list[Segment]:
        return [segment for segment in find(topic) if segment.name not in refused]

    def first_usable(segments: list[Segment]) -> _T | _Missing:
        for segment in segments:
            try:
                return attach(segment)
            except Outdated as refusal:
                refused[segment.name] = ascii(refusal.args)
        return _NO_RESULT

    found = first_usable(unseen())
    builder = os.getpid(), threading.get_ident(), topic
    if found is _NO_RESULT and builder in _building:
        raise waits_for_itself(what)
    while found is _NO_RESULT:
        mutex = selection.mutex_for(f"{key_of(key, group, sorted(set(refused.values())))}-")
        try:
            with _acquired(mutex, what):
                if segments := unseen():
                    mutex.release()  # so that the waiters look at the same time
                    found = first_usable(segments)
                    continue
            _building[builder] = mutex
            return _build_for_waiters(mutex, what, partial(build, topic))
        finally:
            _building.pop(builder, None)
            mutex.release()
    return found


def release_of(topic: str) -> Callable[[], None]:
    """The function by which this thread's build lets its waiters go on before it has ended."""
    return _building[os.getpid(), threading.get_ident(), topic].release


def waits_for_itself(what: str) -> ArgumentError:
    return ArgumentError(
        f"The call to {what} leads to the same call again, and would wait for itself. "
        "Call onecopy.once() outside the function that it builds with."
    )


def _build_for_waiters(mutex: NamedMutex, what: str, build: Callable[[], _T]) -> _T:
    try:
        result = build()
    except Exception as error:
        with (
            suppress(OSError, NoRoomError),
            notices.posted(f"failed-{mutex.topic}", remote_errors.describe(error, what)),
        ):
            _hand_over(mutex)
        raise
    _hand_over(mutex)
    return result


@contextmanager
def _acquired(mutex: NamedMutex, what: str) -> Iterator[None]:
    """Acquire the mutex. Its last owner stays until the block ends. Raises the error of a failed build."""
    if mutex.acquire(0):
        yield
        return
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
        yield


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
