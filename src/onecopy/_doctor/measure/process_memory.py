"""Reads a process's memory figures from /proc. psutil lacks the kinds of PSS, and the flag for a fork."""

import mmap
import os
import re
from collections import Counter
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from onecopy._os import procfs
from onecopy._util.public_names import public_in

_FORKED_WITHOUT_EXEC = 0x40
_FIGURE = re.compile(rb"^(\w+): +(\d+) kB", re.MULTILINE)
_REGION = re.compile(
    rb"^(?P<start>[0-9a-f]+)-(?P<end>[0-9a-f]+) \S+ \S+ \S+ (?P<inode>\d+) +(?P<name>.*)", re.MULTILINE
)
_SHARED_NAMES = (b"/memfd:", b"/dev/shm/", b"/dev/zero", b"/SYSV")
_SEALED_SEGMENT = re.compile(rb"onecopy-(?![\w-]*(?:live\d+|batch|refill|receipts)-)[\w-]*[0-9a-f]{32}")
_FEW_BYTES = 1 << 20  # semaphores, for instance

# The private memory that a process has for importing these. That of CUDA is a generous guess.
_INTERPRETER = 40 << 20
_LIBRARIES = {b"/libtorch_cpu.so": 130 << 20, b"/libtorch_cuda.so": 250 << 20, b"/dev/nvidia": 2 << 30}
# Other libraries come to about 1 MiB for each extension module, beyond those that NumPy's users have anyway.
_EXTENSION, _USUAL_EXTENSIONS = re.compile(rb" r-xp .*\.cpython-"), 64


@public_in("onecopy.types")
class ProcessStatus(NamedTuple):
    """The figures of a process that cost the same to read whatever its size."""

    name: str
    is_forked: bool
    faults: int
    reserved: int  # address space
    rss: int
    anonymous: int


@public_in("onecopy.types")
class ProcessPages(NamedTuple):
    """The figures of a process for which the kernel walks all its page tables."""

    pss: int
    pss_anonymous: int
    private: int
    held: dict[int, int]  # the shared memory that it has open, in bytes by inode
    pss_shared: int  # its share of the shared memory in `held`; other shared memory is just PSS
    mappings: int
    libraries: int  # an estimate of the private memory that its imports take
    is_python: bool
    has_shared_data: bool = False  # whether it maps a result of share(), once() or load()


def read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", 0) as file:
        return file.read()


def status_of(pid: int) -> ProcessStatus:
    stat = procfs.stat_of(pid)
    reserved, rss, of_files = (int(pages) * mmap.PAGESIZE for pages in read(pid, "statm").split()[:3])
    is_forked = bool(stat.flags & _FORKED_WITHOUT_EXEC)
    return ProcessStatus(stat.name, is_forked, stat.minor_faults, reserved, rss, rss - of_files)


def descriptors_of(pid: int) -> int:
    """The number of its open descriptors. Since Linux 6.2 that is the folder's size."""
    return os.stat(f"/proc/{pid}/fd").st_size or len(os.listdir(f"/proc/{pid}/fd"))


def thread_names(pid: int) -> set[str]:
    names = set()
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(FileNotFoundError, ProcessLookupError):
            names.add(os.fsdecode(read(pid, f"task/{thread}/comm").strip()))
    return names


def _held_by(pid: int) -> dict[int, int]:
    """The size of each file of shared memory that the process has open, by inode."""
    held = {}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            if os.readlink(link := f"/proc/{pid}/fd/{fd}".encode()).startswith(_SHARED_NAMES):
                status = os.stat(link)
                held[status.st_ino] = 512 * status.st_blocks
    return held


def _figures(text: bytes) -> Counter[bytes]:
    """The sum of each `Name: 12 kB` figure in the text, in bytes."""
    figures: Counter[bytes] = Counter()
    for name, size in _FIGURE.findall(text):
        figures[name] += int(size) << 10
    return figures


def _totals(pid: int) -> Counter[bytes]:
    try:
        return _figures(read(pid, "smaps_rollup"))
    except FileNotFoundError:  # in some sandboxes
        return _figures(read(pid, "smaps"))


def _shared_by_inode(smaps: bytes) -> Counter[int]:
    """The PSS of each file of shared memory that is mapped, by inode."""
    sizes: Counter[int] = Counter()
    regions = list(_REGION.finditer(smaps))
    for region, end in zip(regions, [*(later.start() for later in regions[1:]), len(smaps)], strict=False):
        if region["name"].startswith(_SHARED_NAMES):
            figures = _figures(smaps[region.end() : end])
            sizes[int(region["inode"])] += max(figures[b"Pss"] - figures[b"Anonymous"], 0)
    return sizes


def pages_of(pid: int) -> ProcessPages:
    maps, held = read(pid, "maps"), _held_by(pid)
    figures = _totals(pid)
    lines = (line for line in maps.splitlines() if b" /usr/" not in line and not line.endswith(b".so"))
    unheld = sum(
        int(end, 16) - int(start, 16)
        for start, end, inode, name in _REGION.findall(b"\n".join(lines))
        if name.startswith(_SHARED_NAMES) and int(inode) not in held
    )
    all_shared = figures[b"Pss_Shmem"]
    pss_shared = all_shared if held else 0
    if b"Pss_Shmem" not in figures or (held and unheld > _FEW_BYTES):  # the first before Linux 5.3
        by_inode = _shared_by_inode(read(pid, "smaps"))
        all_shared, pss_shared = by_inode.total(), sum(by_inode[inode] for inode in held)
    unshared = figures[b"Pss"] - all_shared
    extensions = max(len(_EXTENSION.findall(maps)) - _USUAL_EXTENSIONS, 0)
    libraries = _INTERPRETER + sum(size for name, size in _LIBRARIES.items() if name in maps)
    return ProcessPages(
        pss=figures[b"Pss"],
        pss_anonymous=figures.get(b"Pss_Anon", min(unshared, figures[b"Anonymous"])),
        private=min(figures[b"Private_Clean"] + figures[b"Private_Dirty"], unshared),
        held=held,
        pss_shared=pss_shared,
        mappings=maps.count(b"\n"),
        libraries=libraries + (extensions << 20),
        is_python=b"python" in maps,
        has_shared_data=_SEALED_SEGMENT.search(maps) is not None,
    )


@cache
def divides_shared_pages() -> bool:
    """Whether PSS divides shared pages, as tried on a file that is mapped twice. gVisor's PSS is just RSS."""
    with suppress(OSError), open("/proc/self/exe", "rb") as file:
        mappings = [mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_COPY) for _ in range(2)]
        with mappings[0], mappings[1]:
            for mapping in mappings:
                mapping.read_byte()
            figures = _totals(os.getpid())
        return figures[b"Pss"] < figures[b"Rss"]
    return True


def used_on_machine() -> int:
    with open("/proc/meminfo", "rb") as file:
        figures = _figures(file.read())
    return figures[b"MemTotal"] - figures[b"MemFree"]


def shm_of(pid: int) -> tuple[int, int]:
    """The bytes used in the /dev/shm that this process sees, and its size."""
    for path in f"/proc/{pid}/root/dev/shm", "/dev/shm":
        with suppress(OSError):
            system = os.statvfs(path)
            return (system.f_blocks - system.f_bfree) * system.f_frsize, system.f_blocks * system.f_frsize
    return 0, 0


def most_mappings() -> int | None:
    with suppress(OSError), open("/proc/sys/vm/max_map_count") as file:
        return int(file.read())
    return None


def oom_kills() -> int:
    """The OOM kills on the whole machine since it started. Kills for a cgroup's limit count too."""
    with suppress(OSError), open("/proc/vmstat") as file:
        return sum(int(line.split()[1]) for line in file if line.startswith("oom_kill "))
    return 0
