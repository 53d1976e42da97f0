"""What each part of a dataset will cost, and why."""

from collections.abc import Iterator
from typing import NamedTuple

from onecopy._memory.parts import Part
from onecopy._sharing.sizes import private_bytes
from onecopy._text import size_text

NOTABLE = 1 << 20
_MANY_STORAGES = 200  # a fork server passes on about 250 descriptors


class Finding(NamedTuple):
    path: str
    bytes: int  # that the whole job takes for it, beyond one copy
    cause: str
    fix: str


class Plan(NamedTuple):
    workers: int
    ranks: int
    method: str | None  # if a loader has settled it

    @property
    def spawned(self) -> int:
        return self.workers * self.ranks * (self.method != "fork")


def cost_now(part: Part, plan: Plan, method: str) -> float:
    sums = part.contents.sums
    one = private_bytes(sums)
    tables = sums["table"] * max(plan.workers, 1)
    if method == "fork" or not plan.workers:
        return plan.ranks * (one + tables + plan.workers * sums["touched"])
    # Unpickling also makes a state dict for each instance, whose memory lies between the rest and stays.
    copy = sums["size"] + 4 * sums["dicts"] + sums["pickled"]
    return plan.ranks * (one + sums["dicts"] + tables + plan.workers * copy)


def cost_shared(part: Part, plan: Plan, method: str) -> float:
    sums = part.contents.sums
    if part.can_move:
        table = sums["table"] * plan.ranks * max(plan.workers, 1)
        return sums["packed"] + min(sums["arrays"], 4 * sums["pickled"]) + sums["tensors"] + table
    spared = sums["mapped"] * plan.workers * plan.ranks * (method != "fork")  # a memmap then travels by name
    return cost_now(part, plan, method) - spared


def _sharing(plan: Plan) -> str:
    return "dataset = onecopy.once(MyDataset, ...)" if plan.ranks > 1 else "dataset = onecopy.share(dataset)"


def _fix(part: Part, plan: Plan) -> str:
    if part.can_move or part.contents.sums["mapped"]:
        return _sharing(plan)
    if part.contents.sums["table"]:
        return f"Make it a column, with reset_index(). Then: {_sharing(plan)}"
    if part.obstacle:
        return f"share() leaves it: {part.obstacle}. Then: {_sharing(plan)}"
    return f"Hold it as a plain list, dict or array. Then: {_sharing(plan)}"


def _copies(part: Part, plan: Plan) -> Iterator[tuple[float, str]]:
    sums = part.contents.sums
    copied = sums["touched"] if plan.method == "fork" else sums["size"]
    of_objects = plan.ranks * (sums["size"] + plan.workers * copied) - sums["size"]
    own, pickled = sums["arrays"] + sums["tensors"], sums["pickled"] * bool(plan.spawned)
    of_arrays = plan.spawned * pickled + (plan.ranks - 1) * own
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
        holders = ["each rank"] * (plan.ranks > 1 and own > 0) + ["each spawned worker"] * (pickled > 0)
        what = "A memory-mapped array" if sums["mapped"] else "Arrays"
        size = size_text(max(own, pickled))
        yield of_arrays, f"{what} of {size}, of which {' and '.join(holders)} gets a copy."
    if sums["storages"] >= _MANY_STORAGES and plan.spawned:
        yield (
            0,
            f"{sums['storages']:,.0f} tensors, each of which needs a descriptor to reach a spawned worker.",
        )


def _traps(part: Part, plan: Plan) -> Iterator[tuple[float, str, str]]:
    """What sharing does not cure."""
    contents, sums = part.contents, part.contents.sums
    tables = plan.ranks * max(plan.workers, 1)
    if tables > 1 and tables * sums["table"] >= NOTABLE:
        yield (
            tables * sums["table"],
            f"A pandas index, which builds a hash table of {size_text(sums['table'])} in each process that "
            "looks up a label.",
            "Read by position, with .iloc. For lookups, share a dict from label to row.",
        )
    if sums["pinned"]:
        yield (
            sums["pinned"] * max(plan.ranks - 1, 1),
            "Pinned tensors. Pinning makes a private copy, so other processes' writes do not reach it.",
            "Pin batches instead, with pin_memory=True.",
        )
    if contents.unpicklable and part.is_in_sight and plan.spawned:
        yield (
            0,
            f"Spawn cannot pickle it, because of {contents.unpicklable}.",
            "Define functions and classes at the top of a module. Open files in each worker, on first use.",
        )
    if contents.generator and plan.workers:
        yield (
            0,
            f"Every worker gets a copy of this {contents.generator}, and draws the same numbers unless "
            "it is seeded again there.",
            "Use the global generators, which the loader seeds, or seed it from torch.initial_seed() in each "
            "worker.",
        )


def findings_in(part: Part, plan: Plan) -> list[Finding]:
    found = [*((size, cause, _fix(part, plan)) for size, cause in _copies(part, plan)), *_traps(part, plan)]
    return [Finding(part.path, int(size), cause, fix) for size, cause, fix in found]
