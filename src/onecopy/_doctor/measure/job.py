"""Measures the memory that a job really takes. RSS would count each shared page once for every process."""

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
_DENIED = psutil.AccessDenied, PermissionError
_TRIES = 3


class DescriptorUse(NamedTuple):
    """How near one process is to its limit on open files. The nearest compares greatest."""

    fraction: float  # of the limit
    used: int
    limit: int
    pid: int


class QuickSample(NamedTuple):
    """The figures of a job that are cheap to read. They decide when a full sample is worth its cost."""

    pids: frozenset[int]
    anonymous: int
    descriptors: DescriptorUse  # of the process that is nearest to its limit
    has_loader: bool
    shm_used: int
    shm_size: int
    headroom: memory_limits.Headroom | None


class _Member:
    """One process of a job, with what is remembered of it between samples."""

    def __init__(self, process: psutil.Process, parent: "_Member | None") -> None:
        self.process, self.parent = process, parent
        self.status = process_memory.status_of(process.pid)
        self.inherited = min(self.status.anonymous, parent.status.anonymous) if parent else 0
        self.invocation: roles.Invocation | None = None
        self.command = self.role = ""
        self.is_python = False

    def read(self) -> Process | None:
        """Its present figures, or None if it has ended."""
        pid, before = self.process.pid, self.status
        pages, self.status = process_memory.pages_of(pid), process_memory.status_of(pid)
        if not pages.pss:  # it has ended, and waits for its parent
            return None
        if (
            self.invocation is None
            or self.invocation.arguments != self.process.cmdline()
            or before.name != self.status.name
        ):
            self.invocation, self.role = roles.invocation_of(self.process), ""
            self.command = command_text(self.invocation.arguments)
        self.is_python = pages.is_python
        python_above = self.parent
        while python_above is not None and not python_above.is_python:
            python_above = python_above.parent
        if not pages.is_python:
            self.role = "other" if self.parent else "main"
        elif self.role != "rank":
            self.role = roles.role_of(
                pid, self.invocation, self.status, python_above.invocation if python_above else None
            )
        start = roles.start_method_of(self.invocation, self.status) if python_above else None
        return Process(
            pid=pid,
            parent=self.parent.process.pid if self.parent else self.process.ppid(),
            role=self.role,
            command=self.command,
            private=pages.private,
            pss=pages.pss,
            rss=self.status.rss,
            descriptors=process_memory.descriptors_of(pid),
            mappings=pages.mappings,
            _start=start,
            _inherited=self.inherited if self.status.is_forked else 0,
            _status=self.status,
            _pages=pages,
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
                process_memory.read(pid, "maps")  # to fail at once without permission
        except (*_GONE, OverflowError):
            raise ArgumentError(f"There is no process {pid}. It may have ended.") from None
        except _DENIED:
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
        """Update the members. Only new processes are asked for their parents, as there may be thousands."""
        pids = set(psutil.pids())
        for pid, member in list(self._members.items()):
            try:
                member.status = process_memory.status_of(pid)
            except (*_GONE, *_DENIED):
                del self._members[pid]
        new = {}
        for pid in sorted(pids - self._seen):
            with suppress(*_GONE, *_DENIED):
                process = psutil.Process(pid)
                new[process] = process.ppid()
        self._seen = pids
        while children := [process for process, parent in new.items() if parent in self._members]:
            for child in children:
                with suppress(*_GONE, *_DENIED):
                    self._members[child.pid] = _Member(child, self._members[new.pop(child)])

    def quick_sample(self) -> QuickSample:
        self._refresh()
        nearest = DescriptorUse(0, 0, 0, 0)
        for pid, member in self._members.items():
            with suppress(*_GONE, *_DENIED):
                used = process_memory.descriptors_of(pid)
                limit, _ = member.process.rlimit(psutil.RLIMIT_NOFILE)
                nearest = max(nearest, DescriptorUse(used / max(limit, 1), used, limit, pid))
        statuses = [member.status for member in self._members.values()]
        shm_used, shm_size = process_memory.shm_of(self.pid)
        return QuickSample(
            pids=frozenset(self._members),
            anonymous=sum(status.anonymous for status in statuses),
            descriptors=nearest,
            has_loader=any(status.name == roles.LOADER_WORKER for status in statuses),
            shm_used=shm_used,
            shm_size=shm_size,
            headroom=self._headroom(),
        )

    def _headroom(self) -> memory_limits.Headroom | None:
        return min(memory_limits.headrooms(cgroups=self._cgroups), default=None)

    def is_under_run(self) -> bool:
        """Whether `onecopy run` started any of the members, as of the last sample."""
        return any(member.invocation and member.invocation.is_under_run for member in self._members.values())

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
        touched = sum(process._pages.pss_shared for process in processes)
        shared = max(sum(held.values()), touched)
        headroom = self._headroom()
        total = sum(process.pss for process in processes) - touched + shared
        shm_used, shm_size = process_memory.shm_of(self.pid)
        return Usage(
            total=total if process_memory.divides_shared_pages() else process_memory.used_on_machine(),
            shared=shared,
            rss=sum(process.rss for process in processes),
            limit=headroom.limit if headroom else None,
            free=headroom.free if headroom else None,
            shm_used=shm_used,
            shm_size=shm_size,
            processes=tuple(processes),
            _is_cgroup=headroom is not None and bool(headroom.cgroup),
            _unread=unread,
        )

    def _read_all(self) -> tuple[list[Process], int]:
        """The figures of each member, and the number of members that may not be read."""
        self._refresh()
        processes: list[Process] = []
        unread = 0
        for member in self._members.values():
            try:
                if (process := member.read()) is not None:
                    processes.append(process)
            except _GONE:
                pass
            except _DENIED:
                if member.status.rss > 0:  # one that is ending denies access too
                    unread += 1
        if any(process.role == "main" for process in processes[1:]) and not processes[0]._pages.is_python:
            processes[0] = replace(processes[0], role="other")  # a shell around the job
        return processes, unread

    def _is_consistent(self, processes: list[Process]) -> bool:
        """False if a large process came or went meanwhile, so that pages that it shared were miscounted."""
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
