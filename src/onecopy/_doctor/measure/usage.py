"""Usage and Process: the figures that usage() returns."""

import shlex
from dataclasses import dataclass, field, fields
from typing import Any

from onecopy._doctor.measure.process_memory import ProcessPages, ProcessStatus, divides_shared_pages
from onecopy._util.messages import size_text
from onecopy._util.public_names import public_in


def _public_fields(figures: Any) -> dict[str, Any]:
    return {each.name: getattr(figures, each.name) for each in fields(figures) if each.repr}


@public_in("onecopy.types")
@dataclass(frozen=True, slots=True)
class Process:
    """The figures of one of a job's processes. Sizes are in bytes."""

    pid: int
    parent: int
    role: str  # "main", "rank", "worker", "helper" or "other"
    command: str
    private: int
    pss: int
    rss: int
    descriptors: int
    mappings: int
    _start: str | None = field(repr=False)  # its start method
    _inherited: int = field(repr=False)  # the anonymous memory that it got by fork
    _status: ProcessStatus = field(repr=False)
    _pages: ProcessPages = field(repr=False)

    @property
    def _own(self) -> int:
        """What it has allocated, apart from what importing its libraries would."""
        return max(self._status.anonymous - max(self._inherited, self._pages.libraries), 0)


@public_in("onecopy.types")
@dataclass(frozen=True, slots=True)
class Usage:
    """A job's memory at one moment. Sizes are in bytes."""

    total: int  # with every shared page counted once
    shared: int  # the part that is shared memory, which processes hold open
    rss: int  # the sum that `top` would suggest
    limit: int | None  # of the cgroup or the machine, whichever has less free
    free: int | None
    shm_used: int
    shm_size: int
    processes: tuple[Process, ...]
    _is_cgroup: bool = field(repr=False)
    _unread: int = field(repr=False)  # processes that belong to another user

    def as_dict(self) -> dict[str, int]:
        """Only numbers, for a logger."""
        return {name: value for name, value in _public_fields(self).items() if isinstance(value, int)} | {
            "processes": len(self.processes),
            "descriptors": max((process.descriptors for process in self.processes), default=0),
            "mappings": max((process.mappings for process in self.processes), default=0),
        }

    def _as_json(self) -> dict[str, Any]:
        return _public_fields(self) | {"processes": list(map(_public_fields, self.processes))}

    @property
    def _limit_name(self) -> str:
        return "the cgroup's limit" if self._is_cgroup else "the machine's memory"

    def __str__(self) -> str:
        count = len(self.processes)
        noun = "process" if count == 1 else "processes"
        parts = [
            f"{size_text(self.total)} in {count} {noun}",
            f"RSS says {size_text(self.rss)}",
            f"/dev/shm {size_text(self.shm_used)} of {size_text(self.shm_size)}",
        ]
        if self.limit is not None and self.free is not None:
            parts.append(f"{size_text(self.free)} left of {self._limit_name} ({size_text(self.limit)})")
        if not divides_shared_pages():
            parts.append("the total is the whole sandbox's")
        if self._unread:
            parts.append(f"{self._unread} more cannot be read")
        return "; ".join(parts)


def command_text(arguments: list[str]) -> str:
    return shlex.join(arguments)[:2000]
