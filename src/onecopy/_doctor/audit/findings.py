"""What each part of a dataset will cost, and why."""

from collections.abc import Iterator
from typing import NamedTuple

from onecopy._doctor.audit.parts import Part
from onecopy._share.deep_size.sizer import private_bytes
from onecopy._thresholds import NOTABLE
from onecopy._util.messages import size_text
from onecopy._util.public_names import public_in

_MANY_STORAGES = 200  # a fork server passes on about 250 descriptors


@public_in("onecopy.types")
class Finding(NamedTuple):
    path: str
    bytes: int  # that the whole job takes for it, beyond one copy
    cause: str
    fix: str


class JobShape(NamedTuple):
    workers: int
    ranks: int
    method: str | None  # if a loader has settled it

    @property
    def spawned(self) -> int:
        return self.workers * self.ranks * (self.method != "fork")


def cost_now(part: Part, job: JobShape, method: str) -> float:
    sums = part.contents.sums
    one = private_bytes(sums)
    tables = sums["table"] * max(job.workers, 1)
    if method == "fork" or not job.workers:
        return job.ranks * (one + tables + job.workers * sums["touched"])
    # Unpickling also makes a state dict for each instance, whose memory lies between the rest and stays.
    copy = sums["size"] + 4 * sums["dicts"] + sums["pickled"]
    return job.ranks * (one + sums["dicts"] + tables + job.workers * copy)


def cost_shared(part: Part, job: JobShape, method: str) -> float:
    sums = part.contents.sums
    if part.can_move:
        table = sums["table"] * job.ranks * max(job.workers, 1)
        return sums["packed"] + min(sums["arrays"], 4 * sums["pickled"]) + sums["tensors"] + table
    spared = sums["mapped"] * job.workers * job.ranks * (method != "fork")  # a memmap then travels by name
    return cost_now(part, job, method) - spared


def _sharing(job: JobShape) -> str:
    return "dataset = onecopy.once(MyDataset, ...)" if job.ranks > 1 else "dataset = onecopy.share(dataset)"


def _fix(part: Part, job: JobShape) -> str:
    if part.can_move or part.contents.sums["mapped"]:
        return _sharing(job)
    if part.contents.sums["table"]:
        return f"Make it a column, with reset_index(). Then: {_sharing(job)}"
    if part.obstacle:
        return f"share() leaves it: {part.obstacle}. Then: {_sharing(job)}"
    return f"Hold it as a plain list, dict or array. Then: {_sharing(job)}"


def _copies(part: Part, job: JobShape) -> Iterator[tuple[float, str]]:
    sums = part.contents.sums
    copied = sums["touched"] if job.method == "fork" else sums["size"]
    of_objects = job.ranks * (sums["size"] + job.workers * copied) - sums["size"]
    own, pickled = sums["arrays"] + sums["tensors"], sums["pickled"] * bool(job.spawned)
    of_arrays = job.spawned * pickled + (job.ranks - 1) * own
    are_views = pickled - sums["mapped"] > 1.5 * sums["arrays"] + NOTABLE
    if of_objects >= NOTABLE:
        if of_arrays < of_objects and not are_views:  # such as an object column's own pointers
            of_objects, of_arrays = of_objects + of_arrays, 0
        what = "An object column of" if part.is_column else "It is"
        yield (
            of_objects,
            f"{what} {sums['count']:,.0f} Python objects, in {size_text(sums['size'])}. "
            "Reading one writes to its reference count, so each process ends up with a copy.",
        )
    if are_views:
        yield of_arrays, f"Views that pickle expands to {size_text(pickled)}, for each spawned worker."
    elif of_arrays >= NOTABLE:
        holders = ["each rank"] * (job.ranks > 1 and own > 0) + ["each spawned worker"] * (pickled > 0)
        what = "A memory-mapped array" if sums["mapped"] else "Arrays"
        size = size_text(max(own, pickled))
        yield of_arrays, f"{what} of {size}, of which {' and '.join(holders)} gets a copy."
    if sums["storages"] >= _MANY_STORAGES and job.spawned:
        yield (
            0,
            f"{sums['storages']:,.0f} tensors, each of which needs a descriptor to reach a spawned worker.",
        )


def _traps(part: Part, job: JobShape) -> Iterator[tuple[float, str, str]]:
    """What sharing does not cure."""
    contents, sums = part.contents, part.contents.sums
    tables = job.ranks * max(job.workers, 1)
    if tables > 1 and tables * sums["table"] >= NOTABLE:
        yield (
            tables * sums["table"],
            f"A pandas index, which builds a hash table of {size_text(sums['table'])} in each process that "
            "looks up a label.",
            "Read by position, with .iloc. For lookups, share a dict from label to row.",
        )
    if sums["pinned"]:
        yield (
            sums["pinned"] * max(job.ranks - 1, 1),
            "Pinned tensors. Pinning makes a private copy, so other processes' writes do not reach it.",
            "Pin batches instead, with pin_memory=True.",
        )
    if contents.unpicklable and part.is_in_sight and job.spawned:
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
    found = [*((size, cause, _fix(part, job)) for size, cause in _copies(part, job)), *_traps(part, job)]
    return [Finding(part.path, int(size), cause, fix) for size, cause, fix in found]
