"""Estimates the memory that a dataset takes in a whole job: as it is, shared, and shared exactly."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from onecopy._doctor.audit import heap_pages
from onecopy._doctor.audit.fates import Judged, judge
from onecopy._doctor.audit.parts import Part, parts_of
from onecopy._doctor.audit.tables import is_table
from onecopy._thresholds import NOTABLE, WORTH_MOVING

STATES = "now", "shared", "exact"
_OWN_COST = 8 << 20  # the bytes that onecopy takes in each rank, with what the original leaves behind
_MOST_STAYING, _MOVING_SAMPLE = 1_000_000, 20_000  # objects whose addresses are looked at


class JobShape(NamedTuple):
    """The processes that will read the dataset."""

    workers: int  # in each rank
    ranks: int
    method: str | None  # the start method, if a loader has settled it

    @property
    def spawned_workers(self) -> int:
        """The number of workers in the whole job that may get the dataset by pickle."""
        return 0 if self.method == "fork" else self.workers * self.ranks


class _Remainder(NamedTuple):
    """What is still private once one mode has moved all that it can."""

    parts: list[Part]  # measured afresh, with the objects that they had in common with what moved
    spread: float = 0  # the pages that a forked worker copies, less what their objects' sizes suggest
    pinned: float = 0  # the bytes of freed objects that cannot go back to the system


class Survey:
    """The parts of one dataset or function, and what each mode leaves of them."""

    def __init__(self, root: Any, name: str, earlier: Iterable["Survey"] = ()) -> None:
        """What the `earlier` surveys have counted is left out."""
        judged = list(judge(root))
        values = [each.visit.value for each in judged]
        counted = {key for survey in earlier for key in survey._ids}
        judged = [each for each in judged if id(each.visit.value) not in counted]
        self.name = name
        self._ids: set[int] = set(map(id, values))
        # What moves goes first, so that it claims the objects that others lead to as well.
        judged.sort(key=lambda each: (not each.plain.moves, not each.exact.moves))
        self.parts = parts_of(judged, values, name)
        self._remainders = {"shared": self._remainder(judged, values, name, "shared")}
        is_alike = all(part.plain.moves == part.exact.moves for part in self.parts)
        self._remainders["exact"] = (
            self._remainders["shared"] if is_alike else self._remainder(judged, values, name, "exact")
        )

    def _remainder(self, judged: list[Judged], values: list[Any], name: str, state: str) -> _Remainder:
        parts = [part for part in self.parts if not part.fate(state).moves]
        if _object_bytes(parts) < NOTABLE // 8:
            return _Remainder(parts)
        moves = {id(each): (each.exact if state == "exact" else each.plain).moves for each in judged}
        # The index of a table may stay although the table moves.
        wanted = [each for each in judged if not moves[id(each)] or is_table(each.visit.value)]
        parts = [part for part in parts_of(wanted, values, name) if not part.fate(state).moves]
        staying = [each.visit.value for each in judged if not moves[id(each)]]
        moving = [each.visit.value for each in judged if moves[id(each)]]
        kept = heap_pages.addresses_under(staying, self._ids, _MOST_STAYING)
        sample = heap_pages.addresses_under(moving, self._ids, _MOVING_SAMPLE)
        freed = max(_object_bytes(self.parts) - _object_bytes(parts), 0)
        pinned = heap_pages.bytes_pinned(freed, sample.reached, kept.reached)
        walked = (part.contents.sums for part in parts if not part.is_index)
        spread = heap_pages.bytes_in_pages(kept.touched) - sum(sums.touched for sums in walked)
        return _Remainder(parts, spread if kept.is_complete else max(spread, 0), pinned)

    def moves_any(self, state: str) -> bool:
        return any(_gains(part, state) for part in self.parts)

    def cost(self, job: JobShape, method: str, state: str) -> float:
        """The bytes that the whole job takes for it, without onecopy's own."""
        if state == "now":
            cost = sum(_cost_private(part, job, method) for part in self.parts)
            # Where share() has been called already, what it left may be spread thinly over the heap.
            return cost if self.moves_any("shared") else cost + self._spread("shared", job, method)
        remainder = self._remainders[state]
        cost = sum(_cost_moved(part, job, method) for part in self.parts if part.fate(state).moves)
        cost += sum(_cost_private(part, job, method) for part in remainder.parts)
        cost -= sum(_lookup_saving(part, job) for part in self.parts if part.fate(state).shares_lookup)
        if method != "fork":  # a memmap then travels by name, and is no longer pickled
            cost -= sum(part.contents.sums.mapped for part in remainder.parts) * job.workers * job.ranks
        return cost + job.ranks * remainder.pinned + self._spread(state, job, method)

    def _spread(self, state: str, job: JobShape, method: str) -> float:
        return job.ranks * job.workers * self._remainders[state].spread if method == "fork" else 0


def cost_of(surveys: list[Survey], job: JobShape, method: str, state: str) -> int:
    own = job.ranks * _OWN_COST if state != "now" and any(each.moves_any(state) for each in surveys) else 0
    return own + int(sum(each.cost(job, method, state) for each in surveys))


def _gains(part: Part, state: str) -> bool:
    """Whether a mode puts any of the part in shared memory."""
    fate, sums = part.fate(state), part.contents.sums
    if not part.is_whole:
        return fate.moves and sums.private_bytes > 0
    size = sums.arrays if part.contents.shared else sums.private_bytes  # shared buffers have wrappers
    return fate.shares_lookup or (fate.moves and size >= WORTH_MOVING)


def _lookup_saving(part: Part, job: JobShape) -> float:
    return part.contents.sums.hash_table * job.ranks * max(job.workers, 1) - part.contents.lookup


def _object_bytes(parts: list[Part]) -> float:
    return sum(part.contents.sums.size for part in parts)


def _cost_private(part: Part, job: JobShape, method: str) -> float:
    sums = part.contents.sums
    one = sums.private_bytes
    tables = sums.hash_table * max(job.workers, 1)
    if method == "fork" or not job.workers:
        return job.ranks * (one + tables + job.workers * sums.touched)
    # Unpickling also makes a state dict for each instance, whose memory lies between the rest and stays.
    copy = sums.size + 4 * sums.dicts + sums.pickled + part.contents.rebuilt
    return job.ranks * (one + sums.dicts + tables + job.workers * copy)


def _cost_moved(part: Part, job: JobShape, method: str) -> float:
    sums = part.contents.sums
    one = sums.packed + min(sums.arrays, 4 * sums.pickled) + sums.tensors
    tables = sums.hash_table * job.ranks * max(job.workers, 1)
    if not part.is_variable:
        return one + tables
    # Each spawned worker runs the module that builds it.
    return one + tables + (0 if method == "fork" else job.ranks * job.workers * sums.private_bytes)
