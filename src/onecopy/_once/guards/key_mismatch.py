"""Warns when the ranks of one job build separately, because their requests differ."""

import pickle
import warnings
from collections import Counter
from typing import NamedTuple

from onecopy._launch import jobs, ranks
from onecopy._once.key.inputs import InputStamps
from onecopy._once.key.request import Request
from onecopy._shm import notices
from onecopy._shm.backends import selection
from onecopy._shm.rendezvous import key_of
from onecopy._shm.segment import Segment
from onecopy._util.messages import printable, stack_level
from onecopy.errors import DuplicateWarning

_calls: Counter[str] = Counter()  # by the full name of the build function
_warned: set[str] = set()  # the full names that have had their warning


class Announcement(NamedTuple):
    """What a rank is building, for the others to compare with."""

    jobs: set[str]
    place: ranks.Place
    parts: dict[str, str]
    stamps: InputStamps

    def is_sibling_of(self, other: "Announcement") -> bool:
        return bool(self.jobs & other.jobs) and self.place != other.place

    def difference(self, later: "Announcement") -> str | None:
        """The name of the first part in which the two requests differ, for a message."""
        for name in later.parts | self.parts:
            if self.parts.get(name) != later.parts.get(name):
                return name
        folder = self.stamps.other_folder(later.stamps)
        return None if folder is None else f"the folder that {printable(folder)} leads to"


def count_call(request: Request) -> int:
    """Number this call among those with its function. The n-th calls of all ranks are meant to match."""
    _calls[request.full_name] += 1
    return _calls[request.full_name]


def announce_build(request: Request, call: int, stamps: InputStamps) -> list[Segment]:
    """Post what this rank builds, and warn if it is the second rank to build and the first differs.

    Returns the notices that the caller must keep open, for later ranks to compare with.
    """
    if not (job_names := jobs.job_names()):
        return []
    topic = f"builds-{key_of(request.full_name, call)}-"
    named = {printable(name): value for name, value in request.fingerprint.named_values.items()}
    parts = named | request.parts | {"a file that it names": key_of(sorted(stamps.files.items()))}
    own = Announcement(job_names, ranks.place(), parts, stamps._replace(files={}))
    mutex = selection.mutex_for(topic)
    try:
        while not mutex.acquire(0.1):
            pass
        others = list(filter(own.is_sibling_of, map(pickle.loads, notices.read(topic).values())))
        posted = notices.post(topic, pickle.dumps(own))
    finally:
        mutex.release()
    if len(others) == 1 and (differing := others[0].difference(own)) and request.full_name not in _warned:
        _warned.add(request.full_name)
        warnings.warn(
            f"The ranks of this job each build and hold their own {request.name}, because they differ in "
            f"{differing}. Make it the same on every rank: "
            "leave the rank, the device and per-rank seeds out of onecopy.once() and of the functions that "
            "the build calls, and split the data with DistributedSampler.",
            DuplicateWarning,
            stack_level(),
        )
    return [posted]
