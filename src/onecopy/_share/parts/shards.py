"""Shards: lists that move, and whose items all belong to a longer one, as `rows[rank::world]` does.

A shard is not written. It becomes a view of the longer list, whose bytes then do not depend on it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.store import Store
from onecopy._format.wire.tags import POSITION, TAIL
from onecopy._format.write.shards import indices_in
from onecopy._format.write.store_writer import StoreWriter
from onecopy._format.write.weigher import Weigher
from onecopy._share.storage_rules import SharingRules
from onecopy._shm.segment import draft
from onecopy._thresholds import FEW, MERGED


class Shard(NamedTuple):
    """A list, and where its items are in the longer one."""

    items: list[Any]
    whole: list[Any]
    indices: np.ndarray

    def as_slice(self) -> slice | None:
        first, step = int(self.indices[0]), int(self.indices[1] - self.indices[0])
        if step == 0 or np.any(np.diff(self.indices) != step):
            return None
        stop = first + step * len(self.indices)
        return slice(first, stop if stop >= 0 else None, step)


def find_shards(values: list[Any], can_be_shard: Callable[[Any], bool], weigher: Weigher) -> list[Shard]:
    """The shards among the values that move."""
    lists = [value for value in values if type(value) is list and len(value) > FEW]
    if len(lists) < 2:
        return []
    wholes: list[list[Any]] = []
    shards = []
    for value in sorted(lists, key=len, reverse=True):
        for whole in wholes if can_be_shard(value) else ():
            if (indices := indices_in(whole, value)) is not None:
                shards.append(Shard(value, whole, np.frombuffer(indices, np.int64)))
                break
        else:
            may_be_whole = len(wholes) < FEW and type(value[0]) not in (int, float)
            if may_be_whole and weigher.weight(value, MERGED) >= MERGED:
                wholes.append(value)
    return shards


def open_shards(shards: list[Shard], shared: dict[int, Any]) -> dict[int, Any]:
    """The shared form of each shard, by the id of the original. `shared` has those of the longer lists."""
    opened, scattered = {}, []
    for shard in shards:
        if (cut := shard.as_slice()) is not None:
            opened[id(shard.items)] = shared[id(shard.whole)][cut]
        else:
            scattered.append(shard)
    picks = [_positions(shared[id(shard.whole)], shard.indices) for shard in scattered]
    for shard, positions in zip(scattered, _shared(picks), strict=True):
        opened[id(shard.items)] = shared[id(shard.whole)]._shard(positions)
    return opened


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
