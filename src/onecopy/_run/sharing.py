"""Shares one subject's data: chooses the parts, writes them, has them checked, and only then swaps."""

import sys
import weakref
from collections.abc import Iterable
from functools import partial
from typing import Any

from _onecopy_startup import options
from onecopy._format.lazy.stores import stores_of
from onecopy._os import malloc_trim, small_blocks
from onecopy._run import edits, threads
from onecopy._run.check import Check
from onecopy._run.parts import Part, owner_of, parts_of, why_no_gain
from onecopy._run.report import Outcome, Stay
from onecopy._run.risks import why_risky
from onecopy._run.subject import Subject
from onecopy._share.exact.closure import Closure
from onecopy._share.exact.rules import ExactRules
from onecopy._share.exact.share import ExactShare
from onecopy._share.plan.keep import Keep
from onecopy._share.plan.left_private import private_parts
from onecopy._share.plan.planner import make_plan
from onecopy._share.plan.verdicts import Plan
from onecopy._thresholds import NOTABLE, WORTH_CHECKING
from onecopy._util.signals import is_from_signal_handler
from onecopy.errors import NoRoomError, OneCopyError

# Why values had to stay for a loader, by their id and class, so that nothing tries them again. A list takes
# no weak reference, so an entry goes with the dataset instead.
_failed: dict[tuple[int, type], str] = {}


def share_checked(subject: Subject, explains: bool) -> Outcome:
    """If it `explains`, it also lists the parts that cannot move at all, which takes longer."""
    sharing = _Sharing(subject, explains)
    sharing.run()
    if sharing.outcome.moved:
        malloc_trim.trim_at_once(sharing.has_cycles)
    return sharing.outcome


def _forget(keys: dict[int, type]) -> None:
    for key in keys.items():
        _failed.pop(key, None)


class _Sharing:
    """One call of `share_checked`. No attribute or variable may refer to a value that is to move."""

    def __init__(self, subject: Subject, explains: bool) -> None:
        self.outcome, self.has_cycles = Outcome(), False
        self._subject, self._explains, self._options = subject, explains, options.current()
        self._check = Check(subject) if self._options.verify and subject.dataset_name else None
        self._parts: list[Part] = []  # those that are still to move
        self._staying: set[int] = set(subject.kept)  # the ids of the values that are not
        self._leading: set[int] = set()  # those of the values that move, and of all that leads to them

    def run(self) -> None:
        if self._choose(may_restore=True) is None:
            self._choose(may_restore=False)
        while sum(part.size_for(self._subject) for part in self._parts) >= WORTH_CHECKING:
            small_blocks.release()
            others = threads.OtherThreads(self._leading)
            try:
                if self._attempt(others):
                    return
            except NoRoomError:
                self._fail(self._parts[:1], "the free memory cannot hold it twice while it is copied")
            except OneCopyError as error:
                if is_from_signal_handler(error):
                    raise
                self._fail(self._parts, str(error))

    def _keep(self) -> Keep:
        return Keep(self._options.keep, must_match=False)

    def _plan(self) -> Plan:
        subject, rules = self._subject, ExactRules(lambda _: None)
        return make_plan(
            subject.roots, self._keep(), rules, exact=True, refused=subject.kept, drops_caches=False
        )

    def _choose(self, may_restore: bool) -> list[Part] | None:
        """Choose the parts. Returns None if it has made edited collections plain, and has to look again."""
        subject, plan = self._subject, self._plan()
        edited = [part for part in edits.edited_parts(plan) if why_no_gain(part, subject) is None]
        is_much = sum(part.size for part in edited) >= WORTH_CHECKING
        if may_restore and is_much and (collections := edits.mostly_edited(plan)):
            leading = {*map(id, collections), *plan.graph.ancestors(set(map(id, collections)))}
            del plan
            if not threads.OtherThreads(leading).exist():
                edits.make_plain(collections, sys._getframe())
            return None
        self.outcome.is_shared_already = any(any(stores_of(visit.value)) for visit in plan.visits.values())
        for part in parts_of(plan):
            reason = why_no_gain(part, subject)
            if reason is None and all(key in _failed for key in part.keys.items()):
                reason = _failed[next(iter(part.keys.items()))]
            if reason is None and self._options.verify:
                reason = why_risky(part, subject, plan)
            if reason is None:
                self._parts.append(part)
            else:
                self._leave(part, reason)
        moving = {key for part in self._parts for key in part.keys}
        self._leading = (moving | plan.graph.ancestors(moving).keys()) - {id(subject.roots)}
        self._parts += edited
        if self._explains:
            self._explain(plan)
        return self._parts

    def _explain(self, plan: Plan) -> None:
        """List what cannot move, and what `--keep` holds back."""
        partials = {id(root) for root in vars(self._subject.roots).values() if type(root) is partial}
        for part in private_parts(plan, (), partials | {id(visit.value) for visit in plan.moves}):
            path, reason = part.path_and_reason("", exact=True)
            self._note(Stay(path.removeprefix("."), part.size, reason))
        if self._options.keep:
            rules = ExactRules(lambda _: None)
            unkept = make_plan(self._subject.roots, Keep(()), rules, exact=True, drops_caches=False)
            moving = {id(owner_of(visit).value) for visit in plan.moves} | self._subject.kept.keys()
            for each in parts_of(unkept):
                if moving.isdisjoint(each.keys):
                    self._note(Stay(each.path, each.size, "--keep names it"))

    def _note(self, stay: Stay) -> None:
        if stay.reason and stay.size >= NOTABLE:
            self.outcome.stays.append(stay)

    def _leave(self, part: Part, reason: str) -> None:
        self._staying |= part.keys.keys()
        self._note(Stay(part.path, part.size_for(self._subject), reason))

    def _fail(self, parts: Iterable[Part], reason: str) -> None:
        for part in list(parts):
            self._parts.remove(part)
            self._leave(part, reason)
            if (loader := self._subject.loader) is not None:
                _failed.update(dict.fromkeys(part.keys.items(), reason))
                anchor = loader.dataset if type(loader.dataset).__weakrefoffset__ else loader
                weakref.finalize(anchor, _forget, part.keys).atexit = False

    def _prepare(self) -> ExactShare:
        """The search for references starts at the caller's frame, so that it does not find the closure's."""
        closure = Closure(self._subject.roots, self._keep(), sys._getframe(1), "")
        closure.refused |= self._subject.kept | self._values_that_stay()
        return ExactShare(closure)

    def _values_that_stay(self) -> dict[int, Any]:
        owners = (owner_of(visit).value for visit in self._plan().moves) if self._staying else ()
        return {id(value): value for value in owners if id(value) in self._staying}

    def _attempt(self, others: threads.OtherThreads) -> bool:
        """Write, check and swap the parts. False means that some stay, and the rest is written anew."""
        prepared = self._prepare()
        self._note_refusals(prepared)
        if not prepared.shared or not self._parts:
            return True
        if (
            others.one_that_ran() is None
            and self._check
            and (faults := self._check.faults(prepared, self._parts))
        ):
            failed = [part for part in self._parts if part.path in faults]
            self._measure_again(prepared.plan, failed)
            for part in failed:
                self._fail([part], faults[part.path])
            if any(not part.keys for part in self._parts) or any(path.startswith("the ") for path in faults):
                self._fail(self._parts, next(iter(faults.values())))  # edits cannot be left out of a share
            return False
        with threads.undisturbed():
            if thread := others.one_that_ran():
                self._fail(self._parts, f"the thread {thread!r} ran while it was copied, and may edit it")
                return True
            prepared.swap()
        self.outcome.moved = [part.path for part in self._parts]
        self.outcome.size_before = sum(part.size_for(self._subject) for part in self._parts)
        self.outcome.size_after, self.has_cycles = prepared.size, prepared.has_nodes
        return True

    def _measure_again(self, plan: Plan, failed: list[Part]) -> None:
        """What the failed parts have in common with the others stays too."""
        sums = {
            part.path: part.sums for part in parts_of(plan, {key for part in failed for key in part.keys})
        }
        for part in self._parts:
            part.sums = sums.get(part.path, part.sums)

    def _note_refusals(self, prepared: ExactShare) -> None:
        """Leave the parts that turned out to have references which cannot follow them."""
        written = {id(owner_of(visit).value) for visit in prepared.plan.moves}
        reasons = {id(each.value): each.reason for each in prepared.refusals}
        for part in [part for part in self._parts if part.keys and written.isdisjoint(part.keys)]:
            known = (reasons[key] for key in part.keys if key in reasons)
            self._fail([part], next(known, "it has records or memory in common with a part that stays"))
