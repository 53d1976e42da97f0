"""The work of share(): plan what moves, write it into one segment, and swap it in."""

import sys
from collections import deque
from collections.abc import Iterable
from types import FrameType
from typing import Any

import numpy as np

from onecopy._format.lazy.store import Store
from onecopy._format.lazy.stores import stores_of
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.pytypes.provenance import Provenance, Root
from onecopy._format.pytypes.shared_object import Collection
from onecopy._format.write.laziness import can_be_lazy
from onecopy._format.write.store_writer import StoreWriter
from onecopy._os import malloc_trim, small_blocks
from onecopy._share import build_scope, differences
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import DenseArray, is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.exact.share import share_exactly
from onecopy._share.plan.heuristics import is_dataset
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import warn_of_private_parts
from onecopy._share.plan.members import ATOMS
from onecopy._share.plan.planner import make_plan
from onecopy._share.plan.verdicts import Plan
from onecopy._share.slow_reads import warn_of_slow_reads
from onecopy._share.storage_rules import SharingRules
from onecopy._shm.segment import draft
from onecopy._thresholds import WORTH_MOVING
from onecopy._util.arguments import check_exact
from onecopy._util.messages import printable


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
    shared, size, has_nodes = _write_segment(plan, name, rules, provenance)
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


def _mark_held_by_reference(writer: StoreWriter, plan: Plan, moving: set[int]) -> None:
    """Tell the writer which objects stay in place. Records and nodes get those very objects, not copies."""
    owners = plan.graph.ancestors(moving, lambda owner: id(owner) not in plan.given).values()
    # With nodes, every holder is marked, or it would be stored as a node too. Otherwise only datasets are.
    holders = (visit.value for visit in plan.holders if plan.node_classes or is_dataset(type(visit.value)))
    for obj in (
        *plan.kept.values(),
        *holders,
        *(owner for owner in owners if not plan.graph.is_rebuilt(owner)),
    ):
        writer.hold_by_reference(obj)
    for cls in plan.node_classes:
        writer.add_node_class(cls)
        for sentinel in _sentinels(cls):
            writer.hold_by_reference(sentinel)


def _write_segment(
    plan: Plan, root_name: str, rules: SharingRules, provenance: Provenance
) -> tuple[dict[int, Any], int, bool]:
    """Write all that moves into one segment.

    Returns each shared value by the id of its original, the size of the segment, and whether it has nodes.
    """
    arrays = {id(visit.value): as_dense(visit.value) for visit in plan.moves}
    with draft() as started:
        writer = StoreWriter(started.fd, started.allow_growth, rules)
        _mark_held_by_reference(writer, plan, set(arrays))
        writer.hold_unnamed_classes()
        if provenance.warns:
            writer.note_slow_reads()
        members = differences.mutable_members(plan) if provenance.warns else {}
        if members:
            writer.note_copies_of(visit.value for visit in members.values())
        roots = []
        for visit in plan.moves:
            name = visit.text(root_name)
            attribute = next(reversed(visit.names()), None)
            keep = "name" if attribute is None else f'"{printable(attribute)}"'
            writer.describe_work("share", f"or leave the attribute that holds it private with keep=[{keep}]")
            dense = arrays[id(visit.value)]
            parts = [visit.value] if dense is None else [dense.array, *_large_attributes(dense).values()]
            for part in parts:
                roots.append(writer.add(part, name))
            if dense is None:
                provenance.add_root(Root(roots[-1][0], name, attribute))
        if provenance.warns:
            differences.warn_of_copies(members, writer.copied_at or {}, root_name, provenance)
            warn_of_slow_reads(writer.slow_reads or {}, provenance)
            differences.warn_of_generators(rules.classes, plan, provenance)
            differences.warn_of_lossy_pickles(rules, provenance)
        referenced, constants = writer.finish()
        segment = started.seal()
    # Objects held by reference travel with a store's handle, so roots that need none get a store without any.
    roots_by_need = {}
    for need in {needs_referenced for _, needs_referenced in roots}:
        store = Store(segment.buffer, segment, referenced if need else [], constants)
        store.provenance = provenance
        store.keep_texts(writer.common_texts())
        positions = [position for position, needs_referenced in roots if needs_referenced == need]
        roots_by_need[need] = iter(store.roots(positions))
    opened = (next(roots_by_need[needs_referenced]) for _, needs_referenced in roots)  # in the order written
    shared = {}
    for key, dense in arrays.items():
        shared[key] = next(opened)
        if dense is not None:
            if moved := {name: next(opened) for name in _large_attributes(dense)}:
                dense = dense._replace(state={**(dense.state or {}), **moved})
            shared[key] = dense.rebuild_over(shared[key])
    return shared, segment.size, writer.has_nodes()
