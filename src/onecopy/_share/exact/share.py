"""The work of share(exact=True): settle what moves, write it, and give every reference the shared value."""

from collections.abc import Container
from types import FrameType
from typing import Any

from onecopy._format.lazy.store import Store
from onecopy._format.lazy.stores import COLLECTIONS
from onecopy._format.pytypes.provenance import Provenance, RootPlace
from onecopy._format.read.private_memory import PrivateMemory
from onecopy._format.write.repeats import Repeats
from onecopy._format.write.store_writer import StoreWriter
from onecopy._format.write.weigher import Weigher
from onecopy._os import malloc_trim
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.exact.closure import Closure, Settled
from onecopy._share.exact.held_records import plain_held_records
from onecopy._share.exact.moved_variables import moved_variables, note_readers
from onecopy._share.parts.shards import Shards
from onecopy._share.parts.writing import Part, PartWriter, Root, Written
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import refusal_of_live_parts, warn_of_private_parts
from onecopy._thresholds import WORTH_MOVING

_Added = tuple[int, int, set[int], dict[int, object]]  # what `add_exact` returns


class _Run:
    """Roots that lie one after another and lead to each other, and to no other root.

    They get a store of their own, so that sending one does not send the edits and live objects of the others.
    """

    def __init__(self, start: int) -> None:
        self.start = start
        self.roots: list[tuple[Any, int]] = []  # each original, and its position
        self.live: set[int] = set()  # indices in the writer's `referenced`
        self.held: dict[
            int, object
        ] = {}  # the originals of stored records that other code holds, by position

    def has_only_arrays(self) -> bool:
        return all(is_array_type(type(value)) for value, _ in self.roots)


class ExactShare:
    """The shared form of all that moves, written and open. Nothing of the user's changes before `swap`."""

    def __init__(self, closure: Closure) -> None:
        self._closure, self._settled = closure, closure.settle()
        settled = self._settled
        self.plan, self.refusals = settled.plan, list(settled.refusals)
        self.shared: dict[int, Any] = {}  # by the id of the original
        self.size = 0  # of the segments
        self.has_nodes = False
        self.variables = moved_variables(self.plan, {id(value) for value, _ in settled.roots})
        if settled.roots:
            self._write()
        del closure.caller  # whose variables may have this object, and that cycle would keep the original

    def _write(self) -> None:
        closure, settled = self._closure, self._settled
        provenance = Provenance("share", closure.caller, warns=False)
        parts, written, shards = _write(settled, closure)
        referenced = [obj for each in written for obj in each.referenced]
        self.size = sum(each.segment.size for each in written)
        self.has_nodes = any(part.writer.has_nodes() for part in parts)
        unstorable = settled.census.unstorable + settled.census.guarded
        self.refusals += refusal_of_live_parts(referenced, unstorable, closure.root_name)
        closure.switch.add(referenced)
        for part, store in zip(parts, written, strict=True):
            self.shared |= _open(part, store, settled, provenance.for_part())
        self.shared |= shards.open(self.shared)

    def swap(self, but: Container[int] = ()) -> Any:
        """Give every reference the shared value, and return the root. `but` is for trials in a child."""
        closure, graph = self._closure, self.plan.graph
        shared = {key: value for key, value in self.shared.items() if key not in but}
        closure.rules.carry_writes()
        result = graph.replace(closure.obj, shared)
        for ledger in closure.patches.ledgers:
            ledger.patch = shared.get(id(ledger.patch), ledger.patch)
        closure.switch.finish()
        for holder in graph.ancestors(set(shared)).values():
            if after_share := adapter_for(type(holder)).after_share:
                after_share(holder, True)
        return result


def share_exactly(obj: Any, keep: Keep, caller: FrameType, name: str) -> Any:
    prepared = ExactShare(Closure(obj, keep, caller, name))
    # Warn first, so that where warnings are errors nothing has changed.
    warn_of_private_parts(prepared.plan, name, prepared.refusals, prepared.shared)
    result = prepared.swap()
    note_readers(prepared.plan, prepared.variables)
    if prepared.size >= WORTH_MOVING:
        malloc_trim.trim_soon(caller, prepared.has_nodes)
    return result


def _write(settled: Settled, closure: Closure) -> tuple[list[Part[_Added]], list[Written], Shards]:
    census, weigher = settled.census, Weigher(closure.rules)
    patches = {id(ledger.patch) for ledger in closure.patches.ledgers}
    held = plain_held_records(census)
    for visit in settled.plan.holders:
        weigher.set_aside(visit.value)
    values = [value for value, _ in settled.roots]
    shards = Shards(values, lambda value: census.references(id(value))[0] == 0, weigher)
    roots = shards.to_write([Root(*root) for root in settled.roots])
    marked = shards.records_to_mark(with_views=False)
    for shard in shards.views:
        census.discount(shard.items)
    for records in marked:
        census.count_again(records)

    def prepare(writer: StoreWriter) -> None:
        for cls in settled.plan.node_classes:
            writer.add_node_class(cls)
        writer.be_exact(census, [root.value for root in roots], held)

    def add(writer: StoreWriter, root: Root) -> _Added:
        return writer.add_exact(root.value, root.name, id(root.value) in patches)

    repeats = Repeats([*(root.value for root in roots), *marked])
    with PartWriter(closure.rules, repeats, prepare, add) as writing:
        parts = writing.write(roots, weigher)
        return parts, writing.finish(), shards


def _runs_of(part: Part[_Added]) -> list[_Run]:
    runs: list[_Run] = []
    for root, (position, earliest_link, live, held) in part.added:
        run = _Run(position)
        run.roots, run.live, run.held = [(root.value, position)], live, held
        while earliest_link < run.start:
            earlier = runs.pop()
            earlier.roots += run.roots
            earlier.live |= run.live
            earlier.held |= run.held
            run = earlier
        runs.append(run)
    return runs


def _open(part: Part[_Added], written: Written, settled: Settled, provenance: Provenance) -> dict[int, Any]:
    """The shared form of each of a part's roots, by the id of the original."""
    segment, referenced, constants = written
    for root, (position, *_) in part.added:
        provenance.add_root(RootPlace(position, root.name))
    fresh = Store(segment.buffer, segment, [], constants)
    fresh.provenance = provenance
    runs, memory, texts = _runs_of(part), PrivateMemory(segment), part.writer.common_texts()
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
        assert store.ledger is not None
        store.ledger.enter_held(run.held)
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
