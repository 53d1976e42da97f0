"""The work of unshare(): find the shared values, make private copies, and put those into copied holders."""

from collections import Counter
from typing import Any

import numpy as np

from onecopy._format.lazy.store import Store
from onecopy._format.lazy.stores import exact_stores_behind
from onecopy._format.materialize.mirror import Mirror
from onecopy._format.materialize.session import Session
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject, StandIn
from onecopy._format.read.private_memory import private_memory_at
from onecopy._format.wire.ndarray import extent, lowest_address, private_copy
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import DenseArray, is_array_type
from onecopy._share.arrays.dense import as_dense
from onecopy._share.plan.members import ATOMS, can_open, cells_of, keys_of
from onecopy._share.plan.reference_graph import ReferenceGraph
from onecopy._shm.dirty_pages import whole_pages
from onecopy._shm.lost import Lost
from onecopy._shm.memory_map import MemoryMap, mapping_at
from onecopy.errors import LostError


def unshare_object(obj: Any) -> Any:
    graph = ReferenceGraph()
    lazy: dict[int, Any] = {}
    arrays: dict[int, tuple[DenseArray, MemoryMap]] = {}
    with_stand_ins: dict[int, Any] = {}
    stores: set[Store] = set()
    pending, seen = [obj], {id(obj): obj}
    while pending:
        value = pending.pop()
        cls = type(value)
        if cls is Lost:
            raise LostError(value.reason)
        if issubclass(cls, (SharedObject, NodeBase, StandIn)):
            lazy[id(value)] = value
            # What an exact store holds by reference is part of its records, and may lead to shared data too.
            for store in exact_stores_behind(value, stores):
                store.settle_nodes()
                live = {id(part): part for part in store.referenced if id(part) not in seen}
                seen |= live
                pending += live.values()
            continue
        if (has_stand_ins := adapter_for(cls).has_stand_ins) and has_stand_ins(value):
            with_stand_ins[id(value)] = value
        if cls is frozenset:
            graph.take_apart_keys(value)
        parts = []
        if not graph.take_apart(value) and is_array_type(cls):
            dense = as_dense(value)
            if dense is not None and (mapping := mapping_at(lowest_address(dense.array))) is not None:
                arrays[id(value)] = dense, mapping
            elif isinstance(value, np.ndarray) and value.base is not None:
                seen[id(value.base)] = value.base  # it stays under this view
        elif graph.is_rebuilt(value) or can_open(cls):
            for member, part in graph.members(value):
                if type(part) not in ATOMS:
                    graph.add(value, member, part)
                    parts.append(part)
        for member, part in cells_of(value):
            graph.add(value, member, part)
            parts.append(part)
        if issubclass(cls, (dict, set)) and not graph.is_rebuilt(value):
            for key in keys_of(value):
                graph.add_key(value, key)
                parts.append(key)
        for part in parts:
            if id(part) not in seen:
                seen[id(part)] = part
                pending.append(part)
    changed = {*lazy, *arrays, *with_stand_ins}
    owner_copies = graph.copy_owners(changed, lambda _: True)
    session = Session(as_dense)
    # The graph makes these again only at the end, so the session has to make its own for the records.
    tuples = {key for key, owner in graph.ancestors(changed).items() if _is_frozen(owner)}
    session.know(
        {key: seen[key] for key in seen.keys() - lazy.keys() - arrays.keys() - tuples} | owner_copies
    )
    in_records = {key for key, (dense, _) in arrays.items() if private_memory_at(lowest_address(dense.array))}
    made = owner_copies | _private_arrays({key: arrays[key] for key in arrays.keys() - in_records})
    session.know(made)
    made |= {key: session.copy(seen[key]) for key in in_records}
    private = {key: session.plain(value) for key, value in lazy.items()}
    session.finish()
    result = graph.replace(obj, made | private, with_stand_ins)
    for owner in owner_copies.values():
        if after_unshare := adapter_for(type(owner)).after_unshare:
            after_unshare(owner)
    return result


def _is_frozen(obj: Any) -> bool:
    return issubclass(type(obj), (tuple, frozenset))


def _private_arrays(arrays: dict[int, tuple[DenseArray, MemoryMap]]) -> dict[int, Any]:
    """Private copies of the arrays, by the ids of the originals. Views that overlapped still do."""
    group_of: dict[int, int] = {}  # arrays that overlap are in one group
    spans: dict[int, tuple[int, int]] = {}  # the addresses that each group covers
    group = start = end = 0
    for (low, _, high), key in sorted((extent(dense.array), key) for key, (dense, _) in arrays.items()):
        if low >= end:
            group += 1
            start = low
        end = max(end, high)
        group_of[key] = group
        spans[group] = start, end
    sizes = Counter(group_of.values())
    mirrors: dict[int, Mirror] = {}
    copies = {}
    for key, (dense, mapping) in arrays.items():
        group = group_of[key]
        if sizes[group] > 1 and group not in mirrors:
            low, high = spans[group]
            start, end = whole_pages(low - mapping.address, high - mapping.address, mapping.size)
            mirrors[group] = Mirror(memoryview(mapping)[start:end])
        array: np.ndarray = (
            mirrors[group].copy_of_view(dense.array) if group in mirrors else private_copy(dense.array)
        )
        if dense.state:
            dense = dense._replace(state=unshare_object(dense.state))
        copies[key] = dense.rebuild_over(array)
    return copies
