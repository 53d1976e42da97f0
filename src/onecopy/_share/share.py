"""The work of share(): plan what moves, write it into segments, and swap it in."""

import sys
from collections import deque
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.lazy.store import Store
from onecopy._format.lazy.stores import stores_of
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.pytypes.provenance import Provenance, RootPlace
from onecopy._format.pytypes.shared_object import Collection
from onecopy._format.write.laziness import can_be_lazy
from onecopy._format.write.repeats import Repeats
from onecopy._format.write.store_writer import StoreWriter
from onecopy._format.write.weigher import Weigher
from onecopy._os import malloc_trim, small_blocks
from onecopy._share import build_scope, differences
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import DenseArray, is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.exact.share import share_exactly
from onecopy._share.parts.shards import Shards
from onecopy._share.parts.writing import Part, PartWriter, Root, Written
from onecopy._share.plan.heuristics import is_dataset
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import warn_of_private_parts
from onecopy._share.plan.members import ATOMS, Visit
from onecopy._share.plan.planner import make_plan
from onecopy._share.plan.verdicts import Plan
from onecopy._share.slow_reads import warn_of_slow_reads
from onecopy._share.storage_rules import SharingRules
from onecopy._thresholds import WORTH_MOVING
from onecopy._util.arguments import check_exact

_MOST_NAMED_SHARDS = 4


def share_object(
    obj: Any, keep: str | Iterable[str], exact: bool | None, caller: FrameType, function: str = "share"
) -> Any:
    small_blocks.release()
    check_exact(exact)
    containers = (tuple, set, frozenset, deque, Collection)
    is_data = can_be_lazy(obj) or issubclass(type(obj), containers) or is_array_type(type(obj))
    name = "data" if is_data else "dataset"
    if exact:
        result = share_exactly(obj, Keep(keep), caller, name)
    else:
        result = _share_copies(obj, Keep(keep), caller, name, Provenance(function, caller, exact is None))
    build_scope.note_shared(result)
    return result


def _share_copies(obj: Any, keep: Keep, caller: FrameType, name: str, provenance: Provenance) -> Any:
    rules = SharingRules(provenance=provenance)
    plan = make_plan(obj, keep, rules)
    # Warn first, so that where warnings are errors nothing has changed.
    warn_of_private_parts(plan, name)
    if provenance.warns:
        differences.warn_of_cut_references(plan, name, caller, provenance)
        differences.warn_of_cut_records(plan, name, caller, rules, provenance)
    else:
        _silence(plan)
    if not plan.moves:
        return obj
    shared, size, has_nodes = _write(plan, name, rules, provenance)
    copies = plan.graph.copy_owners(set(shared), lambda owner: id(owner) in plan.given)
    result = plan.graph.replace(obj, shared | copies)
    for holder in plan.graph.ancestors(set(shared)).values():
        if after_share := adapter_for(type(holder)).after_share:
            after_share(holder, False)
    if size >= WORTH_MOVING:
        malloc_trim.trim_soon(caller, has_nodes)
    return result


def _silence(plan: Plan) -> None:
    """Note that fresh copies are meant for what was shared earlier, too."""
    for visit in plan.visits.values():
        for store in stores_of(visit.value):
            if store.provenance is not None:
                store.provenance.warns = False


def _large_attributes(dense: DenseArray) -> dict[str, np.ndarray]:
    """The large arrays among an array's own attributes, such as a mask."""
    state = dense.state or {}
    return {
        name: value
        for name, value in state.items()
        if type(value) is np.ndarray and value.nbytes >= WORTH_MOVING and as_dense(value) is not None
    }


def _sentinels(cls: type) -> list[object]:
    """The instances of a node class that are named constants, such as NIL, and lead to no other node.

    Code compares them by identity, so they are held by reference.
    """
    named = {**vars(sys.modules[cls.__module__]), **vars(cls)} if cls.__module__ in sys.modules else vars(cls)
    return [
        value
        for name, value in named.items()
        if name.isupper()
        and type(value) is cls
        and all(
            part is value or type(part) in ATOMS or (type(part) in (list, tuple, dict, set) and not part)
            for part in attributes_of(value).values()
        )
    ]


def _held_by_reference(plan: Plan) -> list[object]:
    """The objects that stay in place. Records and nodes get those very objects, and not copies."""
    moving = {id(visit.value) for visit in plan.moves}
    owners = plan.graph.ancestors(moving, lambda owner: id(owner) not in plan.given).values()
    # With nodes, every holder stays, or it would be stored as a node too. Otherwise only datasets are.
    holders = (visit.value for visit in plan.holders if plan.node_classes or is_dataset(type(visit.value)))
    return [
        *plan.kept.values(),
        *holders,
        *(owner for owner in owners if not plan.graph.is_rebuilt(owner)),
        *(sentinel for cls in plan.node_classes for sentinel in _sentinels(cls)),
    ]


def _label_of(visit: Visit, root_name: str) -> RootPlace:
    """What messages call a value that moves. Its position is still to be set."""
    return RootPlace(0, visit.text(root_name), tuple(visit.names())[-1:])


class _Added(NamedTuple):
    """What was written for one root: the value itself, or its array and then its large attributes."""

    dense: DenseArray | None
    places: list[tuple[int, bool]]  # each position, and whether it needs the objects held by reference


def _write(
    plan: Plan, root_name: str, rules: SharingRules, provenance: Provenance
) -> tuple[dict[int, Any], int, bool]:
    """Write all that moves.

    Returns each shared value by the id of its original, the segments' size, and whether they have nodes.
    """
    held, weigher = _held_by_reference(plan), Weigher(rules)
    members = differences.mutable_members(plan) if provenance.warns else {}
    labels = {id(visit.value): _label_of(visit, root_name) for visit in plan.moves}
    for obj in held:
        weigher.set_aside(obj)

    def prepare(writer: StoreWriter) -> None:
        for obj in held:
            writer.hold_by_reference(obj)
        for cls in plan.node_classes:
            writer.add_node_class(cls)
        writer.hold_unnamed_classes()
        if provenance.warns:
            writer.note_slow_reads()
        if members:
            writer.note_copies_of(visit.value for visit in members.values())

    def add(writer: StoreWriter, root: Root) -> _Added:
        keep = labels[id(root.value)].keep_text()
        writer.describe_work("share", f"or leave the attribute that holds it private with keep=[{keep}]")
        dense = as_dense(root.value)
        values = [root.value] if dense is None else [dense.array, *_large_attributes(dense).values()]
        return _Added(dense, [writer.add(value, root.name) for value in values])

    shards = Shards([visit.value for visit in plan.moves], lambda _: True, weigher)
    roots = shards.to_write([Root(visit.value, labels[id(visit.value)].path) for visit in plan.moves])
    marked = shards.records_to_mark(with_views=True)  # unshare() finds a view's records by their marks
    repeats = Repeats([*(root.value for root in roots), *marked])
    with PartWriter(rules, repeats, prepare, add) as writing:
        parts = writing.write(roots, weigher)
        if provenance.warns:
            writers = [part.writer for part in reversed(parts)]  # the first to say something counts
            copied_at = {key: path for each in writers for key, path in (each.copied_at or {}).items()}
            differences.warn_of_copies(members, copied_at, root_name, provenance)
            slow = {cause: first for each in writers for cause, first in (each.slow_reads or {}).items()}
            warn_of_slow_reads(slow, provenance)
            differences.warn_of_generators(rules.classes, plan, provenance)
            differences.warn_of_lossy_pickles(rules, provenance)
        written = writing.finish()
    for shard in shards.views[:_MOST_NAMED_SHARDS]:  # a shard's records are at the positions of the whole's
        whole, own = labels[id(shard.whole)], labels[id(shard.items)]
        labels[id(shard.whole)] = RootPlace(0, f"{whole.path} or {own.path}", whole.names + own.names)
    shared: dict[int, Any] = {}
    for part, store in zip(parts, written, strict=True):
        shared |= _open(part, store, provenance.for_part(), labels)
    shared |= shards.open(shared)
    return shared, sum(each.segment.size for each in written), any(part.writer.has_nodes() for part in parts)


def _open(
    part: Part[_Added], written: Written, provenance: Provenance, labels: dict[int, RootPlace]
) -> dict[int, Any]:
    """The shared form of each of a part's roots, by the id of the original."""
    segment, referenced, constants = written
    places = [place for _, added in part.added for place in added.places]
    # Objects held by reference travel with a store's handle, so roots that need none get a store without any.
    roots_by_need = {}
    for need in {needs_referenced for _, needs_referenced in places}:
        store = Store(segment.buffer, segment, referenced if need else [], constants)
        store.provenance = provenance
        store.keep_texts(part.writer.common_texts())
        positions = [position for position, needs_referenced in places if needs_referenced == need]
        roots_by_need[need] = iter(store.roots(positions))
    opened = (next(roots_by_need[needs_referenced]) for _, needs_referenced in places)  # in the order written
    shared = {}
    for root, (dense, ((position, _), *_)) in part.added:
        key = id(root.value)
        shared[key] = next(opened)
        if dense is None:
            provenance.add_root(labels[key]._replace(position=position))
        else:
            if moved := {name: next(opened) for name in _large_attributes(dense)}:
                dense = dense._replace(state={**(dense.state or {}), **moved})
            shared[key] = dense.rebuild_over(shared[key])
    return shared
