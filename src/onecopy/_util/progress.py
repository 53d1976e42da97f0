"""A progress bar on stderr, which is drawn only if that is a terminal."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from onecopy._util.messages import printable

_SILENT_START = 0.2
_INTERVAL = 0.1
_BAR_WIDTH = 24


class Progress:
    """A one-line bar. It appears only once the work has taken a moment, and `close` erases it."""

    def __init__(self, label: str, total: int, amount_text: Callable[[int], str] = str) -> None:
        self.total, self.done = total, 0
        self._label, self._amount_text = printable(label), amount_text
        self._is_shown = False
        self._draw_at = float("inf")
        with suppress(AttributeError, ValueError):
            if sys.stderr.isatty():
                self._draw_at = time.monotonic() + _SILENT_START

    def advance(self, amount: int) -> None:
        self.done += amount
        if time.monotonic() >= self._draw_at:
            self._draw_at = time.monotonic() + _INTERVAL
            self._draw()

    def _draw(self) -> None:
        part = min(self.done / max(self.total, 1), 1.0)
        bar = ("#" * round(part * _BAR_WIDTH)).ljust(_BAR_WIDTH)
        figures = f" [{bar}] {part:4.0%} of {self._amount_text(self.total)}"
        width = 80
        with suppress(OSError, ValueError):
            width = os.get_terminal_size(sys.stderr.fileno()).columns or width
        self._is_shown = True
        label = self._label[: max(width - len(figures) - 1, 0)]
        self._write((label + figures)[: width - 1])

    @staticmethod
    def _write(line: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(f"\r{line}\x1b[K")
            sys.stderr.flush()

    def close(self) -> None:
        if self._is_shown:
            self._write("")
