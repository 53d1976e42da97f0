"""Divides a dataset into the parts that `audit` reports on, as `share` would see them."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from onecopy._codec.kinds import library_of
from onecopy._memory.contents import Contents, Inspector, has_pickling_hooks
from onecopy._sharing.dense import derives_from, holds_objects
from onecopy._sharing.keep import Keep
from onecopy._sharing.leftovers import why_left
from onecopy._sharing.members import Route
from onecopy._sharing.rules import SharingRules
from onecopy._sharing.signs import FEW
from onecopy._sharing.sizes import buffers_of
from onecopy._sharing.survey import Survey
from onecopy._text import item_step

_TEXT_OBJECT = 72


class Part(NamedTuple):
    path: str
    contents: Contents
    can_move: bool
    is_column: bool = False
    is_in_sight: bool = True  # of pickle: no holder has a hook that may leave it out
    obstacle: str = ""  # why share() leaves it


class _Rules(SharingRules):
    def _is_on_a_file(self, array: np.ndarray) -> bool:
        """Without noting memmaps, which would change how they travel."""
        return self._regions.holds(array)


def _is_table(value: object) -> bool:
    return any(derives_from(type(value), "pandas", name) for name in ("DataFrame", "Series", "Index"))


class _Listing(Survey):
    """Notes all that it passes. A table is left whole, because taking it apart would copy it."""

    def __init__(self, root: Any, node_classes: set[type]) -> None:
        self.routes: dict[int, Route] = {}
        super().__init__(root, Keep(()), _Rules(), {}, node_classes)

    def _enter(self, route: Route) -> None:
        self.routes.setdefault(id(route.value), route)
        if type(route.value) is dict and len(route.value) <= FEW:  # so that each part has its name
            self._hold_data.add(id(route.value))
            self._open(route)
        else:
            super()._enter(route)

    def _judge(self, route: Route) -> None:
        self.routes.setdefault(id(route.value), route)
        if not _is_table(route.value) and library_of(type(route.value)) != "pyarrow":
            super()._judge(route)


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


def _is_in_sight(route: Route) -> bool:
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
    listing = _Listing(dataset, set())
    if listing.node_classes:  # it may have opened a small node before it met a large one
        listing = _Listing(dataset, listing.node_classes)
    inspector, moving = Inspector(), {id(route.value) for route in listing.moves}
    for route in listing.routes.values():
        inspector.set_aside(route.value)
    parts: list[Part] = []
    left = {id(route.value) for route in listing.left}
    # What moves goes first, so that it claims the objects that others lead to as well.
    for key, route in sorted(listing.routes.items(), key=lambda entry: entry[0] not in moving):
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
