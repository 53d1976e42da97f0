"""What `watch` shows while the job runs: a table at the foot of a terminal, or plain lines in a log."""

import io
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO

from rich.console import Console
from rich.table import Table

from onecopy._doctor.measure.usage import Process, Usage
from onecopy._doctor.watch.diagnosis import Diagnosis
from onecopy._util.messages import printable, size_text

COLUMNS = "process", "role", "private", "PSS", "RSS", "descriptors", "mappings", "command"

_LONGEST_SILENCE = 300.0  # seconds
_FEWEST_ROWS = 12


def cells_of(process: Process) -> list[str]:
    sizes = map(size_text, (process.private, process.pss, process.rss))
    counts = (f"{count:,}" for count in (process.descriptors, process.mappings))
    return [str(process.pid), process.role, *sizes, *counts, printable(process.command)]


def plain_console(file: IO[str] | None = None, **options: object) -> Console:
    """A console with rich's markup off, so that users' text cannot pass for it."""
    return Console(file=file, markup=False, highlight=False, emoji=False, **options)  # type: ignore[arg-type]


class PlainScreen:
    """Writes plain lines, for a log or a pipe."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self._due = 0.0

    def _write(self, text: str) -> None:
        with suppress(OSError, ValueError):  # whoever read it may have gone
            os.write(self._file.fileno(), text.encode(self._file.encoding, "backslashreplace"))  # type: ignore[attr-defined]

    def say(self, *lines: str) -> None:
        self._write("".join(f"onecopy watch: {line}\n" for line in lines))

    def show(self, seconds: float, usage: Usage) -> None:
        """Print a sample, ever more rarely, so that a week's log stays readable."""
        if seconds >= max(self._due, 1):
            self._due = seconds + min(max(seconds / 2, 5), _LONGEST_SILENCE)
            row = "  {} {}: private {}, PSS {}, RSS {}, {} descriptors, {} mappings"
            self.say(f"{seconds:,.0f} s: {usage}", *(row.format(*cells_of(each)) for each in usage.processes))

    def conclude(self, outcome: str, verdict: list[Diagnosis]) -> None:
        self.say(outcome)
        for diagnosis in verdict:
            self.say(diagnosis.headline, *(f"  {label}: {text}" for label, text, _ in diagnosis.parts()))

    def suspend(self) -> None:
        """Leave the terminal as it was found."""

    def close(self) -> None:
        self.suspend()


class TerminalScreen(PlainScreen):
    """Keeps a table at the foot of the terminal, below a scrolling region.

    So the job keeps the terminal itself, for its progress bars and its debugger, and nothing has to relay its
    output.
    """

    _height = 0
    _size = os.terminal_size((0, 0))

    def _usable_size(self) -> os.terminal_size | None:
        with suppress(OSError):
            size = os.get_terminal_size(self._file.fileno())
            is_in_front = os.tcgetpgrp(self._file.fileno()) == os.getpgrp()
            return size if is_in_front and size.lines >= _FEWEST_ROWS else None
        return None

    def show(self, seconds: float, usage: Usage) -> None:
        if (size := self._usable_size()) != self._size:
            self.suspend()
        if size is None:
            return super().show(seconds, usage)
        lines, text = self._table(seconds, usage, size), ""
        if (height := len(lines)) > self._height:  # it never shrinks, so that it does not jump
            self.suspend()
            self._height, self._size = height, size
            text = "\x1bD" * height + f"\x1b[{height}A"  # scrolls up, and keeps the cursor's column
        top = size.lines - self._height
        lines += [""] * (self._height - len(lines))
        rows = "".join(f"\x1b[{top + at};1H\x1b[2K{line}" for at, line in enumerate(lines, 1))
        # Save the cursor, set the scrolling region, draw the rows, and restore the cursor.
        self._write(f"{text}\x1b7\x1b[1;{top}r\x1b[0m{rows}\x1b8")

    @staticmethod
    def _table(seconds: float, usage: Usage, size: os.terminal_size) -> list[str]:
        console = plain_console(text := io.StringIO(), width=size.columns - 1, force_terminal=True)
        console.rule(f"onecopy watch, {seconds:,.0f} s")
        console.print(str(usage), style="bold")
        table = Table(box=None, pad_edge=False, expand=True)
        for name in COLUMNS:
            is_text = name in ("role", "command")
            table.add_column(
                name,
                justify="left" if is_text else "right",
                no_wrap=True,
                ratio=1 if name == "command" else None,
            )
        most = size.lines // 2 - 4
        largest = {each.pid for each in sorted(usage.processes, key=lambda each: -each.pss)[:most]}
        for process in usage.processes:
            if process.pid in largest:
                table.add_row(*cells_of(process))
        console.print(table)
        if rest := [process.pss for process in usage.processes if process.pid not in largest]:
            console.print(f"and {len(rest)} more, with a PSS of {size_text(sum(rest))}")
        return text.getvalue().splitlines()[: size.lines - 4]

    def suspend(self) -> None:
        if self._height:
            self._write("\x1b7\x1b[r\x1b8\x1b[J")
        self._height = 0

    def conclude(self, outcome: str, verdict: list[Diagnosis]) -> None:
        self.suspend()
        console = plain_console(self._file)
        with suppress(OSError):
            console.print()
            console.rule("onecopy watch")
            console.print(outcome)
            for diagnosis in verdict:
                console.print(
                    f"\n{diagnosis.headline}", style="bold green" if diagnosis.kind == "clean" else "bold red"
                )
                table = Table.grid(padding=(0, 2))
                table.add_column(style="dim", no_wrap=True)
                table.add_column(overflow="fold")
                for label, text, is_code in diagnosis.parts():
                    table.add_row(label, text, style="bold" if is_code and label != "Near" else None)
                console.print(table)


@contextmanager
def screen_for(file: IO[str]) -> Iterator[PlainScreen]:
    is_terminal = file.isatty() and os.environ.get("TERM", "dumb") != "dumb"
    with closing((TerminalScreen if is_terminal else PlainScreen)(file)) as screen:
        yield screen
