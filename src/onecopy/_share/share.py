"""share(): survey the object, write what moves into one segment, and swap it in."""

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

import numpy as np

from onecopy._format.lazy.store import Store
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.write.store_writer import StoreWriter, can_be_lazy
from onecopy._os import malloc_trim
from onecopy._share import rank_warning
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import DenseArray, is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.plan.heuristics import is_dataset
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import warn_of_leftovers
from onecopy._share.plan.members import ATOMS
from onecopy._share.plan.planner import Plan, make_plan
from onecopy._share.storage_rules import SharingRules
from onecopy._shm.segment import draft
from onecopy._thresholds import WORTH_MOVING


def share_object(obj: Any, keep: str | Iterable[str], caller: FrameType) -> Any:
    rules = SharingRules()
    plan = make_plan(obj, Keep(keep), rules)
    is_data = can_be_lazy(obj) or issubclass(type(obj), tuple) or is_array_type(type(obj))
    name = "data" if is_data else "dataset"
    # First, so that where warnings are errors nothing has changed.
    warn_of_leftovers(plan, name)
    if not plan.moves:
        rank_warning.note_shared(obj)
        return obj
    shared, size, has_nodes = _store(plan, name, rules)
    rank_warning.warn_if_shared_by_each_rank(size)
    result = plan.graph.replace(
        obj, shared | plan.graph.twins(set(shared), lambda owner: id(owner) in plan.given)
    )
    for holder in plan.graph.ancestors(set(shared)).values():
        if settle := adapter_for(type(holder)).settle:
            settle(holder)
    if size >= WORTH_MOVING:
        malloc_trim.trim_soon(caller, has_nodes)
    rank_warning.note_shared(result)
    return result


def _bulky_state(dense: DenseArray) -> dict[str, np.ndarray]:
    """Large arrays among an array's own attributes, such as a mask."""
    state = dense.state or {}
    return {
        name: value
        for name, value in state.items()
        if type(value) is np.ndarray and value.nbytes >= WORTH_MOVING and as_dense(value) is not None
    }


def _sentinels(cls: type) -> list[object]:
    """Named constants such as NIL, which code compares by identity. They lead to no other node."""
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


def _name_what_stays(writer: StoreWriter, plan: Plan, moving: set[int]) -> None:
    """Records and nodes that lead to these get the objects themselves, and not copies."""
    owners = plan.graph.ancestors(moving, lambda owner: id(owner) not in plan.given).values()
    # A node would get another node in any helper's place. A record needs only its datasets.
    helpers = (route.value for route in plan.holders if plan.node_classes or is_dataset(type(route.value)))
    for obj in (
        *plan.kept.values(),
        *helpers,
        *(owner for owner in owners if not plan.graph.is_rebuilt(owner)),
    ):
        writer.leave(obj)
    for cls in plan.node_classes:
        writer.add_node_class(cls)
        for sentinel in _sentinels(cls):
            writer.leave(sentinel)


def _store(plan: Plan, root_name: str, rules: SharingRules) -> tuple[dict[int, Any], int, bool]:
    """Each shared value by the id of its original, the size of the segment, and whether it has nodes."""
    arrays = {id(route.value): as_dense(route.value) for route in plan.moves}
    with draft() as started:
        writer = StoreWriter(started.fd, started.allow_growth, rules)
        _name_what_stays(writer, plan, set(arrays))
        roots = []
        for route in plan.moves:
            name = route.text(root_name)
            dense = arrays[id(route.value)]
            for part in [route.value] if dense is None else [dense.array, *_bulky_state(dense).values()]:
                roots.append(writer.add(part, name))
        referenced, constants = writer.finish()
        segment = started.seal()
    # Live objects travel with a store's handle, so what does not need them gets a store without them.
    sources = {
        wanted: iter(
            Store(segment.buffer, segment, referenced if wanted else [], constants).roots(
                [position for position, needs_referenced in roots if needs_referenced == wanted]
            )
        )
        for wanted in {needs_referenced for _, needs_referenced in roots}
    }
    opened = (next(sources[needs_referenced]) for _, needs_referenced in roots)
    shared = {}
    for key, dense in arrays.items():
        shared[key] = next(opened)
        if dense is not None:
            if moved := {name: next(opened) for name in _bulky_state(dense)}:
                dense = dense._replace(state={**(dense.state or {}), **moved})
            shared[key] = dense.over(shared[key])
    return shared, segment.size, writer.has_nodes()
