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

_TEXT_OBJECT = 72  # the bytes that a Python string takes beyond its text


class Part(NamedTuple):
    """One value in a dataset, or a group of like values, with what it holds."""

    path: str
    contents: Contents
    can_move: bool
    is_column: bool = False
    is_pickled_as_is: bool = True  # no holder has a pickling hook that may leave it out
    obstacle: str = ""  # why share() leaves it


def _is_table(value: object) -> bool:
    return any(derives_from(type(value), "pandas", name) for name in ("DataFrame", "Series", "Index"))


def _is_left_whole(value: object) -> bool:
    """Whether the planner must leave `value` whole. Taking a table apart would copy it."""
    return _is_table(value) or library_of(type(value)) == "pyarrow"


def _hash_table_bytes(index: Any) -> int:
    """The size of the hash table that a pandas index builds for lookups.

    It has a key, a position and a flag for each bucket, and fills up to 77%.
    """
    from onecopy._share.adapters.pandas_labels import lookup_of

    if derives_from(type(index), "pandas", "RangeIndex") or lookup_of(index, None) is not None:
        return 0
    buckets = 1 << int(len(index) / 0.77).bit_length()
    size = 16.2 * buckets
    if getattr(index.dtype, "storage", "") == "pyarrow":  # its strings first become objects
        size += index.nbytes + _TEXT_OBJECT * len(index)
    return int(size)


def _contents_of(values: Any, inspector: Inspector) -> Contents:
    """Inspect the arrays under a Series or an Index."""
    if holds_objects(values.dtype) and values.ndim == getattr(values, "nlevels", 1):
        return inspector.contents_of(np.asarray(values.array))
    if derives_from(type(values), "pandas", "Index"):
        return inspector.contents_of(buffers_of(values))
    is_plain = isinstance(values.dtype, np.dtype)
    return inspector.contents_of(np.asarray(values.array) if is_plain else buffers_of(values.array))


def _table_parts(path: str, table: Any, inspector: Inspector) -> Iterator[Part]:
    index = getattr(table, "index", table)
    is_bare_index = index is table
    if table.ndim == 2:
        columns = [(path + item_step(name), table.iloc[:, at]) for at, name in enumerate(table.columns)]
    else:
        columns = [] if is_bare_index else [(path, table)]
    for name, column in columns:  # those of numbers may lie in one block, so they are merged
        is_of_objects = holds_objects(column.dtype)
        contents = _contents_of(column, inspector)
        yield Part(name if is_of_objects else path, contents, can_move=True, is_column=is_of_objects)
    if size := _hash_table_bytes(index):
        contents = _contents_of(index, inspector)
        contents.sums.hash_table = size
        index_path = path if is_bare_index else f"{path}.index"
        yield Part(index_path, contents, can_move=not holds_objects(index.dtype))


def _is_pickled_as_is(visit: Visit) -> bool:
    while visit.parent is not None:
        visit = visit.parent
        if has_pickling_hooks(type(visit.value)):
            return False
    return True


def _merged(parts: list[Part]) -> list[Part]:
    """Merge the parts whose paths differ only in an index or a key, as for a thousand datasets in a list."""
    groups: dict[tuple[object, ...], list[Part]] = {}
    wildcard_paths = [re.sub(r'\[(\d+|"[^\]]*")\]', "[*]", part.path) for part in parts]
    counts = Counter(wildcard_paths)
    for part, path in zip(parts, wildcard_paths, strict=True):
        path = path if counts[path] > FEW else re.sub(r"\[\d+\]", "[*]", part.path)
        key = path, part.can_move, part.is_column, part.is_pickled_as_is, part.obstacle
        groups.setdefault(key, []).append(part)
    merged = []
    for (common, *_), (first, *others) in groups.items():
        for other in others:
            first.contents.unpicklable = first.contents.unpicklable or other.contents.unpicklable
            first.contents.generator = first.contents.generator or other.contents.generator
            first.contents.sums.add(other.contents.sums)
        merged.append(first._replace(path=str(common)) if others else first)
    return merged


def parts_of(dataset: Any, name: str) -> list[Part]:
    rules = SharingRules(notes_memmaps=False)
    plan = make_plan(dataset, Keep(()), rules, opens_small_dicts=True, should_skip=_is_left_whole)
    inspector, moving = Inspector(), {id(visit.value) for visit in plan.moves}
    for visit in plan.visits.values():
        inspector.set_aside(visit.value)
    parts: list[Part] = []
    left = {id(visit.value) for visit in plan.left}
    # What moves goes first, so that it claims the objects that others lead to as well.
    for key in sorted(plan.visits, key=lambda key: key not in moving):
        visit = plan.visits[key]
        if _is_table(visit.value):
            parts += _table_parts(visit.text(name), visit.value, inspector)
        else:
            is_column = isinstance(visit.value, np.ndarray) and visit.value.dtype.kind == "O"
            contents = inspector.contents_of(visit.value)
            is_pickled_as_is = _is_pickled_as_is(visit)
            if not is_pickled_as_is:  # a holder's hooks are taken to send each buffer once, and no file
                contents.sums.pickled = contents.sums.arrays
                contents.sums.mapped = 0
            can_move = key in moving or library_of(type(visit.value)) == "pyarrow"
            obstacle = why_left(visit) if key in left else ""
            parts.append(Part(visit.text(name), contents, can_move, is_column, is_pickled_as_is, obstacle))
    inspector.close()
    return _merged(parts)
