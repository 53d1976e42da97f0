"""Asks the planner what plain share() and exact=True would each do with every value of a dataset."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from onecopy._doctor.audit.tables import is_left_whole, why_whole_stays
from onecopy._share.adapters.registry import adapter_for
from onecopy._share.exact.moved_variables import moved_earlier
from onecopy._share.plan.heuristics import values_of
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import why_left, why_out_of_reach, why_scattered
from onecopy._share.plan.members import Visit
from onecopy._share.plan.planner import make_plan
from onecopy._share.plan.verdicts import Plan
from onecopy._share.storage_rules import SharingRules
from onecopy._thresholds import FEW
from onecopy._util.messages import type_text


class Fate(NamedTuple):
    """What one mode does with a value."""

    moves: bool
    obstacle: str = ""  # why it stays. Holders, caches and small values have none
    shares_lookup: bool = False  # whether it is an index that will need no hash table


class Judged(NamedTuple):
    """A value, with the verdicts of both modes."""

    visit: Visit
    named_by: Visit  # itself, or the structure of many small objects that it belongs to
    plain: Fate
    exact: Fate
    is_variable: bool  # whether the dataset's code reads it from outside the dataset
    rebuilt: int  # the bytes that an import builds again, if it is a variable that has moved


def _stays_live(record: Any) -> bool:
    """Whether it holds its data in C, and its adapter does not vouch for a copy."""
    adapter = adapter_for(type(record))
    if adapter.size is None:
        return False
    return adapter.voucher is None or not (adapter.voucher.covers is None or adapter.voucher.covers(record))


def _fate_of_move(value: Any, exact: bool) -> Fate:
    sample = list(islice(values_of(value), FEW)) if exact and type(value) in (list, tuple, dict) else []
    if sample and all(map(_stays_live, sample)):
        return Fate(False, f"its {type_text(sample[0])} objects cannot be rebuilt whole; use plain share()")
    return Fate(True)


class _Verdicts:
    """One plan's verdicts, also on the values that lie inside those that it judged."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._fates = {id(visit.value): _fate_of_move(visit.value, plan.exact) for visit in plan.moves}
        self._fates |= {id(visit.value): Fate(False, why_left(visit, plan.exact)) for visit in plan.left}
        self._fates |= {id(visit.value): Fate(False, why_out_of_reach(visit)) for visit in plan.out_of_reach}
        self.scattered = {id(visit.value): visit for _, visit in plan.scattered}
        self._why_scattered = {key: why_scattered(visit, plan.exact) for key, visit in self.scattered.items()}

    def fate_of(self, visit: Visit) -> Fate:
        if visit.variable is not None and not self._plan.exact and is_left_whole(visit.value):
            return Fate(False, why_out_of_reach(visit))
        inner: Visit | None = visit
        while inner is not None and id(inner.value) not in self._fates:
            if (own := self._plan.visits.get(id(inner.value))) is not None:
                if obstacle := why_whole_stays(own.value):
                    return Fate(False, obstacle)
                top = own.top or own
                return Fate(is_left_whole(own.value), self._why_scattered.get(id(top.value), ""))
            inner = inner.parent
        if inner is not None:
            return self._fates[id(inner.value)]
        return Fate(False, why_out_of_reach(visit) if visit.variable is not None else "")


def _plan(dataset: Any, exact: bool) -> Plan:
    return make_plan(
        dataset,
        Keep(()),
        SharingRules(notes_memmaps=False),
        exact=exact,
        opens_small_dicts=True,
        should_skip=is_left_whole,
        drops_caches=False,
    )


def judge(dataset: Any) -> Iterator[Judged]:
    """Each value that the exact plan meets, and those inside them that only plain share() moves."""
    plain_plan, exact_plan = _plan(dataset, False), _plan(dataset, True)
    plain, exact = _Verdicts(plain_plan), _Verdicts(exact_plan)
    holders = {id(visit.value) for visit in plain_plan.holders}
    variables = {variable.key for variable in exact_plan.reads.variables} - holders
    rebuilt = {variable.key: size for variable, size in moved_earlier(exact_plan).items()}
    # Those of plain share() come first, so that they claim their objects from a container around them.
    visits = {id(visit.value): visit for visit in plain_plan.moves} | exact_plan.visits
    for key, visit in visits.items():
        fates = plain.fate_of(visit), exact.fate_of(visit)
        top = exact.scattered.get(id((visit.top or visit).value))
        is_scattered = top is not None and not any(fate.moves for fate in fates)
        named_by = top if top is not None and is_scattered else visit
        yield Judged(
            visit, named_by, *fates, visit.variable is not None or key in variables, rebuilt.get(key, 0)
        )
