"""How much more memory this process may take before the kernel kills, stalls or refuses something."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onecopy._os import procfs
from onecopy._os.syscalls import is_on_tmpfs
from onecopy._util.messages import size_text
from onecopy.errors import NoRoomError

MARGIN = 16 << 20  # is left free, so that the interpreter can go on and raise the error
_SHORTEST_STEP, _LONGEST_STEP, _MOST_WRITERS = 256 << 10, 64 << 20, 16
_UNLIMITED = 1 << 62  # cgroup version 1 writes a huge number for "no limit"
# The files that hold a cgroup's limits. Above memory.high nothing is killed, but shared memory cannot be
# reclaimed, so the job all but stops.
_LIMIT_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}
_DISK = "disk"  # the `setting` of a file system's Headroom
_UNRECLAIMABLE = "SUnreclaim:", "PageTables:", "KernelStack:", "Percpu:"


class Headroom(NamedTuple):
    """How many bytes are free under one limit: the machine's, a cgroup's or a disk's."""

    free: int
    limit: int
    cgroup: str = ""  # its version, if the limit is a cgroup's
    setting: str = ""  # the limit's name, unless it is the usual one

    @property
    def where(self) -> str:
        """The limit, as a phrase for messages."""
        if self.setting == _DISK:
            return f"on its disk of {size_text(self.limit)}"
        if not self.cgroup and not self.setting:
            return "on this machine"
        owner = "cgroup" if self.cgroup else "machine"
        return f"under the {owner}'s {self.setting or 'limit'} of {size_text(self.limit)}"


def _read_counters(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}


def cgroups_of(process: Path, controller: str = "memory") -> Iterator[tuple[str, Path]]:
    """The folders of a process's cgroup and its ancestors, each with its version."""
    paths = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for mount in procfs.mounts(process.parent):
        if mount.type in paths and (mount.type == "cgroup2" or controller in mount.options):
            own = paths[mount.type]
            inner = own.relative_to(mount.root) if own.is_relative_to(mount.root) else Path()
            for folder in (inner, *inner.parents):
                yield mount.type, mount.point / folder


def _used_in(version: str, folder: Path, machine: dict[str, int]) -> int:
    """A cgroup's memory use, less what the kernel would reclaim: the page, inode and file name caches."""
    stat = _read_counters(folder / "memory.stat")
    if version == "cgroup2":
        reclaimable = stat["inactive_file"] + stat["active_file"] + stat.get("slab_reclaimable", 0)
        return int((folder / "memory.current").read_text()) - reclaimable
    reclaimable = stat["total_inactive_file"] + stat["total_active_file"]
    # Version 1 has one figure for all kernel memory. The whole machine's figures bound its two parts.
    with suppress(OSError, KeyError):
        kernel = int((folder / "memory.kmem.usage_in_bytes").read_text())
        unreclaimable = 1024 * sum(machine.get(name, 0) for name in _UNRECLAIMABLE)
        reclaimable += min(max(kernel - unreclaimable, 0), 1024 * machine["SReclaimable:"])
    return int((folder / "memory.usage_in_bytes").read_text()) - reclaimable


def headrooms(
    proc: Path = Path("/proc"), cgroups: Iterable[tuple[str, Path]] | None = None
) -> Iterator[Headroom]:
    """What is left on the machine, and under each limit that binds this process."""
    machine: dict[str, int] = {}
    with suppress(OSError, KeyError):
        machine = _read_counters(proc / "meminfo")
        yield Headroom(machine["MemAvailable:"] * 1024, machine["MemTotal:"] * 1024)
        if (proc / "sys/vm/overcommit_memory").read_text().strip() == "2":
            limit, promised = machine["CommitLimit:"] * 1024, machine["Committed_AS:"] * 1024
            yield Headroom(max(limit - promised, 0), limit, setting="commit limit (vm.overcommit_memory=2)")
    with suppress(OSError):
        for version, folder in cgroups_of(proc / "self") if cgroups is None else cgroups:
            for name in _LIMIT_FILES[version]:
                with suppress(OSError, KeyError, ValueError):  # no limit here: no file, or the word "max"
                    if (limit := int((folder / name).read_text())) < _UNLIMITED:
                        free = max(limit - _used_in(version, folder, machine), 0)
                        yield Headroom(free, limit, version, name if name == "memory.high" else "")


def takes_memory(fd: int) -> bool:
    """Whether the file is a memfd, or lies in a folder that is kept in RAM."""
    return bool(is_on_tmpfs(fd))


def disk_headroom(fd: int) -> Headroom | None:
    """What is left on the file's file system, unless that has no size."""
    with suppress(OSError):
        disk = os.fstatvfs(fd)
        if disk.f_blocks:
            return Headroom(disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize, setting=_DISK)
    return None


def step_within(free: int) -> int:
    """How many of the `free` bytes to write before the next check, as others may be writing too."""
    return min(max(free // _MOST_WRITERS, _SHORTEST_STEP), _LONGEST_STEP, free)


def allow_any_growth(size: int, needed: int, expected: int) -> int:
    """The growth check for a file on a disk. It sets no limit, because a full disk fails the write itself."""
    return 1 << 62


def allow_growth(size: int, needed: int, expected: int) -> int:
    """Let a segment grow from `size` to `needed` bytes, and return the size at which to ask again.

    `expected` is the writer's estimate of the final size, for the error.
    """
    headroom = min(headrooms(), default=None)
    if headroom is None:
        return needed + _LONGEST_STEP
    ceiling = size + max(headroom.free - MARGIN, 0)
    if needed > ceiling:
        raise NoRoomError(
            f"The data needs about {size_text(max(needed, expected))} of shared memory beside any original, "
            f"and only {size_text(ceiling)} is free {headroom.where}. Nothing was changed. "
            "Free some memory, raise the limit, share one part at a time and drop its original, "
            "or set ONECOPY_DIR to keep shared data on a disk."
        )
    return needed + step_within(ceiling - needed)


def check_room(needed: int, what: str) -> None:
    """Raise unless this process can take so much more private memory, for `what`."""
    headroom = min(headrooms(), default=None)
    if headroom is not None and needed > headroom.free - MARGIN:
        raise NoRoomError(
            f"{what} needs {size_text(needed)} of memory or more, and only {size_text(headroom.free)} is "
            f"free {headroom.where}. Free some memory, or raise the limit."
        )


def growth_check_for(fd: int) -> Callable[[int, int, int], int]:
    return allow_growth if takes_memory(fd) else allow_any_growth
