"""Finds the patterns that memory problems leave in a job's samples. docs/doctor.md has the main sizes."""

import mmap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from onecopy._doctor.measure.roles import CHECK, LOADER_WORKER
from onecopy._doctor.measure.usage import Process, Usage
from onecopy._doctor.watch.history import Sample
from onecopy._thresholds import LEAST_COPIED, LEAST_GROWTH, LEAST_REPEATED, LEAST_SPIKE

_SHORTEST_GROWTH = 3.0  # seconds


class Duplication(NamedTuple):
    """Processes that each hold a copy of the same data, in one sample."""

    sample: Sample
    processes: list[Process]
    size_each: int

    @property
    def total(self) -> int:
        return self.size_each * len(self.processes)


class Spike(NamedTuple):
    """A brief rise in memory while a pool's workers are alive."""

    sample: Sample
    workers: list[Process]
    rise: int
    is_copying: bool


class Growth(NamedTuple):
    """A steady rise in memory between two samples."""

    first: Sample
    last: Sample
    size: int
    is_slowing: bool
    is_reserved: bool  # it goes into memory that was allocated before
    fastest: str  # a role, or "shared"


def is_checking(sample: Sample) -> bool:
    """Whether `verify` or `onecopy run` had its children, whose copies are brief and are not the job's."""
    return any(process._status.name == CHECK for process in sample.usage.processes)


def since_sharing(samples: list[Sample]) -> list[Sample]:
    """The samples from the first with shared data on, or all if there is none."""
    sharing = (
        at
        for at, sample in enumerate(samples)
        if any(process._pages.has_shared_data for process in sample.usage.processes)
    )
    return samples[next(sharing, 0) :]


def _families(usage: Usage, *starts: str) -> Iterator[tuple[Process, list[Process]]]:
    """Each parent, with those of its workers that have one of these start methods."""
    by_pid = {process.pid: process for process in usage.processes}
    children = defaultdict(list)
    for process in usage.processes:
        parent = by_pid.get(process.parent)
        if parent is not None and parent.role == "helper":  # the fork server
            parent = by_pid.get(parent.parent)
        if parent is not None and process._start in starts and process.role == "worker":
            children[parent.pid].append(process)
    return ((by_pid[pid], workers) for pid, workers in children.items())


def _copied_by(parent: Process, workers: list[Process]) -> int:
    """What the family holds, beyond what it would if every inherited page were still shared."""
    allocated = sum(max(worker._status.anonymous - worker._inherited, 0) for worker in workers)
    held = sum(process._pages.pss_anonymous for process in (parent, *workers))
    # Pages that only the parent wrote to, such as a model's, are neither private to a worker nor its faults.
    private = sum(min(worker.private, worker._status.faults * mmap.PAGESIZE) for worker in workers)
    return max(min(held - parent._status.anonymous, private) - allocated, 0)


def _largest_notable(found: Iterator[Duplication]) -> Duplication | None:
    """The largest of those that make up at least a fifth of the job's memory."""
    notable = (each for each in found if 5 * each.total >= each.sample.usage.total)
    return max(notable, key=lambda each: each.total, default=None)


def copying(samples: list[Sample]) -> Duplication | None:
    """Forked workers that have copied the pages that they inherited."""

    def candidates() -> Iterator[Duplication]:
        for sample in samples:
            families = [
                (workers, _copied_by(parent, workers)) for parent, workers in _families(sample.usage, "fork")
            ]
            families = [(workers, size) for workers, size in families if size >= LEAST_COPIED * len(workers)]
            if all_workers := [worker for workers, _ in families for worker in workers]:
                yield Duplication(sample, all_workers, sum(size for _, size in families) // len(all_workers))

    return _largest_notable(candidates())


def _alike(sample: Sample, processes: list[Process], fewest: int) -> Iterator[Duplication]:
    """Yields the processes that have allocated about the same large size, if there are `fewest` or more."""
    large = [process for process in processes if process._own >= LEAST_REPEATED]
    usual = int(median([process._own for process in large] or [0]))
    alike = [process for process in large if abs(process._own - usual) <= usual // 4]
    if len(alike) >= fewest:
        yield Duplication(sample, alike, usual)


def _largest_lasting(samples: list[Sample], found: list[Duplication]) -> Duplication | None:
    """The largest duplication that lasts, at its usual size and not at its peak.

    Working memory comes and goes, and data stays.
    """
    pids = {process.pid for each in found for process in each.processes}
    alive = [sample for sample in samples if any(process.pid in pids for process in sample.usage.processes)]
    # By time, and not by count: samples are densest while a job starts.
    lengths = {sample.seconds: later.seconds - sample.seconds for sample, later in pairwise(samples)}

    def time_in(some: Iterable[Sample]) -> float:
        return sum(lengths.get(sample.seconds, 0) for sample in some)

    is_brief = 3 * time_in(each.sample for each in found) < time_in(alive)
    if not found or (is_brief and found[-1].sample is not samples[-1]):
        return None
    usual = median(each.size_each for each in found)
    return _largest_notable(each for each in found if each.size_each <= usual)


def repeated_in_ranks(samples: list[Sample]) -> Duplication | None:
    def ranks(usage: Usage) -> list[Process]:
        return [process for process in usage.processes if process.role in ("rank", "main")]

    return _largest_lasting(
        samples, [each for sample in samples for each in _alike(sample, ranks(sample.usage), 2)]
    )


def repeated_in_workers(samples: list[Sample]) -> Duplication | None:
    def workers(usage: Usage) -> list[Process]:
        families = _families(usage, "spawn", "forkserver")
        return [
            worker for parent, children in families for worker in children if 3 * parent._own >= worker._own
        ]

    return _largest_lasting(
        samples, [each for sample in samples for each in _alike(sample, workers(sample.usage), 1)]
    )


def _pool_of(usage: Usage) -> dict[int, Process]:
    """The workers by pid, apart from a loader's forked ones, whose rise in each epoch is `copying`."""
    return {
        process.pid: process
        for process in usage.processes
        if process.role == "worker" and (process._status.name != LOADER_WORKER or process._start != "fork")
    }


def _without_files(usage: Usage) -> int:
    """The job's memory without mapped files, whose pages the kernel takes back when it needs them."""
    return usage.shared + sum(process._pages.pss_anonymous for process in usage.processes)


def spike(samples: list[Sample], was_killed: bool, is_under_run: bool) -> Spike | None:
    """The largest spike, if there is one."""
    pools = [_pool_of(sample.usage) for sample in samples]
    totals = [_without_files(sample.usage) for sample in samples]
    found = []
    for at, sample in enumerate(samples):
        pool = pools[at] or (pools[at + 1] if at + 1 < len(pools) else {})  # arguments are pickled first
        alive = [other for other, others in enumerate(pools) if not pool.keys().isdisjoint(others)]
        if not alive or alive[0] == 0:
            continue
        before = min(totals[max(min(alive[0], at) - 2, 0) : alive[0]])
        # The last sample may show the job shutting down.
        later = totals[at + 1 : min(alive[-1] + 4, len(totals) - 1)]
        is_last_before_kill = was_killed and at >= len(totals) - 2
        after = 0 if is_last_before_kill else min(map(max, pairwise(later)), default=totals[at])
        base = max(before, after)
        imports = sum(worker._pages.libraries for worker in pools[at].values() if worker._start != "fork")
        rise = totals[at] - base - imports
        if is_under_run:  # as a pool starts, its parent holds the original and the shared copy for a moment
            rise = min(rise, sum(worker.private for worker in pools[at].values()) - imports)
        high = [samples[other].seconds for other in (at, *alive) if totals[other] > base + rise // 2]
        if rise >= max(LEAST_SPIKE, base // 4) and max(high) - min(high) < samples[-1].seconds / 2:
            copied = sum(_copied_by(*family) for family in _families(sample.usage, "fork"))
            found.append(Spike(sample, list(pool.values()), totals[at] - base, 4 * copied > rise))
    return max(found, key=lambda each: each.rise, default=None)


def _by_role(usage: Usage) -> dict[str, int]:
    sizes = defaultdict(int, shared=usage.shared)
    for process in usage.processes:
        sizes[process.role] += process._own
    return sizes


def growth(samples: list[Sample], has_ended_well: bool) -> Growth | None:
    """Steady growth over the whole run, or else in a loader's workers, which free it with each epoch."""

    def loader_workers(sample: Sample) -> set[int]:
        return {process.pid for process in sample.usage.processes if process._status.name == LOADER_WORKER}

    if has_ended_well:
        samples = samples[:-1]  # the last may show the job shutting down
    if found := _rise_in(samples):
        return found
    epochs = [list(epoch) for workers, epoch in groupby(samples, loader_workers) if workers]
    found = _rise_in(max(epochs, key=len)) if len(epochs) > 1 else None
    return found if found and found.fastest == "worker" else None


def _rise_in(samples: list[Sample]) -> Growth | None:
    """Growth that goes on through each third of these samples, once their start is over."""
    recent = [each for each in samples if 3 * each.seconds > 2 * samples[0].seconds + samples[-1].seconds]
    if len(recent) < 4 or recent[-1].seconds - recent[0].seconds < _SHORTEST_GROWTH:
        return None

    def size(sample: Sample) -> int:
        return sum(_by_role(sample.usage).values())

    quarters = [recent[len(recent) * at // 4 : len(recent) * (at + 1) // 4] for at in range(4)]
    points = [sorted(quarter, key=size)[len(quarter) // 2] for quarter in quarters]
    rates = [(size(b) - size(a)) / (b.seconds - a.seconds) for a, b in pairwise(points)]
    first, last = points[0], points[-1]
    rise = size(last) - size(first)
    mean = rise / (last.seconds - first.seconds)
    if rise < max(LEAST_GROWTH, last.usage.total // 20) or min(rates) < mean / 5:
        return None
    before, after = _by_role(first.usage), _by_role(last.usage)
    fastest = max(after, key=lambda role: after[role] - before.get(role, 0))
    if fastest not in before:
        return None  # they are only starting
    is_reserved = _reserved_between(first.usage, last.usage) < rise / 2
    early, middle, late = rates
    is_slowing = early > middle > late and late < 0.6 * early
    return Growth(first, last, rise, is_slowing, is_reserved, fastest)


def _reserved_between(first: Usage, last: Usage) -> int:
    """The memory that was newly allocated: new address space, and what new processes and files hold."""
    earlier = {process.pid: process for process in first.processes}
    pairs = [(earlier[process.pid], process) for process in last.processes if process.pid in earlier]
    known = {inode for process in first.processes for inode in process._pages.held}
    files = {inode: size for process in last.processes for inode, size in process._pages.held.items()}
    new_files = sum(size for inode, size in files.items() if inode not in known)
    grown = sum(max(after._status.reserved - before._status.reserved, 0) for before, after in pairs)
    return new_files + grown + sum(process._own for process in last.processes if process.pid not in earlier)
