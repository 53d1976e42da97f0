"""Divides a dataset into the parts that `audit` reports on, as `share` would see them."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from onecopy._doctor.audit.contents import Contents, Inspector, has_pickling_hooks
from onecopy._doctor.audit.fates import Fate, Judged
from onecopy._doctor.audit.tables import is_left_whole, is_table, table_parts
from onecopy._share.plan.members import Visit
from onecopy._thresholds import FEW
from onecopy._util.optional import derives_from


class Part(NamedTuple):
    """One value in a dataset, or a group of like values, with what it holds."""

    path: str
    contents: Contents
    plain: Fate
    exact: Fate
    is_column: bool = False
    is_pickled_as_is: bool = True  # it travels with the dataset, and no holder's hook may leave it out
    is_variable: bool = False  # a spawned worker does not get it, and builds its own by import
    is_index: bool = False
    is_whole: bool = False  # whether it is of a value whose size the planner has not judged

    def fate(self, state: str) -> Fate:
        """`state` is "shared" or "exact", as in the projections."""
        return self.exact if state == "exact" else self.plain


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
        groups.setdefault((path, *part[2:]), []).append(part)
    merged = []
    for (common, *_), (first, *others) in groups.items():
        for other in others:
            first.contents.add(other.contents)
        is_one_path = all(other.path == first.path for other in others)
        merged.append(first if is_one_path else first._replace(path=str(common)))
    return merged


def _parts_in(judged: Judged, name: str, inspector: Inspector) -> Iterator[Part]:
    visit, path = judged.visit, judged.named_by.text(name)
    fates = judged.plain, judged.exact
    if is_table(visit.value):
        for at, each in enumerate(table_parts(visit.value, inspector)):
            step, contents, is_column, obstacle, is_index = each
            contents.rebuilt = 0 if at else judged.rebuilt
            plain, exact = (
                Fate(not obstacle, obstacle, contents.lookup > 0) if fate.moves else fate for fate in fates
            )
            travel = visit.variable is None, judged.is_variable
            yield Part(path + step, contents, plain, exact, is_column, *travel, is_index, is_whole=True)
        return
    contents = inspector.contents_of(visit.value)
    is_pickled_as_is = visit.variable is None and _is_pickled_as_is(visit)
    if (
        not is_pickled_as_is
    ):  # a holder's hooks, or an import, are taken to make each buffer once, and no file
        contents.sums.pickled = contents.sums.arrays
        contents.sums.mapped = 0
    if visit.variable is not None:
        contents.sums.pickled += contents.sums.tensors
        contents.sums.storages = contents.sums.dicts = 0
    contents.rebuilt = judged.rebuilt
    is_column = isinstance(visit.value, np.ndarray) and visit.value.dtype.kind == "O"
    is_whole = is_left_whole(visit.value)
    yield Part(path, contents, *fates, is_column, is_pickled_as_is, judged.is_variable, is_whole=is_whole)


def parts_of(wanted: list[Judged], everything: list[Any], name: str) -> list[Part]:
    """Measure the `wanted` values. Each object counts once, and no walk passes through `everything`."""
    with closing(Inspector()) as inspector:
        for value in everything:
            inspector.set_aside(value)
            if derives_from(type(value), "datasets.table", "Table"):  # its batches are slices of its table
                inspector.set_aside(vars(value).get("_batches"))
        return _merged([part for judged in wanted for part in _parts_in(judged, name, inspector)])
