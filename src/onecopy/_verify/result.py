"""The result of verify(), and when it is printed."""

import sys
from dataclasses import dataclass, field
from typing import Literal

from onecopy._util.public_names import public_in

Verdict = Literal["same", "different", "too_random", "failed"]


@public_in("onecopy.types")
@dataclass(repr=False)
class Verification:
    """What verify() found. It is true only if `verdict` is "same", and its text is the report."""

    verdict: Verdict
    summary: str
    path: str | None = None  # of the first difference, or of the first random value
    plain: str | None = None  # the two values of a difference, in short form
    shared: str | None = None
    warnings: tuple[str, ...] = ()  # those that sharing gave
    notes: tuple[str, ...] = ()  # what was not compared, and what to do
    _printed_in: int | None = field(default=None, compare=False)  # the number of a notebook's cell

    @property
    def too_random(self) -> bool:
        return self.verdict == "too_random"

    def __bool__(self) -> bool:
        return self.verdict == "same"

    def __repr__(self) -> str:
        return "\n".join([self.summary, *self.notes, *(f"Sharing warned: {text}" for text in self.warnings)])

    def _ipython_display_(self) -> None:
        """A notebook shows a cell's last value, which would repeat what that cell has printed."""
        if self._printed_in is None or self._printed_in != _running_cell():
            print(self)


def announce(result: Verification) -> None:
    """Print the report, unless it says no more than that the result is true."""
    if not result or result.notes or result.warnings:
        print(result, flush=True)
        result._printed_in = _running_cell()


def _running_cell() -> int | None:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return getattr(get_shell and get_shell(), "execution_count", None)
