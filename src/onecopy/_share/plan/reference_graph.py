"""Records which objects refer to which during a walk, so that some of them can be replaced afterwards."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from onecopy._share.adapters.base import TakenApart
from onecopy._share.adapters.registry import take_apart
from onecopy._share.plan.members import Member, members, replace_keys, set_member, shallow_copy, tuple_like


class ReferenceGraph:
    """For each object that a walk has met, the owners that have it as a member. All keys are ids."""

    def __init__(self, take_apart: Callable[[Any], TakenApart | None] = take_apart) -> None:
        self._take_apart = take_apart
        self._referrers: dict[int, list[tuple[Any, Member, Any]]] = {}
        self._keyed: dict[int, list[Any]] = {}  # the dicts and sets that have an object as a key
        self._taken_apart: dict[int, TakenApart] = {}

    def add(self, owner: object, member: Member, value: object) -> None:
        self._referrers.setdefault(id(value), []).append((owner, member, value))

    def add_key(self, owner: object, key: object) -> None:
        """Note a key of a dict or an item of a set. It is replaced only in a copy of its owner."""
        self._keyed.setdefault(id(key), []).append(owner)

    def take_apart(self, obj: Any) -> bool:
        """Let an adapter say what the members of `obj` are. Returns whether one did."""
        taken = self._take_apart(obj)
        if taken is not None:
            self._taken_apart[id(obj)] = taken
        return taken is not None

    def take_apart_keys(self, container: Any) -> None:
        """Treat a dict's keys or a set's items as members, so that they can be replaced too."""
        if isinstance(container, (set, frozenset)):
            cls = type(container)
            self._taken_apart[id(container)] = TakenApart(lambda *items: cls(items), tuple(container))
            return
        empty = copy.copy(container)  # the container's reference count must not include `rebuild`
        empty.clear()

        def rebuild(*flat: Any) -> Any:
            rebuilt = copy.copy(empty)
            for key, value in zip(flat[::2], flat[1::2], strict=True):
                rebuilt[key] = value
            return rebuilt

        keys_and_values = tuple(part for item in container.items() for part in item)
        self._taken_apart[id(container)] = TakenApart(rebuild, keys_and_values)

    def members(self, obj: Any) -> Iterator[tuple[Member, Any]]:
        if id(obj) not in self._taken_apart:
            return members(obj)
        parts = self._taken_apart[id(obj)].parts
        return ((Member(index, is_attribute=False, is_part=True), part) for index, part in enumerate(parts))

    def parts(self) -> set[int]:
        """The ids of all that has been taken out of objects."""
        return {id(part) for taken in self._taken_apart.values() for part in taken.parts}

    def count_owners(self, key: int) -> int:
        return len(self._referrers.get(key, ()))

    def own_references(self) -> Iterator[int]:
        """The id of each object that the graph itself refers to, once for each reference."""
        for edges in self._referrers.values():
            for owner, _, value in edges:
                yield from (id(owner), id(value))
        for taken in self._taken_apart.values():
            yield from map(id, taken.parts)

    def is_rebuilt(self, owner: object) -> bool:
        """Whether `owner` cannot be edited in place, and so must be made again to replace a member."""
        return issubclass(type(owner), tuple) or id(owner) in self._taken_apart

    def ancestors(self, ids: set[int], wanted: Callable[[Any], bool] = lambda _: True) -> dict[int, Any]:
        """The objects that lead to these ids, by id. The search passes through `wanted` owners only."""
        found: dict[int, Any] = {}
        pending = list(ids)
        while pending:
            key = pending.pop()
            for owner in chain((edge[0] for edge in self._referrers.get(key, ())), self._keyed.get(key, ())):
                if id(owner) not in found and wanted(owner):
                    found[id(owner)] = owner
                    pending.append(id(owner))
        return found

    def copy_owners(self, ids: set[int], must_copy: Callable[[Any], bool]) -> dict[int, Any]:
        """Copies of the owners of these objects that may not be edited in place, by the originals' ids."""
        owners = self.ancestors(ids, lambda owner: self.is_rebuilt(owner) or must_copy(owner))
        return {key: shallow_copy(owner) for key, owner in owners.items() if not self.is_rebuilt(owner)}

    def replace(self, root: Any, new: dict[int, Any], stale: dict[int, Any] | None = None) -> Any:
        """Put each new object where the old one of that id was, all or none, and return the root.

        `stale` objects were taken apart, and are rebuilt even if none of their parts is new.
        """
        new, stale = dict(new), stale or {}
        self._rebuild(self.ancestors({*new, *stale}, self.is_rebuilt) | stale, new)
        edits = [
            (new.get(id(owner), owner), member, old)
            for key in new
            for owner, member, old in self._referrers.get(key, ())
            if member.is_attribute or not self.is_rebuilt(owner)
        ]
        try:
            for owner, member, old in edits:
                set_member(owner, member, new[id(old)])
        except BaseException:
            for owner, member, old in edits:
                with suppress(Exception):
                    set_member(owner, member, old)
            raise
        rekeyed = {id(owner) for key in self._keyed.keys() & new.keys() for owner in self._keyed[key]}
        for key in rekeyed:
            replace_keys(new[key], new)
        return new.get(id(root), root)

    def _rebuild(self, waiting: dict[int, Any], new: dict[int, Any]) -> None:
        """Rebuild each `waiting` object from its new members, innermost first, and add it to `new`."""
        pending, entered = list(waiting.values()), set()
        while pending:
            old = pending[-1]
            taken = self._taken_apart.get(id(old))
            items = old if taken is None else taken.parts  # what no adapter took apart is a tuple
            if id(old) not in entered:
                entered.add(id(old))
                pending += [item for item in items if id(item) in waiting and id(item) not in entered]
            elif id(pending.pop()) not in new:
                items = [new.get(id(item), item) for item in items]
                new[id(old)] = tuple_like(old, items) if taken is None else taken.rebuild(*items)
