"""The line that says what moved and what stayed, and the warning for an error inside onecopy."""

import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from _onecopy_startup import options
from _onecopy_startup.import_hook import warn
from onecopy._launch.ranks import rank_key
from onecopy._thresholds import WORTH_CHECKING
from onecopy._util.messages import printable, size_text
from onecopy._util.signals import is_from_signal_handler

OVERRIDE = "--no-verify moves it anyway"
_MOST_NAMED = 3
_MOST_REPEATS = 20  # of one line, since some programs make a loader for each step
_said: Counter[str] = Counter()


class Stay(NamedTuple):
    """A part that stays as it was."""

    path: str
    size: int
    reason: str


@dataclass
class Outcome:
    """What became of one subject's data. Sizes are in bytes."""

    moved: list[str] = field(default_factory=list)  # the paths, largest first
    size_before: int = 0
    size_after: int = 0
    stays: list[Stay] = field(default_factory=list)
    is_shared_already: bool = False

    def clauses(self) -> list[str]:
        by_reason: dict[str, list[Stay]] = {}
        for stay in sorted(self.stays, key=lambda stay: -stay.size):
            by_reason.setdefault(stay.reason, []).append(stay)
        groups = list(by_reason.values())
        clauses = [f"{_stays_text(stays)}: {stays[0].reason.rstrip('.')}" for stays in groups[:_MOST_NAMED]]
        if rest := [stay for stays in groups[_MOST_NAMED:] for stay in stays]:
            clauses.append(f"{_stays_text(rest)} for other reasons, which onecopy.audit lists")
        if self.moved:
            sizes = f"{size_text(self.size_before)} -> {size_text(self.size_after)}"
            return [f"Moved {_listed(self.moved)} ({sizes})", *clauses]
        if self.is_shared_already:
            return ["Its data is shared already", *clauses]
        return clauses or [f"Nothing moved: it holds under {size_text(WORTH_CHECKING)} of data that could"]


def _listed(paths: list[str]) -> str:
    rest = len(paths) - _MOST_NAMED
    return ", ".join(paths[:_MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def _stays_text(stays: list[Stay]) -> str:
    return f"Left {_listed([stay.path for stay in stays])} ({size_text(sum(stay.size for stay in stays))})"


def say(title: str, clauses: list[str], most_times: int = _MOST_REPEATS) -> None:
    """Write one line, from the job's first rank."""
    line = printable(f"onecopy: {title}. {'. '.join(clauses)}.")
    if not options.current().quiet and rank_key() == (0, 0) and _is_new(line, most_times):
        with suppress(AttributeError, OSError, ValueError):  # the job may have closed the stream
            sys.stderr.write(f"{line}\n")


def _is_new(line: str, most_times: int = 1) -> bool:
    _said[line] += 1
    return _said[line] <= most_times


def warn_once(text: str) -> None:
    """It writes to stderr, because the job's filters may turn `warnings.warn` into an error."""
    if _is_new(text):
        warn(printable(text))


@contextmanager
def errors_as_warnings() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_from_signal_handler(error):
            raise
        frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
        place = f"{Path(frame.f_code.co_filename).name}, line {line}"
        cause = traceback.format_exception_only(error)[-1].strip()
        warn_once(f"the job goes on without this step, which failed in {place}: {cause}")
