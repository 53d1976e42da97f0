"""Shards: collections that move, and whose items all belong to a longer one, as `rows[rank::world]` does.

The longer one's bytes must not depend on its shard. A list's shard is not written, and becomes a view of it.
Any other is written after the whole, of which every record is marked, whichever the shard has.
"""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.store import Store
from onecopy._format.wire.tags import POSITION, TAIL
from onecopy._format.write.shards import indices_in
from onecopy._format.write.store_writer import StoreWriter
from onecopy._format.write.weigher import Weigher
from onecopy._share.parts.writing import Root
from onecopy._share.storage_rules import SharingRules
from onecopy._shm.segment import draft
from onecopy._thresholds import FEW, MERGED

_KINDS = list, tuple, dict
_NEAR = 16 << 10  # bytes between objects that were made one after the other


class Shard(NamedTuple):
    """A list or a dict, and where its values are among those of the longer one."""

    items: Any
    whole: Any
    indices: np.ndarray
    is_view: bool

    def as_slice(self) -> slice | None:
        first, step = int(self.indices[0]), int(self.indices[1] - self.indices[0])
        if step == 0 or np.any(np.diff(self.indices) != step):
            return None
        stop = first + step * len(self.indices)
        return slice(first, stop if stop >= 0 else None, step)


class Shards:
    """The shards among the values that move. `can_be_view` says whether no record leads to a list."""

    def __init__(self, values: list[Any], can_be_view: Callable[[Any], bool], weigher: Weigher) -> None:
        self.found: list[Shard] = []
        wholes: list[Any] = []
        candidates = [value for value in values if type(value) in _KINDS and len(value) > FEW]
        for value in sorted(candidates if len(candidates) > 1 else (), key=_longest_first):
            for whole in wholes:
                is_view = type(value) is type(whole) is list and can_be_view(value)
                if (is_view or len(value) < len(whole)) and (indices := indices_in(whole, value)):
                    self.found.append(Shard(value, whole, np.frombuffer(indices, np.int64), is_view))
                    break
            else:
                may_be_whole = len(wholes) < FEW and type(next(_values(value))) not in (int, float)
                if may_be_whole and weigher.is_as_large_as(value, MERGED):
                    wholes.append(value)
        self.views = [shard for shard in self.found if shard.is_view]

    def to_write(self, roots: list[Root]) -> list[Root]:
        """The roots without the views, and with the other shards last."""
        is_view = {id(shard.items): shard.is_view for shard in self.found}
        written = [root for root in roots if not is_view.get(id(root.value))]
        return sorted(written, key=lambda root: id(root.value) in is_view)

    def records_to_mark(self, with_views: bool) -> list[list[Any]]:
        """The records of each whole. To hold these lists makes the writer take each for an aliased one."""
        wholes = {id(shard.whole): shard.whole for shard in self.found if with_views or not shard.is_view}
        return [list(_values(whole)) for whole in wholes.values()]

    def open(self, shared: dict[int, Any]) -> dict[int, Any]:
        """The shared form of each view, by the id of the original. `shared` has those of the wholes."""
        opened, scattered = {}, []
        for shard in self.views:
            if (cut := shard.as_slice()) is not None:
                opened[id(shard.items)] = shared[id(shard.whole)][cut]
            else:
                scattered.append(shard)
        picks = [_positions(shared[id(shard.whole)], shard.indices) for shard in scattered]
        for shard, positions in zip(scattered, _shared(picks), strict=True):
            opened[id(shard.items)] = shared[id(shard.whole)]._shard(positions)
        return opened


def _values(collection: Any) -> Iterator[Any]:
    return iter(collection.values() if type(collection) is dict else collection)


def _longest_first(collection: Any) -> tuple[int, bool]:
    """Of two with the same items, the shard is the shuffled one, whose neighbours lie far apart in memory."""
    addresses = np.array([id(item) for item in islice(_values(collection), 4 * FEW)], np.int64)
    near = np.count_nonzero(np.abs(np.diff(addresses)) < _NEAR)
    return -len(collection), bool(8 * near < len(addresses))


def _positions(whole: SharedList[Any], indices: np.ndarray) -> np.ndarray:
    index = np.frombuffer(whole._index(), np.uint8).reshape(-1, POSITION)
    return np.concatenate([index[indices].reshape(-1), np.zeros(TAIL, np.uint8)])


def _shared(arrays: list[np.ndarray]) -> list[np.ndarray]:
    if not arrays:
        return []
    with draft() as started:
        writer = StoreWriter(started.fd, started.allow_growth, SharingRules())
        positions = [writer.add(array, "the index of a list")[0] for array in arrays]
        _, constants = writer.finish()
        segment = started.seal()
    return Store(segment.buffer, segment, [], constants).roots(positions)
