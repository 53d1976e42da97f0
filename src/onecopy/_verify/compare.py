"""Finds where the entries of two samples differ, as they arrive."""

import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from onecopy._util.messages import path_text, printable
from onecopy._verify.entries import BLOCK, OPAQUE, RUN, Entry, entries_of_run
from onecopy._verify.libraries import index_step
from onecopy._verify.reader import Read

_LONGEST_VALUE = 100
_BEFORE_DIFFERENCE = 30  # the characters that a long value shows before the first that differs
_NUMBER = re.compile(r"\d\d+")
_LAYOUT = "<layout>"  # ends the field of a difference in which children a container has
_RAISES = "<raises>"  # the field of a difference in errors, which no random value explains
_END: Entry = (-1, "", -1, None)


class Difference(NamedTuple):
    """A place at which two children's samples differ."""

    read: Read
    path: str
    field: tuple[str, ...]  # the path less the sample's index and other long numbers, so the same for all
    left: str
    right: str

    def lies_in(self, other: "Difference") -> bool:
        return self.field[: len(other.field)] == other.field

    def with_errors(self, left: str, right: str) -> "Difference":
        """With the whole text of each error. Only their classes are compared."""
        field = (self.read.kind, _RAISES) if left or right else self.field
        return self._replace(field=field, left=left or self.left, right=right or self.right)

    @property
    def is_error(self) -> bool:
        return self.field[1:] == (_RAISES,)


class Entries:
    """The entries of one sample, as `receive` gives their frames. `head` is the next one."""

    def __init__(self, receive: Callable[[], list[Entry]]) -> None:
        self._receive = receive
        self._waiting: deque[Entry] = deque()
        self.head = _END
        self.advance()
        self.is_all_opaque = self.head[2] == OPAQUE
        self.first_opaque = ""

    def advance(self) -> None:
        if not self._waiting:
            self._waiting.extend(self._receive() or [_END])
        self.head = self._waiting.popleft()

    def skip(self) -> None:
        """Move past the head and its children."""
        depth = self.head[0]
        self.advance()
        while self.head[0] > depth:
            self.advance()

    def expand(self) -> None:
        """If the head is a run, put its entries in its place."""
        if self.head[2] == RUN:
            self._waiting.extendleft(reversed(entries_of_run(self.head)))
            self.advance()


def differences_in(read: Read, root: str, left: Entries, right: Entries) -> Iterator[Difference]:
    """Each difference between two samples, except below another. It uses up both."""
    steps: list[str] = []

    def difference(path: list[str], one: str, other: str, field: list[str]) -> Difference:
        general = (read.kind, *(_NUMBER.sub("#", step) for step in field))
        return Difference(read, path_text([root, *path]), general, *_shortened(one, other))

    while left.head is not _END or right.head is not _END:
        if left.head != right.head and RUN in (left.head[2], right.head[2]):
            deepest = max(left.head[0], right.head[0])
            runs = [side for side in (left, right) if side.head[2] == RUN and side.head[0] == deepest]
            for side in runs:
                side.expand()
            if runs:
                continue
        one, other = left.head, right.head
        depth, step, kind, content = max(one, other, key=lambda entry: entry[0])
        steps[depth:] = [step]
        if one == other:
            if kind == OPAQUE and not left.first_opaque:
                left.first_opaque = f"{path_text([root, *steps])} is {printable(content)}"
            left.advance()
            right.advance()
        elif one[0] != other[0]:
            longer = left if one[0] == depth else right
            texts = (_text(side.head) if side is longer else "nothing" for side in (left, right))
            yield difference(steps, next(texts), next(texts), [*steps[:-1], _LAYOUT])
            while longer.head[0] >= depth:
                longer.advance()
        else:
            if one[1] != other[1]:
                texts = (f"has {entry[1] or _text(entry)} next" for entry in (one, other))
                yield difference(steps[:-1], next(texts), next(texts), [*steps[:-1], _LAYOUT])
            elif one[2] != BLOCK or other[2] != BLOCK:
                yield difference(steps, _text(one), _text(other), steps)
            elif (element := _first_unequal_element(one, other)) is not None:
                yield difference([*steps, element[0]], element[1], element[2], steps)
            left.skip()
            right.skip()


def _text(entry: Entry) -> str:
    return "an array's elements" if entry[2] == BLOCK else str(entry[3])


def _first_unequal_element(one: Entry, other: Entry) -> tuple[str, str, str] | None:
    """Its step and both texts. None if only a NaN's payload or a long double's padding differs."""
    dtype, shape, start, _ = one[3]
    left, right = (np.frombuffer(entry[3][-1], dtype) for entry in (one, other))
    bits = [side.view(np.uint8).reshape(len(side), -1) for side in (left, right)]
    for at in np.flatnonzero((bits[0] != bits[1]).any(axis=1)):
        if (exact := repr(left[at].item())) != (others := repr(right[at].item())):
            short = str(left[at]), str(right[at])
            texts = short if short[0] != short[1] and left.dtype.kind not in "SUV" else (exact, others)
            return index_step(np.unravel_index(start + at, shape)), *texts
    return None


def _shortened(one: str, other: str) -> tuple[str, str]:
    """Both texts in printable form. Long ones are cut to the part where they first differ."""
    start = 0
    if max(len(one), len(other)) > _LONGEST_VALUE:
        pairs = enumerate(zip(one, other, strict=False))
        first = next((at for at, (a, b) in pairs if a != b), min(len(one), len(other)))
        if first > _LONGEST_VALUE - _BEFORE_DIFFERENCE:
            start = first - _BEFORE_DIFFERENCE

    def cut(text: str) -> str:
        end = start + _LONGEST_VALUE
        return "..." * (start > 0) + printable(text[start:end]) + "..." * (len(text) > end)

    return cut(one), cut(other)
