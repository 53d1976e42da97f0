"""The memory that a job really takes. RSS would count each shared page once for every process."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil

from onecopy._doctor.measure import process_memory, roles
from onecopy._doctor.measure.usage import Process, Usage, command_text
from onecopy._os import memory_limits
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError, UnreadableError

_GONE = psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError
_CLOSED = psutil.AccessDenied, PermissionError
_TRIES = 3


class Descriptors(NamedTuple):
    share: float  # of the limit
    used: int
    limit: int
    pid: int


class QuickSample(NamedTuple):
    """What can be seen cheaply."""

    pids: frozenset[int]
    anonymous: int
    descriptors: Descriptors  # of the process that is nearest to its limit
    has_loader: bool
    shm_used: int
    shm_size: int
    room: memory_limits.Headroom | None


class _Member:
    def __init__(self, process: psutil.Process, parent: "_Member | None") -> None:
        self.process, self.parent = process, parent
        self.status = process_memory.status_of(process.pid)
        self.inherited = min(self.status.anonymous, parent.status.anonymous) if parent else 0
        self.signs: roles.Invocation | None = None
        self.command = self.role = ""
        self.is_python = False

    def read(self) -> Process | None:
        pid, before = self.process.pid, self.status
        pages, self.status = process_memory.pages_of(pid), process_memory.status_of(pid)
        if not pages.pss:  # it has ended, and waits for its parent
            return None
        if (
            self.signs is None
            or self.signs.arguments != self.process.cmdline()
            or before.name != self.status.name
        ):
            self.signs, self.role = roles.invocation_of(self.process), ""
            self.command = command_text(self.signs.arguments)
        self.is_python = pages.is_python
        above = self.parent
        while above is not None and not above.is_python:
            above = above.parent
        if not pages.is_python:
            self.role = "other" if self.parent else "main"
        elif self.role != "rank":
            self.role = roles.role_of(pid, self.signs, self.status, above.signs if above else None)
        start = roles.start_of(self.signs, self.status) if above else None
        return Process(
            *(pid, self.parent.process.pid if self.parent else self.process.ppid(), self.role, self.command),
            *(pages.private, pages.pss, self.status.rss, process_memory.descriptors_of(pid), pages.mappings),
            *(start, self.inherited if self.status.is_forked else 0, self.status, pages),
        )


class Job:
    """A process and its descendants. One that is orphaned stays a member."""

    def __init__(self, pid: int) -> None:
        if not os.path.exists("/proc/self/statm"):
            raise UnreadableError(
                "/proc is not mounted, and memory cannot be measured without it. It needs Linux."
            )
        self.pid, self._seen = pid, {pid}
        try:
            self._members = {pid: _Member(psutil.Process(pid), None)}
            with suppress(*_GONE):
                process_memory.read(pid, "maps")
        except (*_GONE, OverflowError):
            raise ArgumentError(f"There is no process {pid}. It may have ended.") from None
        except _CLOSED:
            raise UnreadableError(
                f"/proc/{pid} cannot be read, because the process is another user's or is protected. "
                "Run this as that user, or as root."
            ) from None
        self._cgroups: list[tuple[str, Path]] = []
        self._find_cgroups()

    def _find_cgroups(self) -> None:
        with suppress(OSError):
            self._cgroups = list(memory_limits.cgroups_of(Path(f"/proc/{self.pid}")))

    def _refresh(self) -> None:
        """Only new processes are asked for their parents, because a machine may have thousands."""
        pids = set(psutil.pids())
        for pid, member in list(self._members.items()):
            try:
                member.status = process_memory.status_of(pid)
            except (*_GONE, *_CLOSED):
                del self._members[pid]
        new = {}
        for pid in sorted(pids - self._seen):
            with suppress(*_GONE, *_CLOSED):
                process = psutil.Process(pid)
                new[process] = process.ppid()
        self._seen = pids
        while children := [process for process, parent in new.items() if parent in self._members]:
            for child in children:
                with suppress(*_GONE, *_CLOSED):
                    self._members[child.pid] = _Member(child, self._members[new.pop(child)])

    def glance(self) -> QuickSample:
        self._refresh()
        nearest = Descriptors(0, 0, 0, 0)
        for pid, member in self._members.items():
            with suppress(*_GONE, *_CLOSED):
                used, limit = (
                    process_memory.descriptors_of(pid),
                    member.process.rlimit(psutil.RLIMIT_NOFILE)[0],
                )
                nearest = max(nearest, Descriptors(used / max(limit, 1), used, limit, pid))
        statuses = [member.status for member in self._members.values()]
        return QuickSample(
            frozenset(self._members),
            sum(status.anonymous for status in statuses),
            nearest,
            any(status.name == roles.LOADER_WORKER for status in statuses),
            *process_memory.shm_of(self.pid),
            self._room(),
        )

    def _room(self) -> memory_limits.Headroom | None:
        return min(memory_limits.headrooms(cgroups=self._cgroups), default=None)

    def is_running(self) -> bool:
        with suppress(*_GONE):
            root = self._members.get(self.pid)
            return (
                root is not None
                and root.process.is_running()
                and root.process.status() != psutil.STATUS_ZOMBIE
            )
        return False

    def sample(self) -> Usage:
        self._find_cgroups()  # a launcher may have moved it
        for _ in range(_TRIES):
            processes, unread = self._read_all()
            if self._is_consistent(processes):
                break
        held = {inode: size for process in processes for inode, size in process._pages.held.items()}
        shared = max(sum(held.values()), touched := sum(process._pages.pss_shared for process in processes))
        left = self._room()
        total = sum(process.pss for process in processes) - touched + shared
        return Usage(
            total if process_memory.divides_shared_pages() else process_memory.used_on_machine(),
            shared,
            sum(process.rss for process in processes),
            left.limit if left else None,
            left.free if left else None,
            *process_memory.shm_of(self.pid),
            tuple(processes),
            left is not None and bool(left.cgroup),
            unread,
        )

    def _read_all(self) -> tuple[list[Process], int]:
        self._refresh()
        processes: list[Process] = []
        unread = 0
        for member in self._members.values():
            try:
                processes += filter(None, [member.read()])
            except _GONE:
                pass
            except _CLOSED:
                unread += member.status.rss > 0  # one that is ending is closed too
        if any(process.role == "main" for process in processes[1:]) and not processes[0]._pages.is_python:
            processes[0] = replace(processes[0], role="other")  # a shell around the job
        return processes, unread

    def _is_consistent(self, processes: list[Process]) -> bool:
        """If a large process came or went meanwhile, the pages that it shared were counted wrongly."""
        before = {process.pid: process.rss for process in processes}
        self._refresh()
        after = {pid: member.status.rss for pid, member in self._members.items()}
        large = max(before.values(), default=0) // 4
        sizes = (sorted((before.get(pid, 0), after.get(pid, 0))) for pid in before | after)
        return not any(most > large and least < most // 2 for least, most in sizes)


@public_in("onecopy")
def usage() -> Usage:
    """The memory of the calling job: this process, its workers, and its ranks on this machine.

    `total` is in bytes, with every shared page counted once. `processes` has each one's figures, `str()` is a
    line for a log, and `as_dict()` gives numbers for a logger. It takes some 10 ms for each GiB of RSS.

    >>> now = usage()
    >>> now.total > 0, os.getpid() in [process.pid for process in now.processes]
    (True, True)
    """
    job = Job(os.getpid())
    root = roles.root_of(psutil.Process()).pid
    return (job if root == job.pid else Job(root)).sample()


def job_memory(pid: int) -> int:
    return Job(pid).sample().total
