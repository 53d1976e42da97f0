"""share(): survey the object, write what moves into one segment, and swap it in."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar, overload

import numpy as np

from onecopy._codec.shared_dict import SharedDict
from onecopy._codec.shared_list import SharedList
from onecopy._codec.store import Store
from onecopy._codec.writer import Writer, can_be_lazy
from onecopy._segment.room import allow_growth
from onecopy._segment.segment import draft
from onecopy._sharing import heap
from onecopy._sharing.dense import Dense, as_dense, is_array_type
from onecopy._sharing.keep import Keep
from onecopy._sharing.rules import SharingRules
from onecopy._sharing.survey import BULKY, Survey, survey

_T = TypeVar("_T")
_K = TypeVar("_K")


@overload
def share(obj: list[_T], *, keep: str | Iterable[str] = ()) -> SharedList[_T]: ...  # type: ignore[overload-overlap]
@overload
def share(obj: dict[_K, _T], *, keep: str | Iterable[str] = ()) -> SharedDict[_K, _T]: ...  # type: ignore[overload-overlap]
@overload
def share(obj: _T, *, keep: str | Iterable[str] = ()) -> _T: ...
def share(obj: Any, *, keep: str | Iterable[str] = ()) -> Any:
    """Move the bulk of `obj` to shared memory, where every process reads one copy.

    A dataset or any other instance has its large attributes swapped in place, and is returned. A list,
    dict, array or tensor is left as it is, and its shared form is returned. `keep` names attributes to
    leave private and writable. If this raises, nothing has changed.

    >>> rows = share([{"id": 1, "tags": ["a"]}, {"id": 2, "tags": []}])
    >>> rows[0]["tags"].append("b")  # each read is a fresh copy
    >>> rows[0]
    {'id': 1, 'tags': ['a']}
    """
    rules = SharingRules()
    plan = survey(obj, Keep(keep), rules)
    if not plan.moves:
        return obj
    shared, size = _store(plan, obj, rules)
    result = plan.links.replace(obj, shared, lambda owner: id(owner) in plan.given)
    if size >= BULKY:
        heap.trim_soon(sys._getframe(1))
    return result


def _bulky_state(dense: Dense) -> dict[str, np.ndarray]:
    """Large arrays among an array's own attributes, such as a mask."""
    state = dense.state or {}
    return {
        name: value
        for name, value in state.items()
        if type(value) is np.ndarray and value.nbytes >= BULKY and as_dense(value) is not None
    }


def _store(plan: Survey, root: Any, rules: SharingRules) -> tuple[dict[int, Any], int]:
    """The shared form of each value that moves, by the original's id, and the segment's size."""
    is_data = can_be_lazy(root) or isinstance(root, tuple) or is_array_type(type(root))
    arrays = {id(route.value): as_dense(route.value) for route in plan.moves}
    with draft() as started:
        writer = Writer(started.fd, allow_growth, rules)
        # A record that points back at its dataset must find the dataset, and not a copy of it.
        holders = plan.links.ancestors(set(arrays), lambda owner: id(owner) not in plan.given).values()
        for obj in (*plan.kept.values(), *plan.datasets, *holders):
            writer.leave(obj)
        positions = []
        for route in plan.moves:
            name = route.text("data" if is_data else "dataset")
            dense = arrays[id(route.value)]
            for part in [route.value] if dense is None else [dense.array, *_bulky_state(dense).values()]:
                positions.append(writer.add(part, name))
        live, constants = writer.finish()
        segment = started.seal()
    opened = iter(Store(segment.buffer, segment, live, constants).roots(positions))
    shared = {}
    for key, dense in arrays.items():
        shared[key] = next(opened)
        if dense is not None:
            if moved := {name: next(opened) for name in _bulky_state(dense)}:
                dense = dense._replace(state={**(dense.state or {}), **moved})
            shared[key] = dense.over(shared[key])
    return shared, segment.size
