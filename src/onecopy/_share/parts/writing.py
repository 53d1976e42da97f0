"""Writes the roots of one call of share(), each large one into a store of its own.

Roots that turn out to have an object or memory in common are written again, into one store. That shows at the
first object that they have in common, which is usually their first.
"""

import os
import re
import resource
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from onecopy._format.write.repeats import Repeats
from onecopy._format.write.store_writer import StoreWriter
from onecopy._format.write.value_writer import Linked
from onecopy._format.write.weigher import Weigher
from onecopy._share.parts.topic import length_of, topic_of
from onecopy._share.storage_rules import SharingRules
from onecopy._shm.merging import MergingDraft, check_room
from onecopy._shm.segment import Segment
from onecopy._thresholds import FEW, MERGED, MOST_PARTS

_T = TypeVar("_T")


class Root(NamedTuple):
    """A value that moves."""

    value: Any
    name: str  # its path, such as `dataset.rows`


class Written(NamedTuple):
    """A finished part's store, for `Store` to open."""

    segment: Segment
    referenced: list[object]
    constants: list[object]


class Part(Generic[_T]):
    """Some roots, and the store that they are written into."""

    def __init__(self, first: Root, rules: SharingRules, repeats: Repeats) -> None:
        self.length = length_of(first.value)
        self.draft = MergingDraft(topic_of(first.value))
        self.writer = StoreWriter(self.draft.fd, self.draft.allow_growth, rules)
        self.writer.be_part(self.draft, repeats)
        self.added: list[tuple[Root, _T]] = []  # in the order of their positions

    def finish(self) -> Written:
        referenced, constants = self.writer.finish()
        return Written(self.draft.finish(self.writer.set_orders()), referenced, constants)


class PartWriter(Generic[_T]):
    """A context manager, which frees the drafts that `finish` has not made into segments.

    `prepare` is given each new writer. `add` writes a root, and its result goes to the part's `added`.
    """

    def __init__(
        self,
        rules: SharingRules,
        repeats: Repeats,
        prepare: Callable[[StoreWriter], None],
        add: Callable[[StoreWriter, Root], _T],
    ) -> None:
        self._rules, self._repeats, self._prepare, self._add = rules, repeats, prepare, add
        self._parts: dict[int, Part[_T]] = {}  # by number
        self._joined: dict[int, int] = {}  # the number that each discarded part's roots go to
        self._pending: deque[tuple[Root, int]] = deque()
        self._drafts = ExitStack()

    def __enter__(self) -> "PartWriter[_T]":
        return self

    def __exit__(self, *error: object) -> None:
        self._drafts.close()

    def write(self, roots: Sequence[Root], weigher: Weigher) -> list[Part[_T]]:
        """Write all but the data of views. `weigher` knows what is held by reference."""
        self._pending += zip(roots, _part_numbers(roots, weigher), strict=True)
        while self._pending:
            self._write_next()
            if not self._pending and (pair := self._overlapping()):
                self._discard(*pair)
        return list(self._parts.values())

    def _write_next(self) -> None:
        root, number = self._pending[0]
        while number in self._joined:
            number = self._joined[number]
        if (part := self._parts.get(number)) is None:
            part = self._parts[number] = Part(root, self._rules, self._repeats)
            self._drafts.callback(part.draft.close)
            self._prepare(part.writer)
        numbers = {each.writer: key for key, each in self._parts.items() if each is not part}
        part.writer.keep_apart_from(numbers)
        try:
            part.added.append((root, self._add(part.writer, root)))
        except Linked as linked:
            if linked.args[0] is None:
                for each in list(self._parts):
                    self._discard(each, each)
            else:
                self._discard(number, numbers[linked.args[0]])
        else:
            self._pending.popleft()
        finally:
            part.writer.keep_apart_from(())

    def _discard(self, number: int, successor: int) -> None:
        """Drop a part. Its roots are written into the part `successor`, which may be a new one."""
        part = self._parts.pop(number)
        part.writer.discard()
        part.draft.close()
        if successor != number:
            self._joined[number] = successor
        self._pending.extendleft((root, successor) for root, _ in reversed(part.added))

    def _overlapping(self) -> tuple[int, int] | None:
        """The numbers of two parts whose arrays overlap. The first has the shorter root, as a shard is."""
        spans = {
            number: np.frombuffer(pairs, np.uint64).reshape(-1, 2)
            for number, part in self._parts.items()
            if len(self._parts) > 1 and (pairs := part.writer.view_spans())
        }
        if len(spans) < 2:
            return None
        low, high = np.concatenate(list(spans.values())).T
        order = np.argsort(low)
        counts = [len(each) for each in spans.values()]
        owners = np.arange(len(spans), dtype=np.uint8).repeat(counts)[order]
        is_joined = low[order][1:] < np.maximum.accumulate(high[order])[:-1]
        for at in np.flatnonzero(is_joined & (owners[1:] != owners[:-1]))[:1]:
            pair = (list(spans)[owner] for owner in owners[at : at + 2])
            first, second = sorted(pair, key=lambda number: (self._parts[number].length, -number))
            return first, second
        return None

    def finish(self) -> list[Written]:
        """Write the data of views, and make a segment of each part that `write` has returned."""
        parts = self._parts.values()
        if len(parts) > 1:
            check_room({part.draft: part.writer.view_bytes() for part in parts})
        return [part.finish() for part in parts]


def _part_numbers(roots: Sequence[Root], weigher: Weigher) -> list[int]:
    """Each root's part. The light ones are together in part 0.

    So are the roots of many datasets that are one attribute of each, but in a part of their own.
    """
    if len(roots) == 1:
        return [0]
    by_attribute = defaultdict(list)
    for index, root in enumerate(roots):
        by_attribute[re.sub(r"\[.*?\]", "", root.name)].append(index)
    most = min(MOST_PARTS, _spare_descriptors())
    numbers, count = [0] * len(roots), 0
    for indices in by_attribute.values():
        for group in [indices] if len(indices) > FEW else [[index] for index in indices]:
            if count < most and weigher.is_as_large_as([roots[index].value for index in group], MERGED):
                count += 1
                for index in group:
                    numbers[index] = count
    return numbers


def _spare_descriptors() -> int:
    """How many parts may take one. Half of `ulimit -n` is left for the program, and for undivided data."""
    spare = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
    with suppress(OSError):
        spare -= len(os.listdir("/proc/self/fd"))
    return spare
