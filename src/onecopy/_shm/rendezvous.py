"""Lets one process on the machine make a result while the others wait for it.

A result is a sealed segment whose name starts with the request's topic, so half a result is never seen.
Whoever finds none takes the topic's turn and builds. The turn ends with its process, and then a waiter
takes it.
"""

import hashlib
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from onecopy._shm import notices
from onecopy._shm.backends import selection
from onecopy._shm.backends.base import NamedMutex
from onecopy._shm.segment import Segment, find
from onecopy._util import remote_errors
from onecopy._version import __version__
from onecopy.errors import ArgumentError, NoRoomError

_T = TypeVar("_T")

_SILENT_WAIT = 1.0
_REMINDER = 60.0
_LINGER = 5.0  # a builder that ends at once would take its result, or its error, away from the waiters

_building: set[tuple[int, int, str]] = set()


class Outdated(Exception):
    """Raised by `attach` for a result that this request cannot use."""


def obtain(key: str, what: str, build: Callable[[str], _T], attach: Callable[[Segment], _T]) -> _T:
    """`build(topic)` drafts its segment with that topic. `what` names the work, as in "load a.json"."""
    topic = f"{key}-"

    def existing() -> list[_T]:
        for segment in find(f"result-{topic}"):
            with suppress(Outdated):
                return [attach(segment)]
        return []

    if found := existing():
        return found[0]
    builder = os.getpid(), threading.get_ident(), topic
    if builder in _building:
        raise ArgumentError(
            f"The call to {what} leads to the same call again, and would wait for itself. "
            "Call onecopy.once() outside the function that it builds with."
        )
    turn = selection.mutex_for(topic)
    try:
        if found := _wait_for(turn, what, existing):
            return found[0]
        _building.add(builder)
        try:
            result = build(f"result-{topic}")
        except Exception as error:
            with (
                suppress(OSError, NoRoomError),
                notices.posted(f"failed-{topic}", remote_errors.describe(error, what)),
            ):
                _hand_over(turn)
            raise
        _hand_over(turn)
        return result
    finally:
        _building.discard(builder)
        turn.release()


def _wait_for(turn: NamedMutex, what: str, existing: Callable[[], list[_T]]) -> list[_T]:
    """Returns another's result, or nothing once the turn is ours."""
    if turn.take(0):
        return existing()
    old_failures = notices.read(f"failed-{turn.topic}")
    started = time.monotonic()
    speak_at = started + _SILENT_WAIT
    with notices.posted(f"waiting-{turn.topic}"):
        while not turn.take(_SILENT_WAIT / 2):
            if (now := time.monotonic()) > speak_at and sys.stderr is not None:
                who = f"process {turn.holder}" if turn.holder else "another process"
                sys.stderr.write(
                    f"onecopy: process {os.getpid()} is waiting for {who} to {what} ({now - started:.0f} s)\n"
                )
                sys.stderr.flush()
                speak_at = now + max(_REMINDER, now - started)
        for name, text in notices.read(f"failed-{turn.topic}").items():
            if name not in old_failures:
                raise remote_errors.revive(text)
        return existing()


def _hand_over(turn: NamedMutex) -> None:
    waiting = set(notices.read(f"waiting-{turn.topic}") if turn.may_have_waiters() else ())
    turn.release()
    deadline = time.monotonic() + _LINGER
    while waiting and time.monotonic() < deadline:
        time.sleep(0.005)
        waiting &= notices.read(f"waiting-{turn.topic}").keys()


def key_of(*parts: object) -> str:
    """Also covers the Python and the onecopy that ask.

    It leaves out the user, whose number differs between user namespaces. The back ends check the owner.
    """
    whole = sys.version, sys.prefix, __version__, parts
    return hashlib.sha256(ascii(whole).encode()).hexdigest()[:32]
