"""unshare(): plain, private values again."""

from collections import Counter
from typing import Any

import numpy as np

from onecopy._codec.arrays import extent, private_copy
from onecopy._codec.collection import Collection, NodeBase
from onecopy._codec.mirror import Mirror
from onecopy._codec.session import Session
from onecopy._errors import LostError
from onecopy._segment.handles import Lost
from onecopy._segment.mapping import Mapping, mapping_at
from onecopy._segment.pages import whole_pages
from onecopy._sharing.adapters import adapter_for
from onecopy._sharing.dense import Dense, as_dense, is_array_type
from onecopy._sharing.links import Links
from onecopy._sharing.members import ATOMS, can_open
from onecopy._sharing.signs import is_keyed_by


def move_out(obj: Any) -> Any:
    links = Links()
    lazy: dict[int, Any] = {}
    arrays: dict[int, tuple[Dense, Mapping]] = {}
    pending, seen = [obj], {id(obj)}
    while pending:
        value = pending.pop()
        cls = type(value)
        if cls is Lost:
            raise LostError(value.reason)
        if issubclass(cls, (Collection, NodeBase)):
            lazy[id(value)] = value
            continue
        if is_keyed_by(value, lambda key_type: issubclass(key_type, NodeBase)):
            links.take_apart_keys(value)
        if not links.take_apart(value) and is_array_type(cls):
            dense = as_dense(value)
            if dense is not None and (mapping := mapping_at(extent(dense.array)[0])) is not None:
                arrays[id(value)] = dense, mapping
        elif links.is_rebuilt(value) or can_open(cls):
            for member, part in links.members(value):
                if type(part) not in ATOMS:
                    links.add(value, member, part)
                    if id(part) not in seen:
                        seen.add(id(part))
                        pending.append(part)
    twins = links.twins({*lazy, *arrays}, lambda _: True)
    session = Session(twins)
    private = {key: session.plain(value) for key, value in lazy.items()}
    session.finish()
    result = links.replace(obj, twins | private | _private_arrays(arrays))
    for twin in twins.values():
        if unsettle := adapter_for(type(twin)).unsettle:
            unsettle(twin)
    return result


def _private_arrays(arrays: dict[int, tuple[Dense, Mapping]]) -> dict[int, Any]:
    """Copies in which views that overlapped still do."""
    group_of, end, group = {}, 0, 0
    spans: dict[int, tuple[int, int]] = {}
    for (low, _, high, _), key in sorted((extent(dense.array), key) for key, (dense, _) in arrays.items()):
        group += low >= end
        group_of[key], end = group, max(end, high)
        spans[group] = spans.get(group, (low, end))[0], end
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
            mirrors[group].twin_of(dense.array) if group in mirrors else private_copy(dense.array)
        )
        copies[key] = dense._replace(state=dense.state and move_out(dense.state)).over(array)
    return copies
