"""The writer's rules under exact=True, by which arrays that overlap still do."""

from collections.abc import Callable
from typing import Any

import numpy as np

from onecopy._format.pytypes.kinds import Elsewhere
from onecopy._format.read.private_memory import PrivateMemory, private_memory_at
from onecopy._format.wire.ndarray import extent
from onecopy._share.adapters.registry import is_registered, take_apart
from onecopy._share.arrays.dense import as_dense
from onecopy._share.storage_rules import SharingRules
from onecopy._shm.memory_map import MemoryMap, mapping_at
from onecopy._shm.segment import Segment
from onecopy._thresholds import WORTH_MOVING
from onecopy._util.range_set import RangeSet


class ExactRules(SharingRules):
    """An array that lies on a private mapping already stays there, with two exceptions.

    One that has mostly been written to is copied, to share the writes. One whose store is switching to exact
    goes to that store's memory, where the records' views of it will lie. `new_home(segment)` gives that.
    """

    is_exact = keeps_writes_private = True

    def __init__(self, new_home: Callable[[Segment], PrivateMemory | None]) -> None:
        super().__init__()
        self.copied = RangeSet()  # the addresses in private mappings whose arrays are copied
        self.rehomed: dict[MemoryMap, PrivateMemory] = {}
        self._new_home = new_home
        self._memories: dict[MemoryMap, PrivateMemory] = {}

    def home_for(self, mapping: MemoryMap) -> PrivateMemory | None:
        return None if private_memory_at(mapping.address) else self._new_home(mapping.segment)

    def is_shared(self, obj: Any) -> bool:
        dense = as_dense(obj)
        low, _, high = (0, 0, 0) if dense is None else extent(dense.array)
        mapping = mapping_at(low)
        if mapping is None or mapping.shared or private_memory_at(low):
            return super().is_shared(obj)
        if self.home_for(mapping) is not None:
            return False
        written = self._written_in(mapping).within(low - mapping.address, high - mapping.address)
        return high - low < WORTH_MOVING or 2 * sum(end - start for start, end in written) < high - low

    def is_fixed(self, address: int, obj: Any) -> bool:
        """Whether an array lies on a file, or in memory whose writes other processes see."""
        mapping = mapping_at(address)
        return super().is_shared(obj) if mapping is None else mapping.shared

    def _adapt_private_view(self, mapping: MemoryMap, low: int, first: int, high: int) -> Elsewhere | None:
        if not self.copied.present(low, high):
            memory = self._memory_on(mapping)
        elif (home := self.home_for(mapping)) is not None:
            memory = self.rehomed[mapping] = home
        else:
            return None
        return Elsewhere(memory, first - mapping.address + mapping.offset)

    def _memory_on(self, mapping: MemoryMap) -> PrivateMemory:
        if mapping not in self._memories:
            array = np.frombuffer(memoryview(mapping), np.uint8)
            self._memories[mapping] = PrivateMemory(mapping.segment, array, mapping.offset)
        return self._memories[mapping]

    def carry_writes(self) -> None:
        """Give each new home what was written to the arrays that have gone there."""
        for mapping, home in self.rehomed.items():
            for start, end in self._written_in(mapping).within(0, mapping.size):
                for low, high in self.copied.present(mapping.address + start, mapping.address + end):
                    low, high = low - mapping.address, high - mapping.address
                    home.buffer[mapping.offset + low : mapping.offset + high] = memoryview(mapping)[low:high]

    @staticmethod
    def vouched_reduction(obj: Any) -> tuple[Any, ...] | None:
        """How to store an object that an adapter vouches for. None means by its own pickle."""
        taken = take_apart(obj) if is_registered(type(obj)) else None
        return None if taken is None else tuple(taken)
