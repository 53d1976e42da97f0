"""The warning about large parts that share() had to leave private."""

import sys
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from onecopy._format.wire.tags import MAX_DEPTH
from onecopy._format.write.store_writer import can_be_lazy
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.deep_size.sizer import Sizer, private_bytes
from onecopy._share.plan.heuristics import is_cache, values_of
from onecopy._share.plan.members import Member, Visit
from onecopy._share.plan.planner import Plan
from onecopy._thresholds import NOTABLE
from onecopy._util.messages import size_text, stack_level, type_text
from onecopy._util.optional import derives_from
from onecopy.errors import LeftPrivateWarning

_SCATTERED = "it is many small objects that cannot be nodes; use plain classes, or hold them in one list"
_MOST_LINES = 10


def why_left(route: Visit) -> str:
    value, cls = route.value, type(route.value)
    if route.member is not None and route.member.is_part:
        return "it is the part of that object that is Python objects, such as an index of strings"
    if route.depth > MAX_DEPTH:
        return f"it is nested more than {MAX_DEPTH:,} levels deep"
    if cls in (str, bytes, bytearray):
        return "a single string cannot be read in part; hold it as a NumPy array of bytes, or split it"
    if issubclass(cls, (set, frozenset, deque)):
        return f"there is no shared {type_text(value)}; use a list, or a dict with these keys"
    if can_be_lazy(value) and is_cache(value, Counter(map(type, values_of(value)))):
        return "it is mostly None, like a cache that is being filled; if it is data, share it by itself first"
    if cls is list:
        return "its holder's library needs a real list; hold it as an array or a tensor"
    if issubclass(cls, (list, tuple, dict)):
        return f"{type_text(value)} may have methods of its own; convert it to a plain list or dict"
    if callable(value) and cls.__module__ in ("builtins", "functools"):
        return "a function holds it; make it an attribute, and read it from there"
    if is_tensor_type(cls):
        return "only dense tensors that need no gradients can move"
    if issubclass(cls, np.ndarray):
        return "its elements or its class hold more than bytes; keep each field in a plain array"
    if derives_from(cls, "torch.nn", "Module"):
        return "a module's tensors must stay the ones that its optimizer has"
    if adapter_for(cls).size:
        return f"a {type_text(value)} moves only as an item of a list or dict"
    return f"onecopy cannot take a {type_text(value)} apart; onecopy.register can teach it"


def _candidates(left: list[Visit], holders: list[Visit]) -> Iterator[tuple[Visit, str | None]]:
    yield from ((route, None) for route in left)
    classes: set[type] = set()
    for route in holders:
        for cls in set(type(route.value).__mro__) - classes:
            classes.add(cls)
            for name, value in vars(cls).items():
                if type(value) in (list, dict, tuple, set, np.ndarray) and not name.startswith("__"):
                    yield (
                        Visit(value, Member(name, True), route),
                        "it belongs to the class; set it on the instance",
                    )


def warn_of_leftovers(plan: Plan, root: str) -> None:
    left, holders, scattered = plan.left, plan.holders, plan.scattered
    with closing(Sizer()) as sizer:
        for route in holders:
            sizer.set_aside(route.value)
        candidates = _candidates(left, holders)
        found = [(private_bytes(sizer.sums_of(route.value)), route, reason) for route, reason in candidates]
    found += [
        (sys.getsizeof(route.value, 0), route, None) for route in holders if _holds_memory_in_c(route.value)
    ]
    found += [(size, route, _SCATTERED) for size, route in scattered]
    found.sort(key=lambda entry: -entry[0])
    # Many small parts, one in each of a thousand datasets, are as bad as one large one.
    notable = [entry for entry in found if entry[0] >= NOTABLE // 64]
    if sum(size for size, _, _ in notable) < NOTABLE:
        return
    lines = [
        f"  {route.text(root)} (about {size_text(size)}): {reason or why_left(route)}."
        for size, route, reason in notable[:_MOST_LINES]
    ]
    if rest := notable[_MOST_LINES:]:
        lines.append(f"  {len(rest):,} more parts (about {size_text(sum(size for size, _, _ in rest))}).")
    heading = "share() left these parts private, so each worker may copy them:"
    ending = "Name an attribute in keep= to leave it without this warning."
    warnings.warn("\n".join([heading, *lines, ending]), LeftPrivateWarning, stack_level())


def _holds_memory_in_c(holder: Any) -> bool:
    """A class that says its own size may hold more than its attributes."""
    cls: Any = type(holder)
    return cls.__sizeof__ is not object.__sizeof__
