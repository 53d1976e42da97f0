"""Tries a prepared share in child processes, and finds the parts that are to blame if it fails."""

import time
from collections.abc import Iterable
from typing import Any

from onecopy._format.lazy.stores import stores_of
from onecopy._format.wire.ndarray import extent
from onecopy._run.parts import Part, is_strided, owner_of
from onecopy._run.reader import Steps
from onecopy._run.report import OVERRIDE
from onecopy._run.subject import Subject
from onecopy._run.trial import TimedTrial
from onecopy._share.arrays.dense import as_dense
from onecopy._share.exact.share import ExactShare
from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import mapping_at
from onecopy._verify.verdict import check

_BUDGET = 2.0  # seconds for all trials of one subject, unless single reads take longer
_LARGEST_COPY = 256 << 20  # bytes of an array that the plain child lays out as a spawned worker has it
_FIRST_SHARE = 0.6  # of what is left, for a trial of all parts


class SpawnedWrite(Exception):
    """The reads write to arrays that spawned workers would have had in another relation."""


class Check:
    """The trials for one subject, which have one budget."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._spent = 0.0

    def faults(self, prepared: ExactShare, parts: list[Part]) -> dict[str, str]:
        """The reason for each part that has to stay, by its path. Empty if all may move."""
        reason, is_of_data = self._try(prepared, parts, (), _FIRST_SHARE)
        if reason is None:
            return {}
        if len(parts) == 1 or not is_of_data:
            return dict.fromkeys((part.path for part in parts), reason)
        found: dict[str, str] = {}
        for at, part in enumerate(parts):  # each joins those that have passed
            if part is parts[-1] and not found:
                return {part.path: reason}
            if self._spent > 2 * _BUDGET:
                untried = f"there was time to check it only together with other parts, where {reason}"
                return found | dict.fromkeys((each.path for each in parts[at:]), untried)
            left_out = [*(each for each in parts[:at] if each.path in found), *parts[at + 1 :]]
            own, _ = self._try(prepared, parts, left_out, 1 / (len(parts) - at + 1))
            if own is not None:
                found[part.path] = own
        return found

    def _try(
        self, prepared: ExactShare, parts: list[Part], left_out: Iterable[Part], share: float
    ) -> tuple[str | None, bool]:
        """Why the trial failed, or None. Then whether some other choice of parts might pass."""
        subject, started = self._subject, time.monotonic()
        but = _roots_of(prepared, left_out)
        watched = _roots_of(prepared, [each for each in parts if _must_not_be_written(each, subject)]) - but
        is_swapped = False

        def swap(_: Any) -> Any:
            nonlocal is_swapped
            is_swapped = True
            prepared.swap(but)
            return getattr(subject.roots, str(subject.dataset_name))

        def as_pickled() -> None:
            values = (visit.value for visit in prepared.plan.moves if subject.is_pickled and not is_swapped)
            strided = [value for value in values if is_strided(value) and value.nbytes <= _LARGEST_COPY]
            prepared.plan.graph.replace(subject.roots, {id(value): value.copy() for value in strided})

        def after_read() -> None:
            if any(_was_written(prepared.shared[key]) for key in watched & prepared.shared.keys()):
                raise SpawnedWrite

        trial = TimedTrial(
            subject, swap, Steps(as_pickled, after_read), share * max(_BUDGET - self._spent, _BUDGET / 4)
        )
        result = check(trial)
        self._spent += time.monotonic() - started
        if result.verdict == "different" and SpawnedWrite.__name__ in str(result.shared):
            return (
                "its reads write to tensors or overlapping views, and sharing changes who sees that",
                True,
            )
        if result.verdict == "different":
            return f"sharing changes {result.path} (plain: {result.plain}; shared: {result.shared})", True
        if result.verdict == "failed" or not trial.compared:
            cause = result.summary[0].lower() + result.summary[1:].rstrip(".")
            return f"the check failed: {cause}; {OVERRIDE}", "read the shared dataset" in cause
        if slowdown := trial.slowdown():
            return f"once shared, reading takes {slowdown:.1f} times as long; {OVERRIDE}", True
        return None, False


def _roots_of(prepared: ExactShare, parts: Iterable[Part]) -> set[int]:
    """The ids of the values that are written for these parts."""
    keys = {key for part in parts for key in part.keys}
    return {id(visit.value) for visit in prepared.plan.moves if id(owner_of(visit).value) in keys}


def _must_not_be_written(part: Part, subject: Subject) -> bool:
    """A pickle makes overlapping arrays independent, and makes a tensor common to all who get it."""
    return subject.is_pickled and not part.is_variable and (part.has_tensors or part.has_overlap)


def _was_written(shared: Any) -> bool:
    if (dense := as_dense(shared)) is None:
        return not all(store.is_unedited() for store in stores_of(shared))
    low, _, high = extent(dense.array)
    mapping = mapping_at(low)
    return mapping is not None and bool(
        WrittenPages(mapping).within(low - mapping.address, high - mapping.address)
    )
