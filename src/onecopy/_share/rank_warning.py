"""The warning for data that each rank shares by itself, and what a warning must know of its caller."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from onecopy._launch import ranks
from onecopy._thresholds import NOTABLE_IN_EACH_RANK
from onecopy._util.messages import size_text, stack_level
from onecopy.errors import DuplicateWarning

_thread = threading.local()
_warned: list[bool] = []


@contextmanager
def building_for_all() -> Iterator[list[object]]:
    """Inside once(). The list has the latest result of share() in this thread."""
    outer = getattr(_thread, "latest", None)
    _thread.latest = []
    try:
        yield _thread.latest
    finally:
        _thread.latest = outer


def note_shared(result: object) -> None:
    if getattr(_thread, "latest", None) is not None:
        _thread.latest[:] = [result]


def warn_if_shared_by_each_rank(size: int) -> None:
    if size < NOTABLE_IN_EACH_RANK or _warned or getattr(_thread, "latest", None) is not None:
        return
    place = ranks.place()
    if not place.has_siblings:
        return
    # Where the launcher does not state the local size, the first rank cannot know that there are others.
    if place.local_rank == (0 if place.local_size else 1):
        who = f"{place.local_size} ranks" if place.local_size else "ranks"
        warnings.warn(
            f"Each of the {who} on this machine that calls share() holds its own {size_text(size)}. "
            "For one copy in all, let onecopy build it: dataset = onecopy.once(MyDataset, *arguments).",
            DuplicateWarning,
            stack_level(),
        )
    _warned.append(True)
