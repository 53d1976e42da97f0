"""share(): survey the object, write what moves into one segment, and swap it in."""

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

import numpy as np

from onecopy._codec.instances import attributes_of
from onecopy._codec.store import Store
from onecopy._codec.writer import Writer, can_be_lazy
from onecopy._segment import room  # noqa: F401  (now, and not amid the data: see api.py)
from onecopy._segment.segment import draft
from onecopy._sharing import heap, ranks
from onecopy._sharing.adapters import adapter_for
from onecopy._sharing.dense import Dense, as_dense, is_array_type
from onecopy._sharing.keep import Keep
from onecopy._sharing.leftovers import warn_of_leftovers
from onecopy._sharing.members import ATOMS
from onecopy._sharing.rules import SharingRules
from onecopy._sharing.signs import BULKY, is_dataset
from onecopy._sharing.survey import Survey, survey


def move_in(obj: Any, keep: str | Iterable[str], caller: FrameType) -> Any:
    rules = SharingRules()
    plan = survey(obj, Keep(keep), rules)
    is_data = can_be_lazy(obj) or issubclass(type(obj), tuple) or is_array_type(type(obj))
    name = "data" if is_data else "dataset"
    # First, so that where warnings are errors nothing has changed.
    warn_of_leftovers(plan.left, plan.holders, plan.scattered(), name)
    if not plan.moves:
        ranks.note_shared(obj)
        return obj
    shared, size, has_nodes = _store(plan, name, rules)
    ranks.warn_if_shared_by_each_rank(size)
    result = plan.links.replace(
        obj, shared | plan.links.twins(set(shared), lambda owner: id(owner) in plan.given)
    )
    for holder in plan.links.ancestors(set(shared)).values():
        if settle := adapter_for(type(holder)).settle:
            settle(holder)
    if size >= BULKY:
        heap.trim_soon(caller, has_nodes)
    ranks.note_shared(result)
    return result


def _bulky_state(dense: Dense) -> dict[str, np.ndarray]:
    """Large arrays among an array's own attributes, such as a mask."""
    state = dense.state or {}
    return {
        name: value
        for name, value in state.items()
        if type(value) is np.ndarray and value.nbytes >= BULKY and as_dense(value) is not None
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


def _name_what_stays(writer: Writer, plan: Survey, moving: set[int]) -> None:
    """Records and nodes that lead to these get the objects themselves, and not copies."""
    owners = plan.links.ancestors(moving, lambda owner: id(owner) not in plan.given).values()
    # A node would get another node in any helper's place. A record needs only its datasets.
    helpers = (route.value for route in plan.holders if plan.node_classes or is_dataset(type(route.value)))
    for obj in (
        *plan.kept.values(),
        *helpers,
        *(owner for owner in owners if not plan.links.is_rebuilt(owner)),
    ):
        writer.leave(obj)
    for cls in plan.node_classes:
        writer.add_node_class(cls)
        for sentinel in _sentinels(cls):
            writer.leave(sentinel)


def _store(plan: Survey, root_name: str, rules: SharingRules) -> tuple[dict[int, Any], int, bool]:
    """Each shared value by the id of its original, the size of the segment, and whether it has nodes."""
    arrays = {id(route.value): as_dense(route.value) for route in plan.moves}
    with draft() as started:
        writer = Writer(started.fd, started.allow_growth, rules)
        _name_what_stays(writer, plan, set(arrays))
        roots = []
        for route in plan.moves:
            name = route.text(root_name)
            dense = arrays[id(route.value)]
            for part in [route.value] if dense is None else [dense.array, *_bulky_state(dense).values()]:
                roots.append(writer.add(part, name))
        live, constants = writer.finish()
        segment = started.seal()
    # Live objects travel with a store's handle, so what does not need them gets a store without them.
    sources = {
        wanted: iter(
            Store(segment.buffer, segment, live if wanted else [], constants).roots(
                [position for position, needs_live in roots if needs_live == wanted]
            )
        )
        for wanted in {needs_live for _, needs_live in roots}
    }
    opened = (next(sources[needs_live]) for _, needs_live in roots)
    shared = {}
    for key, dense in arrays.items():
        shared[key] = next(opened)
        if dense is not None:
            if moved := {name: next(opened) for name in _bulky_state(dense)}:
                dense = dense._replace(state={**(dense.state or {}), **moved})
            shared[key] = dense.over(shared[key])
    return shared, segment.size, writer.has_nodes()
