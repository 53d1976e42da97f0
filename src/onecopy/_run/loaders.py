"""Shares a DataLoader's data when its iterator is made, and gives that iterator the fast transport."""

import multiprocessing
import sys
import weakref
from collections import defaultdict
from types import FrameType
from typing import Any

from onecopy._launch.ranks import may_have_siblings
from onecopy._run import report
from onecopy._run.pacing import Pace
from onecopy._run.sharing import share_checked
from onecopy._run.subject import Subject
from onecopy._thresholds import WORTH_CHECKING
from onecopy._util.optional import derives_from

_LISTED_INDEX = 40  # bytes

_paces: defaultdict[type, Pace] = defaultdict(Pace)  # by the dataset's class
# What each loader's line has named, by the loader's id. A loader's class may not be hashable.
_named: dict[int, set[tuple[str, bool]]] = {}


def before_loader(iterator: Any, method: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    loader = args[0] if args else kwargs["loader"]
    is_new = id(loader) not in _named
    if is_new:
        _named[id(loader)] = set()
        weakref.finalize(loader, _named.pop, id(loader)).atexit = False
    subject = _subject_of(loader)
    is_alone = not (subject.is_forked or subject.is_pickled or subject.has_ranks)
    if is_alone:
        subject = _long_subsets_in(loader.dataset, subject.title)
    if not vars(subject.roots):
        if is_new:
            report.say(subject.title, ["Nothing moved: only this process reads it"])
        return
    if (pace := _paces[type(loader.dataset)]).is_due():
        if loader.num_workers:
            iterator._shutdown = True  # or after a Ctrl-C in here, its `__del__` would look for workers
        with pace.looking():
            outcome = share_checked(subject, explains=is_new and not is_alone)
        if outcome.moved:
            pace.reset()
        _report(loader, subject.title, outcome, is_new)


def _subject_of(loader: Any) -> Subject:
    workers = loader.num_workers
    name = loader.dataset.__class__.__name__
    subject = Subject(f"Loader of {name}, {workers} worker{'s' * (workers != 1)}", loader=loader)
    subject.dataset_name, subject.has_ranks = "dataset", may_have_siblings()
    if workers:
        subject.is_forked = start_method_of(loader.multiprocessing_context) == "fork"
        subject.is_pickled = subject.is_spawned = not subject.is_forked
    for part in "dataset", "sampler", "batch_sampler", "collate_fn":
        subject.add(part, getattr(loader, part))
    return subject


def _long_subsets_in(dataset: Any, title: str) -> Subject:
    """Only the indices of its Subsets, which shrink to a tenth even where no other process reads them."""
    stock = sys.modules["torch.utils.data"]
    subject, pending, seen, count = Subject(title), [dataset], set(), 0
    while pending:
        if id(each := pending.pop()) in seen:
            continue
        seen.add(id(each))
        if type(each) is stock.Subset:
            count += len(each.indices) if type(each.indices) is list else 0
            pending.append(each.dataset)
        elif type(each) is stock.ConcatDataset and type(each.datasets) is list:
            pending += each.datasets
        else:
            subject.kept[id(each)] = each
    if count * _LISTED_INDEX >= WORTH_CHECKING:
        subject.add("dataset", dataset)
    return subject


def start_method_of(context: Any) -> str:
    """Without fixing the default, after which `set_start_method` would raise."""
    chosen = (context or multiprocessing).get_start_method(allow_none=True)
    return str(chosen or multiprocessing.get_all_start_methods()[0])


def _report(loader: Any, title: str, outcome: report.Outcome, is_new: bool) -> None:
    """A loader gets a second line only for a part that its first did not tell the same of."""
    named = {(path.removeprefix("the edits of "), True) for path in outcome.moved}
    named |= {(stay.path, False) for stay in outcome.stays}
    if is_new or not named <= _named[id(loader)]:
        _named[id(loader)] |= named
        uncalled = sorted(getattr(sys.modules.get("_onecopy_startup.routing"), "uncalled", ()))
        report.say(title, [*outcome.clauses(), *(f"--once {name} has had no call" for name in uncalled)])


def context_for(given: Any, caller: FrameType) -> Any:
    """A loader's `multiprocessing_context`, which is onecopy's only for the iterator that starts workers."""
    names = caller.f_code.co_varnames
    if names[:2] != ("self", "loader") or "multiprocessing_context" not in names:  # Probe.RUN_CALLERS
        return given
    from onecopy._loader.context import LoaderContext, UnaskedContext
    from onecopy._share.plan.variables import variables_of

    if not derives_from(
        type(variables_of(caller)["self"]), "torch.utils.data.dataloader", "_BaseDataLoaderIter"
    ):
        return given
    return given if isinstance(given, LoaderContext) else UnaskedContext(given)
