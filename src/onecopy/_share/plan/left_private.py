"""The warning about large parts that share() had to leave private."""

import sys
import warnings
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes import mutability
from onecopy._format.wire.parts import traits_of
from onecopy._format.wire.tags import MAX_DEPTH
from onecopy._format.write.store_writer import can_be_lazy
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.deep_size.sizer import Sizer
from onecopy._share.plan.heuristics import is_cache, values_of
from onecopy._share.plan.members import Member, Visit
from onecopy._share.plan.planner import Plan
from onecopy._thresholds import MANY, NOTABLE
from onecopy._util.messages import size_text, stack_level, type_text
from onecopy._util.optional import derives_from
from onecopy.errors import LeftPrivateWarning

_SCATTERED = "it is many small objects that cannot be nodes; use plain classes, or hold them in one list"
_MOST_LINES = 10


class _PrivatePart(NamedTuple):
    """A value that stays private, with its rough size in bytes."""

    size: int
    visit: Visit | str  # or its path
    reason: str | None = None  # None leaves it to `why_left`
    is_always_said: bool = False

    def text(self, root: str) -> str:
        path, reason = self.visit, self.reason
        if isinstance(self.visit, Visit):
            path, reason = self.visit.text(root), reason or why_left(self.visit)
        return f"  {path} (about {size_text(self.size)}): {reason}."


class Refusal(NamedTuple):
    """A value that exact=True leaves private, because the program could tell if it moved."""

    value: Any
    path: str
    reason: str
    is_always_said: bool  # whatever its size


def why_left(visit: Visit) -> str:
    """Why a value cannot move, and what to do about it, as a clause for a message."""
    value, cls = visit.value, type(visit.value)
    if explain := adapter_for(cls).why_left:
        return explain(value)
    if visit.member is not None and visit.member.is_part:
        return "it is the part of that object that is Python objects, such as an index of strings"
    if visit.depth > MAX_DEPTH:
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
    if cls is np.ndarray and can_be_lazy(value):
        return "under exact=True an array of objects has to stay an ndarray; make it a list"
    if issubclass(cls, np.ndarray):
        return "its elements or its class hold more than bytes; keep each field in a plain array"
    if derives_from(cls, "torch.nn", "Module"):
        return "a module's tensors must stay the ones that its optimizer has"
    if adapter_for(cls).size:
        return f"a {type_text(value)} moves only as an item of a list or dict"
    return f"onecopy cannot take a {type_text(value)} apart; onecopy.register can teach it"


def _candidates(left: list[Visit], holders: list[Visit]) -> Iterator[tuple[Visit, str | None]]:
    """The values that were left, and the containers on the holders' classes, each with any known reason."""
    yield from ((visit, None) for visit in left)
    classes: set[type] = set()
    for visit in holders:
        for cls in set(type(visit.value).__mro__) - classes:
            classes.add(cls)
            for name, value in vars(cls).items():
                if type(value) in (list, dict, tuple, set, np.ndarray) and not name.startswith("__"):
                    yield (
                        Visit(value, Member(name, True), visit),
                        "it belongs to the class; set it on the instance",
                    )


def refusal_of_live_parts(referenced: list[object], unstorable: list[object], root: str) -> list[Refusal]:
    """The objects that records hold by reference because they cannot be stored, as one part."""
    ids = set(map(id, referenced))
    live = [obj for obj in unstorable if id(obj) in ids and traits_of(obj).mutability != mutability.IMMUTABLE]
    if not live:
        return []
    name, count = Counter(map(type_text, live)).most_common(1)[0]
    reason = "they cannot be rebuilt whole; onecopy.register can vouch for a class"
    return [Refusal(live, f"{count:,} {name} objects in the records of {root}", reason, len(live) >= MANY)]


def warn_of_private_parts(
    plan: Plan, root: str, refusals: Iterable[Refusal] = (), followed: Container[int] = ()
) -> None:
    """`followed` has the ids of the values to which every reference is about to follow."""
    with closing(Sizer()) as sizer:
        for visit in plan.holders:
            sizer.set_aside(visit.value)
        found = [
            _PrivatePart(sizer.sums_of(visit.value).private_bytes, visit, reason)
            for visit, reason in _candidates(plan.left, plan.holders)
            if id(visit.value) not in followed
        ]
        found += [_PrivatePart(sizer.sums_of(each.value).private_bytes, *each[1:]) for each in refusals]
    found += [
        _PrivatePart(sys.getsizeof(visit.value, 0), visit)
        for visit in plan.holders
        if _holds_memory_in_c(visit.value)
    ]
    found += [_PrivatePart(size, visit, _SCATTERED) for size, visit in plan.scattered]
    found.sort(key=lambda part: -part.size)
    # Many small parts, one in each of a thousand datasets, are as bad as one large one.
    notable = [part for part in found if part.size >= NOTABLE // 64 or part.is_always_said]
    if sum(part.size for part in notable) < NOTABLE:
        notable = [part for part in notable if part.is_always_said]
    if not notable:
        return
    lines = [part.text(root) for part in notable[:_MOST_LINES]]
    if rest := notable[_MOST_LINES:]:
        lines.append(f"  {len(rest):,} more parts (about {size_text(sum(part.size for part in rest))}).")
    heading = "share() left these parts private, so each worker may copy them:"
    ending = "Name an attribute in keep= to leave it without this warning."
    warnings.warn("\n".join([heading, *lines, ending]), LeftPrivateWarning, stack_level())


def _holds_memory_in_c(holder: Any) -> bool:
    """Whether its class reports its own size, and so may hold more than its attributes."""
    cls: Any = type(holder)
    return cls.__sizeof__ is not object.__sizeof__
