"""unshare(): plain, private values again."""

from collections import Counter
from typing import Any

import numpy as np

from onecopy._codec.arrays import extent, private_copy
from onecopy._codec.collection import Collection
from onecopy._codec.mirror import Mirror
from onecopy._segment.handles import Lost
from onecopy._segment.mapping import Mapping, mapping_at
from onecopy._sharing.dense import Dense, as_dense, is_array_type
from onecopy._sharing.members import ATOMS, Links, can_open, members


def move_out(obj: Any) -> Any:
    links = Links()
    private: dict[int, Any] = {}
    arrays: dict[int, tuple[Dense, Mapping]] = {}
    pending, seen = [obj], {id(obj)}
    while pending:
        value = pending.pop()
        cls = type(value)
        if issubclass(cls, (Collection, Lost)):
            private[id(value)] = value._plain()
        elif is_array_type(cls):
            dense = as_dense(value)
            if dense is not None and (mapping := mapping_at(extent(dense.array)[0])) is not None:
                arrays[id(value)] = dense, mapping
        elif can_open(cls):
            for member, part in members(value):
                if type(part) not in ATOMS:
                    links.add(value, member, part)
                    if id(part) not in seen:
                        seen.add(id(part))
                        pending.append(part)
    return links.replace(obj, private | _private_arrays(arrays), lambda _: True)


def _private_arrays(arrays: dict[int, tuple[Dense, Mapping]]) -> dict[int, Any]:
    """Copies in which views that overlapped still do."""
    group_of, end, group = {}, 0, 0
    for (low, _, high, _), key in sorted((extent(dense.array), key) for key, (dense, _) in arrays.items()):
        group += low >= end
        group_of[key], end = group, max(end, high)
    sizes = Counter(group_of.values())
    mirrors: dict[int, Mirror] = {}
    copies = {}
    for key, (dense, mapping) in arrays.items():
        group = group_of[key]
        if sizes[group] > 1 and group not in mirrors:
            mirrors[group] = Mirror(memoryview(mapping))
        array: np.ndarray = (
            mirrors[group].twin_of(dense.array) if group in mirrors else private_copy(dense.array)
        )
        copies[key] = dense._replace(state=dense.state and move_out(dense.state)).over(array)
    return copies
