"""The warning for data that each rank shares by itself, and what a warning must know of its caller."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from onecopy import _launch
from onecopy._errors import DuplicateWarning
from onecopy._text import size_text

_WORTH_A_WARNING = 4 << 20

_thread = threading.local()
_warned: list[bool] = []


def in_loader_worker() -> bool:
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return worker_info is not None and worker_info() is not None


def stack_level() -> int:
    """For `warnings.warn`: that of the user's call."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] == "onecopy":
        level, frame = level + 1, frame.f_back
    return level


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
    if size < _WORTH_A_WARNING or _warned or getattr(_thread, "latest", None) is not None:
        return
    place = _launch.place()
    if not place.has_siblings:
        return
    # Where the launcher does not state the local size, the first rank cannot know that there are others.
    if place.local_rank == (0 if place.local_size else 1):
        ranks = f"{place.local_size} ranks" if place.local_size else "ranks"
        warnings.warn(
            f"Each of the {ranks} on this machine that calls share() holds its own {size_text(size)}. "
            "For one copy in all, let onecopy build it: dataset = onecopy.once(MyDataset, *arguments).",
            DuplicateWarning,
            stack_level(),
        )
    _warned.append(True)
