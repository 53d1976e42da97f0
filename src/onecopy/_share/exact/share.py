"""The work of share(exact=True): settle what moves, write it, and give every reference the shared value."""

from types import FrameType
from typing import Any

from onecopy._format.lazy.store import Store
from onecopy._format.lazy.stores import COLLECTIONS
from onecopy._format.pytypes.provenance import Provenance, Root
from onecopy._format.read.private_memory import PrivateMemory
from onecopy._format.write.store_writer import StoreWriter
from onecopy._os import malloc_trim
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.exact.closure import Closure, Settled
from onecopy._share.exact.moved_variables import moved_variables, note_readers
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import refusal_of_live_parts, warn_of_private_parts
from onecopy._shm.segment import Segment, draft
from onecopy._thresholds import WORTH_MOVING


class _Run:
    """Roots that lie one after another and lead to each other, and to no other root.

    They get a store of their own, so that sending one does not send the edits and live objects of the others.
    """

    def __init__(self, start: int) -> None:
        self.start = start
        self.roots: list[tuple[Any, int]] = []  # each original, and its position
        self.live: set[int] = set()  # indices in the writer's `referenced`

    def has_only_arrays(self) -> bool:
        return all(is_array_type(type(value)) for value, _ in self.roots)


def share_exactly(obj: Any, keep: Keep, caller: FrameType, name: str) -> Any:
    closure = Closure(obj, keep, caller, name)
    settled = closure.settle()
    plan = settled.plan
    variables = moved_variables(plan, {id(value) for value, _ in settled.roots})
    if not settled.roots:
        warn_of_private_parts(plan, name, settled.refusals)
        closure.switch.finish()
        note_readers(plan, variables)
        return obj
    provenance = Provenance("share", caller, warns=False)
    with draft() as started:
        writer = StoreWriter(started.fd, started.allow_growth, closure.rules)
        runs = _write(writer, settled, closure, provenance)
        referenced, constants = writer.finish()
        segment = started.seal()
    # Warn first, so that where warnings are errors nothing has changed.
    live = refusal_of_live_parts(referenced, settled.census.unstorable + settled.census.guarded, name)
    warn_of_private_parts(plan, name, settled.refusals + live, {id(value) for value, _ in settled.roots})
    closure.switch.add(referenced)
    fresh = Store(segment.buffer, segment, [], constants)
    fresh.provenance = provenance
    shared = _open(runs, settled, fresh, referenced, writer.common_texts())
    closure.rules.carry_writes()
    result = plan.graph.replace(obj, shared)
    for ledger in closure.patches.ledgers:
        ledger.patch = shared.get(id(ledger.patch), ledger.patch)
    closure.switch.finish()
    note_readers(plan, variables)
    for holder in plan.graph.ancestors(set(shared)).values():
        if after_share := adapter_for(type(holder)).after_share:
            after_share(holder, True)
    if segment.size >= WORTH_MOVING:
        malloc_trim.trim_soon(caller, writer.has_nodes())
    return result


def _write(writer: StoreWriter, settled: Settled, closure: Closure, provenance: Provenance) -> list[_Run]:
    for cls in settled.plan.node_classes:
        writer.add_node_class(cls)
    writer.be_exact(settled.census, [value for value, _ in settled.roots])
    patches = {id(ledger.patch) for ledger in closure.patches.ledgers}
    runs: list[_Run] = []
    for value, name in settled.roots:
        position, earliest_link, live = writer.add_exact(value, name, id(value) in patches)
        provenance.add_root(Root(position, name, None))
        run = _Run(position)
        run.roots, run.live = [(value, position)], live
        while earliest_link < run.start:
            earlier = runs.pop()
            earlier.roots += run.roots
            earlier.live |= run.live
            run = earlier
        runs.append(run)
    return runs


def _open(
    runs: list[_Run], settled: Settled, fresh: Store, referenced: list[object], texts: dict[int, Any]
) -> dict[int, Any]:
    """The shared form of each root, by the id of the original."""
    assert type(fresh.segment) is Segment
    memory = PrivateMemory(fresh.segment)
    # Arrays that no record leads to need not lie on the stores' memory, whose writes go with every handle.
    are_arrays_apart = not settled.are_roots_viewed and all(
        run.has_only_arrays() or not any(is_array_type(type(value)) for value, _ in run.roots) for run in runs
    )
    shared, apart = {}, []
    for run in runs:
        if are_arrays_apart and run.has_only_arrays():
            apart += run.roots
            continue
        store = fresh.exact_form(memory)
        store.keep_texts(texts)
        store.referenced = [None] * (max(run.live, default=-1) + 1)
        for number in run.live:
            store.referenced[number] = referenced[number]
        for (value, _), opened in zip(
            run.roots, store.roots(position for _, position in run.roots), strict=True
        ):
            shared[id(value)] = opened
            if type(opened) in COLLECTIONS and settled.census.references(id(value))[0] == 0:
                opened._stand_alone()
    fresh.referenced = referenced
    return shared | dict(
        zip((id(value) for value, _ in apart), fresh.roots(at for _, at in apart), strict=True)
    )
