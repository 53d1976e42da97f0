"""Divides a dataset into the parts that `audit` reports on, as `share` would see them."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onecopy._doctor.audit.contents import Contents, Inspector, has_pickling_hooks
from onecopy._format.pytypes.kinds import library_of
from onecopy._share.arrays.array_types import holds_objects
from onecopy._share.deep_size.sizer import buffers_of
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import why_left
from onecopy._share.plan.members import Visit
from onecopy._share.plan.planner import make_plan
from onecopy._share.storage_rules import SharingRules
from onecopy._thresholds import FEW
from onecopy._util.messages import item_step
from onecopy._util.optional import derives_from

_TEXT_OBJECT = 72


class Part(NamedTuple):
    path: str
    contents: Contents
    can_move: bool
    is_column: bool = False
    is_in_sight: bool = True  # of pickle: no holder has a hook that may leave it out
    obstacle: str = ""  # why share() leaves it


def _is_table(value: object) -> bool:
    return any(derives_from(type(value), "pandas", name) for name in ("DataFrame", "Series", "Index"))


def _is_opaque(value: object) -> bool:
    """Tables are left whole, because taking one apart would copy it."""
    return _is_table(value) or library_of(type(value)) == "pyarrow"


def _table_bytes(index: Any) -> int:
    """pandas' hash table has a key, a position and a flag for each bucket, and fills up to 77%."""
    if derives_from(type(index), "pandas", "RangeIndex"):
        return 0
    buckets = 1 << int(len(index) / 0.77).bit_length()
    is_in_arrow = getattr(index.dtype, "storage", "") == "pyarrow"  # its strings first become objects
    return int(16.2 * buckets + (index.nbytes + _TEXT_OBJECT * len(index)) * is_in_arrow)


def _contents_of(values: Any, inspector: Inspector) -> Contents:
    """Of a Series or an Index."""
    if holds_objects(values.dtype) and values.ndim == getattr(values, "nlevels", 1):
        return inspector.contents_of(np.asarray(values.array))
    if derives_from(type(values), "pandas", "Index"):
        return inspector.contents_of(buffers_of(values))
    is_plain = isinstance(values.dtype, np.dtype)
    return inspector.contents_of(np.asarray(values.array) if is_plain else buffers_of(values.array))


def _table_parts(path: str, table: Any, inspector: Inspector) -> Iterator[Part]:
    index = getattr(table, "index", table)
    if table.ndim == 2:
        columns = [(path + item_step(name), table.iloc[:, at]) for at, name in enumerate(table.columns)]
    else:
        columns = [(path, table)] * (index is not table)
    for name, column in columns:  # those of numbers may lie in one block, so they are merged
        is_of_objects = holds_objects(column.dtype)
        yield Part(name if is_of_objects else path, _contents_of(column, inspector), True, is_of_objects)
    if size := _table_bytes(index):
        contents = _contents_of(index, inspector)
        contents.sums["table"] = size
        yield Part(path + ".index" * (index is not table), contents, not holds_objects(index.dtype))


def _is_in_sight(route: Visit) -> bool:
    while route.parent is not None:
        route = route.parent
        if has_pickling_hooks(type(route.value)):
            return False
    return True


def _merged(parts: list[Part]) -> list[Part]:
    """The same attribute of a thousand datasets in a list is one part."""
    groups: dict[tuple[object, ...], list[Part]] = {}
    vague = [re.sub(r'\[(\d+|"[^\]]*")\]', "[*]", part.path) for part in parts]
    counts = Counter(vague)
    for part, path in zip(parts, vague, strict=True):
        path = path if counts[path] > FEW else re.sub(r"\[\d+\]", "[*]", part.path)
        groups.setdefault((path, *part[2:]), []).append(part)
    merged = []
    for (common, *_), (first, *others) in groups.items():
        for other in others:
            first.contents.unpicklable = first.contents.unpicklable or other.contents.unpicklable
            first.contents.generator = first.contents.generator or other.contents.generator
            for name, value in other.contents.sums.items():
                first.contents.sums[name] += value
        merged.append(first._replace(path=str(common)) if others else first)
    return merged


def parts_of(dataset: Any, name: str) -> list[Part]:
    rules = SharingRules(notes_memmaps=False)
    plan = make_plan(dataset, Keep(()), rules, opens_small_dicts=True, is_opaque=_is_opaque)
    inspector, moving = Inspector(), {id(route.value) for route in plan.moves}
    for route in plan.visits.values():
        inspector.set_aside(route.value)
    parts: list[Part] = []
    left = {id(route.value) for route in plan.left}
    # What moves goes first, so that it claims the objects that others lead to as well.
    for key, route in sorted(plan.visits.items(), key=lambda entry: entry[0] not in moving):
        if _is_table(route.value):
            parts += _table_parts(route.text(name), route.value, inspector)
        else:
            is_column = isinstance(route.value, np.ndarray) and route.value.dtype.kind == "O"
            contents = inspector.contents_of(route.value)
            if not (is_in_sight := _is_in_sight(route)):  # such hooks send each buffer once, and no file
                contents.sums["pickled"] = contents.sums["arrays"]
                contents.sums["mapped"] = 0
            can_move = key in moving or library_of(type(route.value)) == "pyarrow"
            obstacle = why_left(route) if key in left else ""
            parts.append(Part(route.text(name), contents, can_move, is_column, is_in_sight, obstacle))
    inspector.close()
    return _merged(parts)
