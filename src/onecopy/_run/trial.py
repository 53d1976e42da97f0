"""`verify`'s trial for a job that did not ask for one: it keeps to a time, and also compares speeds."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from onecopy._run.reader import LARGEST_READ, LoaderReader, Steps
from onecopy._run.subject import Subject
from onecopy._share.plan.user_code import is_users
from onecopy._verify.child import Child, ChildTimeout
from onecopy._verify.compare import Difference
from onecopy._verify.reader import Access, Read, Reader, Reply
from onecopy._verify.trial import Trial

_SIZES = 1, 2, 4, 8, *[LARGEST_READ] * 10  # of the collated reads in a pass
_SAMPLED_READS = 3
_LONGEST_ORDER = 2_000_000  # for a longer dataset, a library's sampler takes seconds and gigabytes to start
_PATIENCE = 4.0  # seconds after which a child is killed in the middle of a read
_PATIENCE_WITH_SAMPLER = 1.0

_TOLERATED = 0.1  # of a read's time
# Seconds. For each sample, workers save about so much on copying pages and sending batches.
_SAVED_PER_SAMPLE = 4e-6
_COLD_START = 40e-6  # what a read may lose to cold caches, which a loop of reads does not
_COLD_SAMPLER = 0.05


class _Timing(NamedTuple):
    """One read's times in both children."""

    read: Read
    plain: Reply
    shared: Reply

    @property
    def is_slower(self) -> bool:
        allowed = _TOLERATED * self.plain.seconds + _SAVED_PER_SAMPLE * self.read.size + _COLD_START
        return self.shared.cpu_seconds - self.plain.cpu_seconds > allowed


class TimedTrial(Trial):
    """It starts no read that it expects to end after `seconds`. With `reads`, it makes just those."""

    def __init__(
        self,
        subject: Subject,
        share: Callable[[Any], Any] | None,
        steps: Steps,
        seconds: float,
        reads: list[Read] | None = None,
    ) -> None:
        super().__init__(getattr(subject.roots, str(subject.dataset_name)), share, sum(_SIZES))
        self._subject, self._steps, self._seconds, self._given = subject, steps, seconds, reads
        self._made: list[Read] = []
        self._timings: list[_Timing] = []
        self._started = self._latest_seconds = 0.0
        self._is_waiting_for_plain_sampler = False

    def again(self, with_sharing: bool) -> Trial:
        last = max(self._made.index(each.read) for each in self.differences.values())
        share = self._share if with_sharing else None
        return TimedTrial(self._subject, share, self._steps, self._seconds, self._made[: last + 1])

    def run(self, until: Difference | None = None) -> None:
        try:
            super().run(until)
        except ChildTimeout:
            if not self._is_waiting_for_plain_sampler:  # which is slow by itself, and comes last
                raise

    def slowdown(self) -> float | None:
        """How many times as long the shared reads take, if most of them take too long."""
        if ratio := self._slowdown_of_sampler():
            return ratio
        long = [each for each in self._timings if each.read.size > 2]
        warm = [each for each in long if each.read.pass_number == 2]
        timings = next((each for each in (warm, long) if len(each) > _SAMPLED_READS), self._timings)
        if len(timings) < 2 or 4 * sum(each.is_slower for each in timings) < 3 * len(timings):
            return None
        ratios = sorted(each.shared.cpu_seconds / max(each.plain.cpu_seconds, 1e-6) for each in timings)
        median = ratios[len(ratios) // 2]
        return median if median > 2 or len(timings) > _SAMPLED_READS else None

    def _slowdown_of_sampler(self) -> float | None:
        """A sampler may go through all the data for its first batch. That is set against a whole epoch."""
        sampled = [each for each in self._timings if each.read.kind == "sampled"]
        plain = sum(each.plain.cpu_seconds for each in sampled)
        shared = sum(each.shared.cpu_seconds for each in sampled)
        reads = [each for each in self._timings if each.read.kind == "collated"]
        per_sample = min((each.plain.seconds / each.read.size for each in reads), default=0)
        allowed = _TOLERATED * (plain + self._length * per_sample) + _SAVED_PER_SAMPLE * self._length
        return shared / max(plain, 1e-6) if shared - plain > allowed + _COLD_SAMPLER else None

    def _new_child(self, subject: str) -> Child:
        return Child(subject, is_cut_off=True)

    def _new_reader(self) -> Reader:
        return LoaderReader(self._subject, self._samples, self._steps)

    def _reads(self, access: Access) -> Iterator[Read]:
        self._started = time.monotonic()
        for read in self._given or self._planned_reads(access):
            yield read
            if self._given is None and any(each.is_error for each in self.differences.values()):
                return

    def _planned_reads(self, access: Access) -> Iterator[Read]:
        for number in 1, 2:
            if access.by_index:
                yield Read("len", number)
            at = 0
            for size in _SIZES if self._length or not access.by_index else ():
                single = (
                    Read("index", number, at % self._length, 1)
                    if access.by_index
                    else Read("next", number, at)
                )
                for read in single, Read("collated", number, at, size):
                    if self._has_time(number / 2) and not (at and self._has_ended):
                        yield read
                at += size
        if self._should_read_sampler(access):
            for at in range(_SAMPLED_READS):
                if self._has_time(1.3) or not self.compared:
                    yield Read("sampled", 2, at, 2)

    def _has_time(self, share: float) -> bool:
        """Differences leave less, because two more trials follow."""
        allowed = share * self._seconds / (3 if self.differences else 1)
        expected = time.monotonic() - self._started + 2 * self._latest_seconds
        return expected < allowed or not (self.compared or self.errors or self.differences)

    def _should_read_sampler(self, access: Access) -> bool:
        loader = self._subject.loader
        if loader is None or (access.by_iteration and not hasattr(loader.dataset, "__getitem__")):
            return False
        is_users_own = any(is_users(type(each)) for each in (loader.sampler, loader.batch_sampler))
        return type(loader.sampler).__name__ != "_InfiniteConstantSampler" and (
            is_users_own or self._length <= _LONGEST_ORDER
        )

    def _ask(self, child: Child, read: Read) -> Reply:
        child.deadline = self._started + _PATIENCE
        if read.kind == "sampled" and self.compared:
            self._is_waiting_for_plain_sampler = not self._is_waiting_for_plain_sampler
            child.deadline = time.monotonic() + _PATIENCE_WITH_SAMPLER * (
                2 - self._is_waiting_for_plain_sampler
            )
        return super()._ask(child, read)

    def _compare(self, read: Read, left: Child, right: Child) -> tuple[Reply, Reply]:
        started, self._is_waiting_for_plain_sampler = time.monotonic(), False
        self._made.append(read)
        plain, shared = super()._compare(read, left, right)
        self._latest_seconds = time.monotonic() - started
        if read.kind != "len" and plain.seconds and shared.seconds:
            self._timings.append(_Timing(read, plain, shared))
        return plain, shared
