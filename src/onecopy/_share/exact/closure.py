"""Settles what moves under exact=True, so that every object stays one object.

A value can move only if each outside reference to it can be given the shared one, which its reference
count shows. Outside containers of its records, and outside views of its arrays, have to move with it. Each
round plans, counts and searches, and then either adds such values, or refuses those that cannot be followed.
It ends when nothing changes.
"""

import gc
import sys
from collections import Counter
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

from onecopy._format.lazy.store import Store
from onecopy._format.pytypes import mutability
from onecopy._format.read.ledger import ledger_of
from onecopy._format.wire.parts import traits_of
from onecopy._format.write.census import Census
from onecopy._format.write.laziness import can_be_lazy
from onecopy._format.write.store_writer import identity_keys
from onecopy._format.write.weigher import Weigher
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.exact.patches import Patches
from onecopy._share.exact.rules import ExactRules
from onecopy._share.exact.switch import Switch
from onecopy._share.exact.views import Views, hidden_references, is_movable_array
from onecopy._share.plan import outside
from onecopy._share.plan.heuristics import length_of, values_of
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import Refusal
from onecopy._share.plan.outside import Reference, Survey
from onecopy._share.plan.planner import make_plan
from onecopy._share.plan.variables import arguments_held_by_calls
from onecopy._share.plan.verdicts import Plan
from onecopy._thresholds import FEW, HELD_OUTSIDE, MANY
from onecopy._util.messages import type_text

_SAMPLES = 64  # of the records that are held outside, whose containers are looked for
# To share()'s argument: from the Closure, three frames and, before Python 3.11, their callers' stacks.
_CALL_REFERENCES = 4 if sys.version_info >= (3, 11) else 7


class Settled(NamedTuple):
    """What is to be written. The plan's graph has the outside references too."""

    plan: Plan
    roots: list[tuple[Any, str]]  # each value that moves, and its name
    census: Census
    refusals: list[Refusal]
    are_roots_viewed: bool  # whether records have arrays that overlap a root


class Closure:
    """What the rounds of one call of share() have learnt so far."""

    def __init__(self, obj: Any, keep: Keep, caller: FrameType, root_name: str) -> None:
        self.obj, self.keep, self.caller, self.root_name = obj, keep, caller, root_name
        self.switch = Switch()
        self.rules = ExactRules(self.switch.new_home)
        self.patches = Patches(Weigher(self.rules))
        self.added: dict[int, Any] = {}  # outside values that move too, or tuples that are made again
        # The values whose reference counts prove nothing, because a running call or C code refers to them.
        self.unchecked = {id(obj), *arguments_held_by_calls(caller)}
        self.refused: dict[int, Any] = {}
        self.reasons: dict[int, str] = {}  # why each of those stays
        self.refusals: list[Refusal] = []
        self.node_classes: set[type] = set()
        self.of_holders: set[int] = set()  # the containers whose datasets could not move as records
        self.has_collected = False

    def settle(self) -> Settled:
        self._prepare()
        while (settled := _Round(self).run()) is None:
            pass
        return settled

    def plan(self) -> Plan:
        return make_plan(
            self.obj,
            self.keep,
            self.rules,
            exact=True,
            refused=self.refused,
            node_classes=self.node_classes,
            of_holders=self.of_holders,
        )

    def _prepare(self) -> None:
        """Find what is shared already: to switch it, or to gather its edits."""
        values = [visit.value for visit in self.plan().visits.values()]
        self.switch.add(values)
        self.patches.gather_from(values)


class _Round:
    """One plan, census and search. No variable may hold a followed value while the census counts."""

    def __init__(self, closure: Closure) -> None:
        self._closure = closure
        self._plan = closure.plan()
        self._is_changed = False
        # What is replaced, by id: the values that move, and the owners that are made again around them.
        self._followed: dict[int, Any] = {}
        self._moving: set[int] = set()
        self._parts: set[int] = set()  # what adapters have taken out of objects, which C code refers to
        self._patches = {id(ledger.patch) for ledger in closure.patches.ledgers}
        self._list_followed()
        self._census = Census(hidden_references)

    def _list_followed(self) -> None:
        closure, plan = self._closure, self._plan
        self._followed |= {id(visit.value): visit.value for visit in plan.moves}
        self._followed |= {key: value for key, value in closure.added.items() if not _is_tuple_owner(value)}
        self._followed |= {id(ledger.patch): ledger.patch for ledger in closure.patches.ledgers}
        self._moving = set(self._followed)
        self._followed |= plan.graph.ancestors(self._moving, plan.graph.is_rebuilt) | closure.added
        self._parts = plan.graph.parts()

    def run(self) -> Settled | None:
        """The result, or None if there has to be another round."""
        own = self._count()
        if self._gather_edits():
            return None
        census, closure = self._census, self._closure
        views = Views(census, closure.rules, self._moving)
        held = [obj for obj in census.held if not is_array_type(type(obj))]
        sample = held[:: len(held) // _SAMPLES + 1] if len(held) >= HELD_OUTSIDE else []
        is_quick = not views.may_overlap and not sample
        found = self._search(sample, with_arrays=views.may_overlap, is_quick=is_quick)
        if is_quick and (self._may_have_missed(found, own) or self._unfollowed(found, own, views)):
            found = self._search(sample, with_arrays=False, is_quick=False)
        self._add_held(held)
        self._add_containers(sample, found)
        self._add_tuples(found)
        self._add_views(views, found)
        if not self._is_changed:
            self._refuse_unfollowed(self._unfollowed(found, own, views))
        if not self._is_changed:
            self._refuse_mostly_live(found)
        return None if self._is_changed else self._settled(found, views)

    def _count(self) -> Counter[int]:
        """Take the census. Returns how many references to each followed value are onecopy's own."""
        plan, closure, census = self._plan, self._closure, self._census
        outside.settle_frames(closure.caller)
        census.leave(visit.value for key, visit in plan.visits.items() if key not in self._followed)
        census.leave([*plan.kept.values(), *closure.refused.values(), *self._identity_keys()])
        own = plan.own_references()
        own.update(closure.added.keys())
        census.count(self._followed, self._moving, {key for key in self._parts if self._is_array(key)})
        return own

    def _identity_keys(self) -> list[object]:
        """The keys that equal only themselves, of the dicts and sets that move. No lookup finds a copy."""
        moving = (self._followed[key] for key in self._moving)
        mappings = [value for value in moving if issubclass(type(value), (dict, set, frozenset))]
        classes = self._plan.node_classes
        return [key for mapping in mappings for key in identity_keys(mapping) if type(key) not in classes]

    def _is_array(self, key: int) -> bool:
        return is_array_type(type(self._followed.get(key)))

    def _gather_edits(self) -> bool:
        """Gather the records of other exact stores, if the data holds many. They can then move with it."""
        held = self._census.held
        ledgers = (
            [ledger_of(obj) for obj in held[:: len(held) // _SAMPLES + 1]]
            if len(held) >= HELD_OUTSIDE
            else []
        )
        stores = {ledger.source for ledger in ledgers if ledger is not None}
        return sum(self._closure.patches.gather(store) for store in stores if type(store) is Store) > 0

    def _search(self, sample: list[Any], *, with_arrays: bool, is_quick: bool) -> Survey:
        plan, census = self._plan, self._census
        closed = {
            key for key, value in self._followed.items() if key in self._moving or not _is_tuple_owner(value)
        }
        starts = [visit.value for visit in plan.visits.values()]
        starts += [*plan.kept.values(), *census.held, *census.unstorable, *census.guarded]
        wanted = {*self._followed, *map(id, sample)}
        return outside.survey(
            self._closure.caller, starts, wanted, closed, with_arrays=with_arrays, is_quick=is_quick
        )

    def _may_have_missed(self, found: Survey, own: Counter[int]) -> bool:
        """Whether an unchecked value has more references than were found, be they only a call's."""
        closure = self._closure
        return any(
            sys.version_info >= (3, 14)  # a call may borrow its arguments, which are then not counted
            or self._census.references(key)[1] - own[key] - len(found.references[key])
            != (_CALL_REFERENCES if key == id(closure.obj) else 0)
            for key in closure.unchecked & self._followed.keys()
        )

    def _add(self, value: Any) -> bool:
        """Follow one more value, unless it has to stay. Returns whether it is followed."""
        key = id(value)
        if key in self._plan.kept or key in self._closure.refused or key in self._closure.of_holders:
            return False
        if key not in self._followed:
            self._closure.added[key], self._is_changed = value, True
        return True

    def _add_held(self, held: list[Any]) -> None:
        """Add the large parts and the nodes that outside code refers to, which would stay private."""
        weigher = Weigher(self._closure.rules)
        for visit in self._plan.holders:
            weigher.set_aside(visit.value)
        instances = 0
        for obj in held:
            if can_be_lazy(obj, exact=True):
                if length_of(obj) >= MANY:
                    self._add(obj)
            elif type(obj) in self._plan.node_classes:
                self._add(obj)
            elif (instances := instances + 1) <= _SAMPLES and weigher.is_graph(obj, False) and self._add(obj):
                self._closure.node_classes.add(type(obj))

    def _add_containers(self, sample: list[Any], found: Survey) -> None:
        """Add the outside containers of many of the records, as `rows` has for `Data(rows[:n])`."""
        counts: Counter[int] = Counter()
        containers: dict[int, Any] = {}
        for obj in sample:
            around = {
                id(container): container
                for reference in found.references[id(obj)]
                if (container := _container_of(reference.owner, reference.outer)) is not None
            }
            counts.update(around.keys())
            containers |= around
        for key, count in counts.items():
            if 8 * count >= len(sample):
                self._add(containers[key])

    def _add_tuples(self, found: Survey) -> None:
        for key in self._followed.keys() - self._patches:
            for reference in found.references[key]:
                is_in_tuple = _is_tuple_owner(reference.owner) and reference.member is not None
                if is_in_tuple and self._add(reference.owner) and key in self._closure.unchecked:
                    self._closure.unchecked.add(id(reference.owner))  # it may be a call's arguments

    def _add_views(self, views: Views, found: Survey) -> None:
        for group in views.groups(found.arrays):
            if group.is_small:
                views.leave(group)
                continue
            stuck = [each for each in group.outside if not self._can_add_array(each.value)]
            if stuck:
                views.leave(group)
                reason = f"it has memory in common with a {type_text(stuck[0].value)} that cannot move"
                if why := self._closure.reasons.get(id(stuck[0].value)):
                    reason += f" ({why})"
                self._refuse_unfollowed(dict.fromkeys(group.roots, reason), is_sure=True)
                continue
            for value, parent, outer in group.outside:
                container = _container_of(parent, outer) if len(group.outside) > MANY else None
                if container is None or not self._add(container):
                    self._add(value)
                    if not self._parts.isdisjoint(group.roots):
                        self._closure.unchecked.add(id(value))

    def _can_add_array(self, value: Any) -> bool:
        return (
            is_movable_array(value)
            and id(value) not in self._plan.kept
            and id(value) not in self._closure.refused
        )

    def _unfollowed(self, found: Survey, own: Counter[int], views: Views) -> dict[int, str]:
        """The followed values that have a reference which cannot be changed, by id, each with the reason."""
        reasons, unseen = {}, {}
        for key in self._followed.keys() - self._patches:
            inside, others = self._census.references(key)
            references = found.references[key]
            if stuck := [each for each in references if not self._can_set(each)]:
                reasons[key] = f"{stuck[0].text()} refers to it, and cannot be given the shared one"
            elif key in self._closure.unchecked:
                if _is_being_iterated(self._followed[key]):
                    reasons[key] = "a loop over it is running; share it after that"
            elif key not in self._parts:
                is_whole = key in self._moving or not inside
                unseen[key] = others - own[key] - len(references) if is_whole else inside
        for key in views.unexplained({key: count for key, count in unseen.items() if count}):
            reasons[key] = (
                "a running call or loop, another thread or C code refers to it; share it after that"
            )
        return reasons

    def _can_set(self, reference: Reference) -> bool:
        is_in_tuple = issubclass(type(reference.owner), tuple) and id(reference.owner) not in self._followed
        return reference.member is not None and not is_in_tuple

    def _refuse_unfollowed(self, reasons: dict[int, str], is_sure: bool = False) -> None:
        closure = self._closure
        if reasons and not is_sure and not closure.has_collected:  # the references may be garbage
            closure.has_collected = self._is_changed = True
            gc.collect()
            return
        for key, reason in reasons.items():
            self._refuse(key, reason, is_always_said=True)

    def _refuse_mostly_live(self, found: Survey) -> None:
        """Leave the collections of which little could be stored."""
        for key in self._moving - self._patches - ({id(self._closure.obj)} - self._plan.of_datasets):
            value = self._followed[key]
            if can_be_lazy(value, exact=True):
                length = length_of(value)
                sample = list(islice(values_of(value), 0, None, length // _SAMPLES + 1))
                live = [item for item in sample if self._census.is_live(item) and _is_mutable(item)]
                if 2 * len(live) > len(sample) > 0:
                    self._refuse(key, self._why_live(live[len(live) // 2], found), length >= MANY)

    def _why_live(self, record: Any, found: Survey) -> str:
        if any(record is each for each in (*self._census.unstorable, *self._census.guarded)):
            return f"a {type_text(record)} cannot be rebuilt whole; onecopy.register can vouch for its class"
        return "other code refers to its records, through something that cannot move; delete that first"

    def _refuse(self, key: int, reason: str, is_always_said: bool) -> None:
        closure, visit = self._closure, self._plan.visits.get(key)
        if key in self._plan.of_datasets and key not in closure.of_holders:  # their parts may still move
            closure.of_holders.add(key)
            closure.added.clear()  # the outside lists of the same datasets need not move either
            self._is_changed = True
            return
        while visit is not None and visit.parent is not None and id(visit.value) in self._parts:
            visit = visit.parent  # an adapter gives new parts each time, so their owner has to stay
        value = self._followed[key] if visit is None else visit.value
        if id(value) not in closure.refused:
            closure.refused[id(value)], self._is_changed = value, True
            closure.reasons[id(value)] = reason
            closure.added.pop(id(value), None)
            if visit is not None:
                closure.refusals.append(Refusal(value, visit.text(closure.root_name), reason, is_always_said))

    def _settled(self, found: Survey, views: Views) -> Settled:
        plan, closure = self._plan, self._closure
        for key in self._followed.keys() - self._patches:
            for owner, member, _ in found.references[key]:
                assert member is not None
                plan.graph.add(owner, member, self._followed[key])
        names = {id(visit.value): visit.text(closure.root_name) for visit in plan.moves}
        ordered = [*names, *(key for key in self._followed if key in self._moving and key not in names)]
        roots = [(self._followed[key], names.get(key, "data")) for key in ordered]
        return Settled(plan, roots, self._census, closure.refusals, views.are_roots_viewed)


def _is_tuple_owner(value: Any) -> bool:
    """Whether it is a tuple that is made again around what moves, and does not move itself."""
    return issubclass(type(value), tuple) and not can_be_lazy(value)


def _is_being_iterated(value: Any) -> bool:
    """Whether an iterator refers to it. That of a running loop lies where no search can look."""
    kinds = set(map(type, gc.get_referrers(value)))
    return any(hasattr(kind, "__next__") and not hasattr(kind, "send") for kind in kinds)


def _is_mutable(value: Any) -> bool:
    return traits_of(value).mutability != mutability.IMMUTABLE


def _container_of(parent: Any, outer: Any) -> Any:
    """The collection that has a value as a record or in one, if the value lies so near to any. Else None."""
    for container in (parent, outer):
        is_namespace = type(container) is dict and ("__builtins__" in container or "__module__" in container)
        if can_be_lazy(container, exact=True) and length_of(container) > FEW and not is_namespace:
            return container
    return None
