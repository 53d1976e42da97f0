"""How much more memory this process may take before the kernel kills something."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from onecopy._errors import NoRoomError
from onecopy._text import size_text

_MARGIN = 16 << 20  # for the interpreter to go on, and for the error itself
_STEP = 64 << 20  # other processes take memory too, so look again this often
_UNLIMITED = 1 << 62  # version 1 writes a huge number
_CGROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


class Room(NamedTuple):
    free: int
    limit: int
    cgroup: str | None = None  # its version, or None for the machine

    @property
    def where(self) -> str:
        return f"under the cgroup's limit of {size_text(self.limit)}" if self.cgroup else "on this machine"


def _figures(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value, *_ in map(str.split, path.read_text().splitlines())}


def cgroups_of(process: Path) -> Iterator[tuple[str, Path]]:
    """The folders of a process's memory cgroup and its ancestors, each with its version."""
    paths = {}
    for line in (process / "cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in (process.parent / "self/mountinfo").read_text(errors="replace").splitlines():
        mount, _, filesystem = line.partition(" - ")
        version = filesystem.split()[0]
        if version in paths and (version == "cgroup2" or "memory" in filesystem.split()[-1].split(",")):
            root, top = map(Path, mount.split()[3:5])
            inner = paths[version].relative_to(root) if paths[version].is_relative_to(root) else Path()
            for folder in (inner, *inner.parents):
                yield version, top / folder


def rooms(proc: Path = Path("/proc"), cgroups: Iterable[tuple[str, Path]] | None = None) -> Iterator[Room]:
    """What is left on the machine, and under each cgroup limit that binds this process."""
    with suppress(OSError, KeyError):
        machine = _figures(proc / "meminfo")
        yield Room(machine["MemAvailable:"] * 1024, machine["MemTotal:"] * 1024)
    with suppress(OSError):
        for version, folder in cgroups_of(proc / "self") if cgroups is None else cgroups:
            limit_file, usage_file, prefix = _CGROUP_FILES[version]
            with suppress(OSError, KeyError, ValueError):  # no limit here: no file, or the word "max"
                if (limit := int((folder / limit_file).read_text())) < _UNLIMITED:
                    stat = _figures(folder / "memory.stat")
                    reclaimable = stat[prefix + "inactive_file"] + stat[prefix + "active_file"]
                    used = int((folder / usage_file).read_text()) - reclaimable
                    yield Room(max(limit - used, 0), limit, version)


def allow_any_growth(size: int, needed: int, expected: int) -> int:
    """For a file on a disk, which refuses a write itself when it is full."""
    return 1 << 62


def allow_growth(size: int, needed: int, expected: int) -> int:
    """Let a segment grow from `size` to `needed` bytes, and return the size at which to ask again.

    `expected` is the writer's estimate of the final size, for the error.
    """
    room = min(rooms(), default=None)
    if room is None:
        return needed + _STEP
    ceiling = size + max(room.free - _MARGIN, 0)
    if needed > ceiling:
        raise NoRoomError(
            f"The data needs about {size_text(max(needed, expected))} of shared memory beside any original, "
            f"and only {size_text(ceiling)} is free {room.where}. Nothing was changed. "
            "Free some memory, raise the limit, share one part at a time and drop its original, "
            "or set ONECOPY_DIR to keep shared data on a disk."
        )
    return min(needed + _STEP, ceiling)
