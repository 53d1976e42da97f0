"""The memory that a job really takes. RSS would count each shared page once for every process."""

import os
from collections import Counter
from contextlib import suppress

import psutil

from onecopy._segment.hold import NAME_PREFIX

_SEGMENT = f"/memfd:{NAME_PREFIX}"


def job_memory(pid: int) -> int:
    """PSS summed over a process and its descendants, plus the pages of segments that none has touched."""
    root = psutil.Process(pid)
    total = 0
    sizes: dict[str, int] = {}
    touched: Counter[str] = Counter()
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            for part in process.memory_maps():
                total += part.pss
                if part.path.startswith(_SEGMENT):
                    touched[part.path.split()[0]] += max(part.pss - part.anonymous, 0)
            sizes |= _segments_of(process.pid)
    return total + sum(max(size - touched[name], 0) for name, size in sizes.items())


def _segments_of(pid: int) -> dict[str, int]:
    sizes = {}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            link = f"/proc/{pid}/fd/{fd}"
            if (target := os.readlink(link)).startswith(_SEGMENT):
                sizes[target.split()[0]] = 512 * os.stat(link).st_blocks
    return sizes
