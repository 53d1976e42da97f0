"""One trial: two children make the same reads, and what they give is compared.

They take turns, so that they never use a file, a connection or a lock of the dataset's at the same time.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from onecopy._shm.backends import selection
from onecopy._verify.child import Child, ChildError
from onecopy._verify.compare import Difference, Entries, differences_in
from onecopy._verify.reader import Access, Read, Reader, Reply, access_to, serve

_PASSES = 1, 2
_REPEATS = 1, 2
_BATCH_SIZE = 8
_MOST_DIFFERENCES = 1000  # fields that are remembered
_MOST_WARNINGS = 10


class Trial:
    """The plain dataset against what `share` makes of it, or against itself if `share` is None."""

    def __init__(self, dataset: Any, share: Callable[[Any], Any] | None, samples: int) -> None:
        self._dataset, self._share, self._samples = dataset, share, samples
        self._length = 0  # as both children gave it
        self._has_ended = False  # whether the latest read ended an iteration
        self.differences: dict[tuple[str, ...], Difference] = {}  # the first in each field, oldest first
        self.compared = 0  # reads that gave a sample in both children
        self.errors = 0  # reads that raised the same error in both
        self.first_error = ""
        self.first_opaque = ""
        self.segments: list[str] = []  # the names of those that sharing made
        self.warnings: list[str] = []

    def again(self, with_sharing: bool) -> "Trial":
        """A new trial that makes the same reads."""
        return Trial(self._dataset, self._share if with_sharing else None, self._samples)

    def run(self, until: Difference | None = None) -> None:
        """Make all reads, or stop once `until` has come again. Raises `ChildError` if a child fails."""
        with ExitStack() as stack:
            stack.callback(self._remove_files)
            left, right = self._start(stack, None), self._start(stack, self._share)
            for read in self._reads(access_to(self._dataset)):
                self._compare(read, left, right)
                if until is not None and read == until.read:
                    again = self.differences.get(until.field)
                    if again is not None and (again.read, again.path) == (read, until.path):
                        return

    def _start(self, stack: ExitStack, share: Callable[[Any], Any] | None) -> Child:
        name = "plain" if share is None else "shared"
        child = stack.enter_context(self._new_child(f"the {name} dataset"))
        child.activity = "at its start" if share is None else "in share()"
        child.start(partial(serve, self._new_reader(), share))
        reply = self._reply_of(child)
        if reply.error:
            raise ChildError(f"share() {reply.error}")
        self.segments += reply.segments
        return child

    def _new_child(self, subject: str) -> Child:
        return Child(subject)

    def _new_reader(self) -> Reader:
        return Reader(self._dataset, self._samples)

    def _remove_files(self) -> None:
        """A killed child leaves its segments' files in a folder. Whoever closes one last removes it."""
        for name in self.segments:
            if name.startswith(os.sep) and (backing := selection.for_name(name).open(name, 0, 0)):
                backing.close()

    def _reads(self, access: Access) -> Iterator[Read]:
        """The reads in order. Each is made before the next is chosen."""
        for number in _PASSES:
            if access.by_index or access.by_batch:
                yield Read("len", number)
                places = range(min(self._length, self._samples))
                if access.by_index:
                    yield from (Read("index", number, at, 1, repeat) for at in places for repeat in _REPEATS)
                if access.by_batch:
                    starts = places[::_BATCH_SIZE]
                    yield from (
                        Read("batch", number, at, _BATCH_SIZE, repeat) for at in starts for repeat in _REPEATS
                    )
            if access.by_iteration:
                for at in range(self._samples):
                    yield Read("next", number, at)
                    if self._has_ended:
                        break

    def _reply_of(self, child: Child) -> Reply:
        reply = Reply(*child.receive())
        for text in reply.warnings:
            if text not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
                self.warnings.append(text)
        return reply

    def _ask(self, child: Child, read: Read) -> Reply:
        """Have `child` make a read. Its description of the value follows the reply."""
        child.send(tuple(read))
        child.activity = f"at {child.receive()}{read.occasion}"
        return self._reply_of(child)

    def _compare(self, read: Read, left: Child, right: Child) -> tuple[Reply, Reply]:
        one, other = self._ask(left, read), self._ask(right, read)
        entries = Entries(left.receive), Entries(right.receive)
        for difference in differences_in(read, one.path, *entries):
            if len(self.differences) < _MOST_DIFFERENCES:
                whole = difference.with_errors(one.error, other.error)
                self.differences.setdefault(whole.field, whole)
        self.first_opaque = self.first_opaque or entries[0].first_opaque
        self._has_ended = one.has_ended or other.has_ended
        if read.kind == "len":
            self._length = min(one.length, other.length)
        if one.error and other.error:
            self.errors += 1
            self.first_error = self.first_error or f"{one.path} {one.error}"
        elif read.kind != "len" and not self._has_ended and not entries[0].is_all_opaque:
            self.compared += 1
        return one, other
