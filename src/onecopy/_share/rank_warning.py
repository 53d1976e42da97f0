"""Warns when each rank calls share() by itself. A call inside once() is exempt, so those are tracked here."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from onecopy._launch import ranks
from onecopy._thresholds import NOTABLE_IN_EACH_RANK
from onecopy._util.messages import size_text, stack_level
from onecopy.errors import DuplicateWarning

_NOTHING = object()


class BuildScope:
    """One build of once(). It remembers the latest result of share() in the building thread."""

    last_shared: object = _NOTHING


class _ThreadState(threading.local):
    """The innermost build that this thread is running, if any."""

    build: BuildScope | None = None


_thread = _ThreadState()
_has_warned = False


@contextmanager
def building_for_all() -> Iterator[BuildScope]:
    """Mark this thread as running a build of once(), whose result all ranks get."""
    outer = _thread.build
    _thread.build = scope = BuildScope()
    try:
        yield scope
    finally:
        _thread.build = outer


def note_shared(result: object) -> None:
    if _thread.build is not None:
        _thread.build.last_shared = result


def warn_if_shared_by_each_rank(size: int) -> None:
    global _has_warned
    if size < NOTABLE_IN_EACH_RANK or _has_warned or _thread.build is not None:
        return
    place = ranks.place()
    if not place.has_siblings:
        return
    # One rank warns. Where the launcher does not state the local size, rank 0 cannot know of the others.
    warning_rank = 0 if place.local_size else 1
    if place.local_rank == warning_rank:
        who = f"{place.local_size} ranks" if place.local_size else "ranks"
        warnings.warn(
            f"Each of the {who} on this machine that calls share() holds its own {size_text(size)}. "
            "For one copy in all, let onecopy build it: dataset = onecopy.once(MyDataset, *arguments).",
            DuplicateWarning,
            stack_level(),
        )
    _has_warned = True
