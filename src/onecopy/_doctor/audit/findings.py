"""Estimates what each part of a dataset will cost, and words the findings."""

from collections.abc import Iterator
from typing import NamedTuple

from onecopy._doctor.audit.parts import Part
from onecopy._thresholds import NOTABLE
from onecopy._util.messages import size_text
from onecopy._util.public_names import public_in

_MANY_STORAGES = 200  # a fork server passes on about 250 descriptors


@public_in("onecopy.types")
class Finding(NamedTuple):
    """One problem that `audit` found: where it is, what it wastes, why, and what to change."""

    path: str
    bytes: int  # that the whole job takes for it, beyond one copy
    cause: str
    fix: str


class JobShape(NamedTuple):
    """The processes that will read the dataset."""

    workers: int  # in each rank
    ranks: int
    method: str | None  # the start method, if a loader has settled it

    @property
    def spawned_workers(self) -> int:
        """The number of workers in the whole job that may get the dataset by pickle."""
        return 0 if self.method == "fork" else self.workers * self.ranks


def cost_now(part: Part, job: JobShape, method: str) -> float:
    """The bytes that the whole job takes for `part` as it is, under this start method."""
    sums = part.contents.sums
    one = sums.private_bytes
    tables = sums.hash_table * max(job.workers, 1)
    if method == "fork" or not job.workers:
        return job.ranks * (one + tables + job.workers * sums.touched)
    # Unpickling also makes a state dict for each instance, whose memory lies between the rest and stays.
    copy = sums.size + 4 * sums.dicts + sums.pickled
    return job.ranks * (one + sums.dicts + tables + job.workers * copy)


def cost_shared(part: Part, job: JobShape, method: str) -> float:
    """The bytes that the whole job would take for `part` with onecopy, under this start method."""
    sums = part.contents.sums
    if part.can_move:
        table = sums.hash_table * job.ranks * max(job.workers, 1)
        return sums.packed + min(sums.arrays, 4 * sums.pickled) + sums.tensors + table
    cost = cost_now(part, job, method)
    if method != "fork":  # a memmap then travels by name, and is no longer pickled
        cost -= sums.mapped * job.workers * job.ranks
    return cost


def _line_to_share(job: JobShape) -> str:
    return "dataset = onecopy.once(MyDataset, ...)" if job.ranks > 1 else "dataset = onecopy.share(dataset)"


def _fix(part: Part, job: JobShape) -> str:
    if part.can_move or part.contents.sums.mapped:
        return _line_to_share(job)
    if part.contents.sums.hash_table:
        return f"Make it a column, with reset_index(). Then: {_line_to_share(job)}"
    if part.obstacle:
        return f"share() leaves it: {part.obstacle}. Then: {_line_to_share(job)}"
    return f"Hold it as a plain list, dict or array. Then: {_line_to_share(job)}"


def _cured_by_sharing(part: Part, job: JobShape) -> Iterator[tuple[float, str]]:
    """The wasted bytes and the cause of each problem that comes from processes having their own copies."""
    sums = part.contents.sums
    copied = sums.touched if job.method == "fork" else sums.size
    of_objects = job.ranks * (sums.size + job.workers * copied) - sums.size
    own = sums.arrays + sums.tensors
    pickled = sums.pickled if job.spawned_workers else 0.0
    of_arrays = job.spawned_workers * pickled + (job.ranks - 1) * own
    are_views = pickled - sums.mapped > 1.5 * sums.arrays + NOTABLE
    if of_objects >= NOTABLE:
        if of_arrays < of_objects and not are_views:  # such as an object column's own pointers
            of_objects, of_arrays = of_objects + of_arrays, 0
        what = "An object column of" if part.is_column else "It is"
        yield (
            of_objects,
            f"{what} {sums.count:,.0f} Python objects, in {size_text(sums.size)}. "
            "Reading one writes to its reference count, so each process ends up with a copy.",
        )
    if are_views:
        yield of_arrays, f"Views that pickle expands to {size_text(pickled)}, for each spawned worker."
    elif of_arrays >= NOTABLE:
        receivers = []
        if job.ranks > 1 and own > 0:
            receivers.append("each rank")
        if pickled > 0:
            receivers.append("each spawned worker")
        what = "A memory-mapped array" if sums.mapped else "Arrays"
        size = size_text(max(own, pickled))
        yield of_arrays, f"{what} of {size}, of which {' and '.join(receivers)} gets a copy."
    if sums.storages >= _MANY_STORAGES and job.spawned_workers:
        yield (
            0,
            f"{sums.storages:,.0f} tensors, each of which needs a descriptor to reach a spawned worker.",
        )


def _not_cured_by_sharing(part: Part, job: JobShape) -> Iterator[tuple[float, str, str]]:
    """The wasted bytes, the cause and the fix of each problem that remains after sharing."""
    contents, sums = part.contents, part.contents.sums
    tables = job.ranks * max(job.workers, 1)
    if tables > 1 and tables * sums.hash_table >= NOTABLE:
        yield (
            tables * sums.hash_table,
            f"A pandas index, which builds a hash table of {size_text(sums.hash_table)} in each process that "
            "looks up a label.",
            "Read by position, with .iloc. For lookups, share a dict from label to row.",
        )
    if sums.pinned:
        yield (
            sums.pinned * max(job.ranks - 1, 1),
            "Pinned tensors. Pinning makes a private copy, so other processes' writes do not reach it.",
            "Pin batches instead, with pin_memory=True.",
        )
    if contents.unpicklable and part.is_pickled_as_is and job.spawned_workers:
        yield (
            0,
            f"Spawn cannot pickle it, because of {contents.unpicklable}.",
            "Define functions and classes at the top of a module. Open files in each worker, on first use.",
        )
    if contents.generator and job.workers:
        yield (
            0,
            f"Every worker gets a copy of this {contents.generator}, and draws the same numbers unless "
            "it is seeded again there.",
            "Use the global generators, which the loader seeds, or seed it from torch.initial_seed() in each "
            "worker.",
        )


def findings_in(part: Part, job: JobShape) -> list[Finding]:
    found = [
        *((size, cause, _fix(part, job)) for size, cause in _cured_by_sharing(part, job)),
        *_not_cured_by_sharing(part, job),
    ]
    return [Finding(part.path, int(size), cause, fix) for size, cause, fix in found]
