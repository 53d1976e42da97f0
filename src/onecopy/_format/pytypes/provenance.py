"""Which call shared a store, and which attributes it holds, for the messages about fresh copies."""

import mmap
import os
import warnings
from bisect import bisect_right
from copy import copy
from types import FrameType
from typing import NamedTuple

from onecopy._util.messages import printable, stack_level
from onecopy.errors import CopyWarning

_MOST_ROOTS = 256  # that are named, because the names travel with each handle
_KEY_SIZE = 8

_warned: set[bytes] = set()
_warned_by_workers: list[mmap.mmap] = []  # a page of keys that forks have in common, once there is one


class RootPlace(NamedTuple):
    """Where a value that was moved lies, and what it was called."""

    position: int
    path: str  # such as `dataset.rows`
    names: tuple[str, ...] = ()  # what `keep=` calls it, and its shards

    def keep_text(self) -> str:
        return ", ".join(f'"{printable(name)}"' for name in self.names) or "name"


class Provenance:
    """One call of share(), once() or load(). The stores on one of its segments have this object in common."""

    def __init__(self, function: str, caller: FrameType, warns: bool) -> None:
        self.function, self.warns = function, warns
        self._line = f"{printable(caller.f_code.co_filename)}:{caller.f_lineno}"
        self._roots: list[RootPlace] = []
        self._token, self._pid = os.urandom(_KEY_SIZE), os.getpid()
        if warns and not _warned_by_workers:
            _warned_by_workers.append(mmap.mmap(-1, mmap.PAGESIZE))

    def for_part(self) -> "Provenance":
        """The same call, for another segment, whose positions are its own."""
        part = copy(self)
        part._roots, part._token = [], os.urandom(_KEY_SIZE)
        return part

    def add_root(self, root: RootPlace) -> None:
        if len(self._roots) < _MOST_ROOTS:
            self._roots.append(root)
        elif len(self._roots) == _MOST_ROOTS:
            self._roots.append(RootPlace(root.position, f"{root.path} or an attribute after it", root.names))

    def root_at(self, position: int) -> RootPlace:
        """The value whose bytes this position is among."""
        after = bisect_right(self._roots, position, key=lambda root: root.position)
        return self._roots[after - 1] if after else RootPlace(0, "the data")

    def remedy(self) -> str:
        """How to ask for exact=True, as a clause. After once() has returned, it may be too late."""
        if self.function == "once":
            return f"end the build of once() at {self._line} with onecopy.share(result, exact=True)"
        return f"add exact=True to {self.function}() at {self._line}"

    def warn(self, difference: str, remedy: str) -> None:
        """Say what fresh copies change, and that `remedy` and exact=True belong together."""
        warnings.warn(
            f"{difference} {remedy}, {self.remedy()}. If this is meant, write exact=False there.",
            CopyWarning,
            stack_level(),
        )

    def is_first(self, topic: int) -> bool:
        """Whether this is the first time for the topic here. In a forked worker, also among its siblings."""
        number = int.from_bytes(self._token, "little") ^ topic
        key = number.to_bytes(_KEY_SIZE, "little")
        if key in _warned:
            return False
        _warned.add(key)
        if os.getpid() == self._pid or not _warned_by_workers:
            return True
        at = number % (mmap.PAGESIZE // _KEY_SIZE - 1) * _KEY_SIZE
        earlier, _warned_by_workers[0][at : at + _KEY_SIZE] = _warned_by_workers[0][at : at + _KEY_SIZE], key
        return earlier != key

    def warn_of_lost_edit(self, position: int) -> None:
        root = self.root_at(position)
        if self.warns and self.is_first(root.position):
            self.warn(
                f"A record of {root.path} was edited, and the edit is lost: each read gives a fresh copy.",
                "To make edits stick",
            )

    def warn_of_stale_view(self, position: int) -> None:
        root = self.root_at(position)
        if self.warns and self.is_first(root.position | 1 << 61):
            self.warn(
                f"A record of {root.path} has a view of an array that has since been written to, and "
                "still gives the old values.",
                "To make it follow",
            )

    def warn_of_private_join(self, position: int) -> None:
        root = self.root_at(position)
        if self.warns and self.is_first(-root.position % 2**64):
            self.warn(
                f"Joining {root.path} with a plain list makes a private copy of each of its records.",
                "To leave them in shared memory",
            )


def ways_to_edit(provenance: Provenance | None, position: int) -> tuple[str, str]:
    """For an error about a write: the path of what was written to, and the calls that would allow it."""
    if provenance is None:
        return "the data", "pass it to onecopy.share(..., exact=True)"
    root = provenance.root_at(position)
    keep = ""
    if provenance.function == "share" and root.names:
        keep = f", or leave it private with keep=[{root.keep_text()}]"
    elif provenance.function == "share":
        keep = " (keep= is for a dataset's attributes)"
    return root.path, provenance.remedy() + keep
