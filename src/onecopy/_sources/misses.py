"""Warns when the ranks of one job build separately, because their requests differ."""

import marshal
import multiprocessing
import os
import sys
import warnings
from collections import Counter
from types import FrameType

from onecopy._errors import DuplicateWarning
from onecopy._segment import backends
from onecopy._segment.segment import Segment
from onecopy._sharing.ranks import stack_level
from onecopy._sources import notices
from onecopy._sources.request import Request, key_of
from onecopy._sources.stamps import Stamp
from onecopy._text import printable

_calls: Counter[str] = Counter()
_warned: set[str] = set()


def count_call(request: Request) -> int:
    """Ranks run the same program, so their n-th calls with one function are meant to meet."""
    _calls[request.full_name] += 1
    return _calls[request.full_name]


def _is_spawned_rank() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "torch.multiprocessing.spawn":
        frame = frame.f_back
    return frame is not None


def _job() -> object:
    """The same for all ranks of a job, and None outside one."""
    parent = multiprocessing.parent_process()
    if parent is not None and _is_spawned_rank():
        return parent.pid
    if "LOCAL_RANK" in os.environ or "RANK" in os.environ:
        names = "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"
        return [os.environ.get(name) for name in names] if "MASTER_PORT" in os.environ else os.getppid()
    return None


def announce_build(request: Request, call: int, stamps: dict[str, Stamp]) -> list[Segment]:
    """Returns what must be kept for later ranks to compare with. Only the second rank to build warns."""
    if (job := _job()) is None:
        return []
    topic = f"builds-{key_of(job, request.full_name, call)}-"
    named = {printable(name): value for name, value in request.prints.named_values.items()}
    parts = named | request.parts | {"a file that it names": key_of(sorted(stamps.items()))}
    turn = backends.turn_for(topic)
    try:
        while not turn.take(0.1):
            pass
        others = [marshal.loads(text) for text in notices.read(topic).values()]
        own = notices.post(topic, marshal.dumps(parts))
    finally:
        turn.release()
    if len(others) == 1 and others[0] != parts and request.full_name not in _warned:
        _warned.add(request.full_name)
        differing = next(name for name in parts | others[0] if parts.get(name) != others[0].get(name))
        warnings.warn(
            f"The ranks of this job each build and hold their own {request.name}, because they differ in "
            f"{differing}. Make it the same on every rank: "
            "leave the rank, the device and per-rank seeds out of onecopy.once() and of the functions that "
            "the build calls, and split the data with DistributedSampler.",
            DuplicateWarning,
            stack_level(),
        )
    return [own]
