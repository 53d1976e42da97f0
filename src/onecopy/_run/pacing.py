"""Limits the time that is spent on looking for data, where a program starts workers or tasks all the time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_FREE_LOOKS = 8
_SHARE_OF_TIME = 0.03


class Pace:
    """After the first few, the looks for one loader or function may take a small share of the time."""

    def __init__(self) -> None:
        self.looks = 0
        self._next = 0.0  # on the monotonic clock

    def is_due(self) -> bool:
        return self.looks < _FREE_LOOKS or time.monotonic() >= self._next

    @contextmanager
    def looking(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.looks += 1
            self._next = started + (time.monotonic() - started) / _SHARE_OF_TIME

    def reset(self) -> None:
        """Make the next look free."""
        self._next = 0.0
