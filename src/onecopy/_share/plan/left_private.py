"""The warning about large parts that share() had to leave private."""

import warnings
from collections import Counter, deque
from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes import mutability
from onecopy._format.wire.parts import traits_of
from onecopy._format.wire.tags import MAX_DEPTH
from onecopy._format.write.laziness import can_be_lazy, why_no_stand_in
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.deep_size.sizer import Sizer
from onecopy._share.plan.heuristics import (
    has_dict_apart,
    is_cache,
    is_like_a_dataset,
    is_users_container,
    values_of,
)
from onecopy._share.plan.members import Member, Visit
from onecopy._share.plan.reported_sizes import memory_in_c
from onecopy._share.plan.user_code import defaults_of, is_users
from onecopy._share.plan.verdicts import Plan
from onecopy._thresholds import MANY, NOTABLE
from onecopy._util.messages import size_text, stack_level, type_text
from onecopy._util.optional import derives_from
from onecopy.errors import LeftPrivateWarning

_MOST_LINES = 10


class PrivatePart(NamedTuple):
    """A value that stays private, with its rough size in bytes."""

    size: int
    visit: Visit | str  # or its path
    reason: str | None = None  # None leaves it to `why_left`
    is_always_said: bool = False

    def path_and_reason(self, root: str, exact: bool) -> tuple[str, str]:
        if isinstance(self.visit, Visit):
            return self.visit.text(root), self.reason or why_left(self.visit, exact)
        return self.visit, str(self.reason)

    def text(self, root: str, exact: bool) -> str:
        path, reason = self.path_and_reason(root, exact)
        return f"  {path} (about {size_text(self.size)}): {reason}."


class _PlanSizer(Sizer):
    """Leaves the closures of the user's functions out, because their variables have verdicts of their own."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._reads = plan.reads

    def measure(self, obj: Any) -> list[Any]:
        return defaults_of(obj) if self._reads.covers(obj) else super().measure(obj)


class Refusal(NamedTuple):
    """A value that exact=True leaves private, because the program could tell if it moved."""

    value: Any
    path: str
    reason: str
    is_always_said: bool  # whatever its size


def why_out_of_reach(visit: Visit) -> str:
    """Why plain share() leaves what the dataset's code reads from a variable."""
    assert visit.variable is not None
    return (
        f"the dataset's code reads it from {visit.variable.kind}; pass exact=True to move it, or read it "
        "from an attribute of the dataset"
    )


def why_scattered(visit: Visit, exact: bool) -> str:
    """Why a value stays many small objects."""
    is_container = type(visit.value) in (list, tuple, dict)
    if is_container and any(map(is_like_a_dataset, set(map(type, values_of(visit.value))))):
        if exact:
            return "its datasets are too large for records, or other code holds them; join them into fewer"
        return "it is many small datasets; pass exact=True to move them, or join them into one"
    if exact:
        return "it is many small objects that cannot be nodes; use plain classes, or hold them in one list"
    return "it is many small objects that cannot be nodes; pass exact=True, or hold them in one list"


def why_left(visit: Visit, exact: bool = False) -> str:
    """Why a value cannot move, and what to do about it, as a clause for a message."""
    value, cls = visit.value, type(visit.value)
    if explain := adapter_for(cls).why_left:
        return explain(value)
    if visit.member is not None and visit.member.is_part:
        return (
            "its Python objects, such as a column or an index of strings, cannot move; "
            'give those an Arrow dtype, such as "string[pyarrow]"'
        )
    if visit.depth > MAX_DEPTH:
        return f"it is nested more than {MAX_DEPTH:,} levels deep"
    if cls in (str, bytes, bytearray):
        return "a single string cannot be read in part; hold it as a NumPy array of bytes, or split it"
    if (is_users_container(cls) or cls is deque) and (reason := why_no_stand_in(value)):
        return reason
    if exact and is_users_container(cls) and has_dict_apart(value):
        return "other code refers to its __dict__, which could not follow it; delete that reference first"
    if issubclass(cls, (set, frozenset, deque)):
        return f"a {type_text(value)} moves only under exact=True; pass that, or use a list or a dict"
    if can_be_lazy(value) and is_cache(value, Counter(map(type, values_of(value)))):
        return "it is mostly None, like a cache that is being filled; if it is data, pass exact=True"
    if cls is list:
        return "its holder's library needs a real list; hold it as an array or a tensor"
    if issubclass(cls, (list, dict)) and not exact:
        return f"{type_text(value)} may have methods of its own; pass exact=True, or use a plain list or dict"
    if issubclass(cls, (list, tuple, dict)):
        return f"{type_text(value)} may have methods of its own; convert it to a plain list or dict"
    if callable(value) and cls.__module__ in ("builtins", "functools"):
        return "a function holds it; make it an attribute, and read it from there"
    if is_tensor_type(cls):
        return "only dense tensors that need no gradients can move"
    if cls is np.ndarray and can_be_lazy(value):
        return "an array or a column of objects has to stay an ndarray under exact=True; make it a list"
    if issubclass(cls, np.ndarray):
        return "its elements or its class hold more than bytes; keep each field in a plain array"
    if derives_from(cls, "torch.nn", "Module"):
        return "a module's tensors must stay the ones that its optimizer has"
    if adapter_for(cls).size:
        return f"a {type_text(value)} moves only as an item of a list or dict"
    return f"onecopy cannot take a {type_text(value)} apart; onecopy.register can teach it"


def _candidates(plan: Plan) -> Iterator[tuple[Visit, str | None]]:
    """The values that stay, and the containers on libraries' holder classes, each with any known reason."""
    yield from ((visit, why_out_of_reach(visit)) for visit in plan.out_of_reach)
    yield from ((visit, None) for visit in plan.left)
    classes: set[type] = set()
    for visit in plan.holders:
        for cls in set(type(visit.value).__mro__) - classes:
            classes.add(cls)
            for name, value in () if is_users(cls) else vars(cls).items():
                if type(value) in (list, dict, tuple, set, np.ndarray) and not name.startswith("__"):
                    yield (
                        visit.inner(Member(name, True), value),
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


def private_parts(plan: Plan, refusals: Iterable[Refusal], followed: Container[int]) -> list[PrivatePart]:
    """The parts that stay and are worth telling, largest first.

    `followed` has the ids of the values to which every reference is about to follow.
    """
    with closing(_PlanSizer(plan)) as sizer:
        for visit in plan.holders:
            sizer.set_aside(visit.value)
        found = [
            PrivatePart(sizer.sums_of(visit.value).private_bytes, visit, reason)
            for visit, reason in _candidates(plan)
            if id(visit.value) not in followed
        ]
        found += [PrivatePart(sizer.sums_of(each.value).private_bytes, *each[1:]) for each in refusals]
    found += [PrivatePart(size, visit) for size, visit in memory_in_c(plan)]
    found += [PrivatePart(size, visit, why_scattered(visit, plan.exact)) for size, visit in plan.scattered]
    found.sort(key=lambda part: -part.size)
    # Many small parts, one in each of a thousand datasets, are as bad as one large one.
    notable = [part for part in found if part.size >= NOTABLE // 64 or part.is_always_said]
    if sum(part.size for part in notable) < NOTABLE:
        notable = [part for part in notable if part.is_always_said]
    return notable


def warn_of_private_parts(
    plan: Plan, root: str, refusals: Iterable[Refusal] = (), followed: Container[int] = ()
) -> None:
    if not (notable := private_parts(plan, refusals, followed)):
        return
    lines = [part.text(root, plan.exact) for part in notable[:_MOST_LINES]]
    if rest := notable[_MOST_LINES:]:
        lines.append(f"  {len(rest):,} more parts (about {size_text(sum(part.size for part in rest))}).")
    heading = "share() left these parts private, so each worker may copy them:"
    ending = "Name an attribute or a variable in keep= to leave it without this warning."
    warnings.warn("\n".join([heading, *lines, ending]), LeftPrivateWarning, stack_level())
