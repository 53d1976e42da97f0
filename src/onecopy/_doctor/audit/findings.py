"""Words what each part of a dataset wastes, why, and what to change."""

from collections.abc import Iterator
from typing import NamedTuple

from onecopy._doctor.audit.fates import Fate
from onecopy._doctor.audit.parts import Part
from onecopy._doctor.audit.projection import JobShape
from onecopy._thresholds import NOTABLE
from onecopy._util.messages import size_text
from onecopy._util.public_names import public_in

_PLAINLY = "dataset = onecopy.share(dataset)"
_EXACTLY = "dataset = onecopy.share(dataset, exact=True)"
_AS_AN_ATTRIBUTE = 'Hold it in an attribute of the dataset, and build it under `if __name__ == "__main__":`.'
_MANY_STORAGES = 200  # a fork server passes on about 250 descriptors


@public_in("onecopy.types")
class Finding(NamedTuple):
    """One problem that `audit` found: where it is, what it wastes, why, and what to change."""

    path: str
    bytes: int  # that the whole job takes for it, beyond one copy
    cause: str
    fix: str


def is_cured_by_sharing(finding: Finding) -> bool:
    """Whether one call of `share` is its whole fix."""
    return finding.fix.startswith((_PLAINLY, _EXACTLY, "onecopy.share("))


def _fix(part: Part, job: JobShape, root: str) -> str:
    if root != "dataset" and part.exact.moves and job.method == "fork":
        return f"onecopy.share({root}, exact=True)"
    line = _EXACTLY if part.exact.moves and not part.plain.moves else _PLAINLY
    if part.is_variable and part.exact.moves:
        if job.method in ("spawn", "forkserver"):
            return f"{_AS_AN_ATTRIBUTE} Then: {line}"
        return (
            _EXACTLY if job.method else f"{_EXACTLY}. Under spawn, first make it an attribute of the dataset."
        )
    if part.plain.moves or part.exact.moves or part.contents.sums.mapped:
        return line
    if part.is_index:
        return f"Make it a column, with reset_index(). Then: {line}"
    if obstacle := part.exact.obstacle or part.plain.obstacle:
        return f"share() leaves it: {obstacle}. Then: {line}"
    return f"Hold it as a plain list, dict or array. Then: {line}"


def _hash_tables(part: Part, job: JobShape, root: str) -> Iterator[tuple[float, str, str]]:
    """The wasted bytes, the cause and the fix, if it is an index that each process builds a table for."""
    size, tables = part.contents.sums.hash_table, job.ranks * max(job.workers, 1)
    if tables == 1 or tables * size < NOTABLE:
        return
    fix = "Read by position, with .iloc. For lookups, share a dict from label to row."
    plain, exact = Fate(part.plain.shares_lookup), Fate(part.exact.shares_lookup)
    if plain.moves or exact.moves:
        fix = _fix(part._replace(plain=plain, exact=exact), job, root)
    yield (
        tables * size,
        f"A pandas index, which builds a hash table of {size_text(size)} in each process that "
        "looks up a label.",
        fix,
    )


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
    if contents.forked_lock and part.is_pickled_as_is and job.spawned_workers:
        yield (
            0,
            f"This {contents.forked_lock} was made in the fork context, so a worker that starts by spawn or "
            "forkserver cannot get its lock.",
            f'Make it with multiprocessing.get_context("{job.method or "spawn"}"), or use onecopy.zeros and '
            "onecopy.Locks.",
        )
    if contents.rebuilt and job.spawned_workers:
        yield (
            contents.rebuilt * job.spawned_workers,
            "It is shared, but each spawned worker imports its module and builds a private copy.",
            _AS_AN_ATTRIBUTE,
        )
    if contents.generator and job.workers:
        yield (
            0,
            f"Every worker gets a copy of this {contents.generator}, and draws the same numbers unless "
            "it is seeded again there.",
            "Use the global generators, which the loader seeds, or seed it from torch.initial_seed() in each "
            "worker.",
        )


def findings_in(part: Part, job: JobShape, root: str) -> list[Finding]:
    """`root` names what the part belongs to: the dataset, or one of a loader's functions."""
    found = [
        *((size, cause, _fix(part, job, root)) for size, cause in _cured_by_sharing(part, job)),
        *_hash_tables(part, job, root),
        *_not_cured_by_sharing(part, job),
    ]
    return [Finding(part.path, int(size), cause, fix) for size, cause, fix in found]
