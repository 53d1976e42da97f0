"""Says why the ranks of one job each run a build, once on each machine."""

import pickle
import warnings
from collections import Counter
from typing import NamedTuple

from onecopy._launch import jobs, ranks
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

    def is_sibling_of(self, other: "Announcement") -> bool:
        return bool(self.jobs & other.jobs) and self.place != other.place

    def difference(self, later: "Announcement") -> str | None:
        names = (name for name in later.parts | self.parts if self.parts.get(name) != later.parts.get(name))
        return next((f"they differ in {name}" for name in names), None)


def count_call(full_name: str) -> int:
    """Number this call among those with its function. The n-th calls of all ranks are meant to match."""
    _calls[full_name] += 1
    return _calls[full_name]


def announce_build(full_name: str, call: int, parts: dict[str, str], reason: str | None) -> list[Segment]:
    """Post what this rank builds, and warn if it is the second to do so. `reason` is why it did not attach.

    Returns the notices that the caller must keep open, for later ranks to compare with.
    """
    if not (job_names := jobs.job_names()) or ranks.in_loader_worker():
        return []
    topic = f"announced-{key_of(full_name, call)}-"
    own = Announcement(job_names, ranks.place(), parts)
    mutex = selection.mutex_for(topic)
    try:
        while not mutex.acquire(0.1):
            pass
        others = list(filter(own.is_sibling_of, map(pickle.loads, notices.read(topic).values())))
        posted = notices.post(topic, pickle.dumps(own))
    finally:
        mutex.release()
    if len(others) == 1 and (reason := others[0].difference(own) or reason) and full_name not in _warned:
        _warned.add(full_name)
        warnings.warn(
            printable(
                f"The ranks of this job each run {full_name.rpartition('.')[2]}, because {reason}. "
                "That costs only a peak of memory: the large parts that are equal still merge."
            ),
            DuplicateWarning,
            stack_level(),
        )
    return [posted]
