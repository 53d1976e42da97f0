"""`onecopy doctor`: the limits of this machine that a training job runs into."""

import os
import resource
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from rich.table import Table

from onecopy._doctor.measure import process_memory
from onecopy._doctor.watch.terminal import plain_console
from onecopy._os import memory_limits
from onecopy._shm.backends import selection
from onecopy._shm.segment import draft
from onecopy._util.messages import printable, size_text
from onecopy.errors import OneCopyError

_ENOUGH_SHM, _ENOUGH_DESCRIPTORS, _USUAL_MAPPINGS = 1 << 30, 4096, 65_530


class Check(NamedTuple):
    """One row of the report. Advice makes it a warning."""

    subject: str
    finding: str
    advice: str = ""


def _memory() -> Iterator[Check]:
    headrooms = list(memory_limits.headrooms())
    for headroom in headrooms:
        subject = {"": "memory", "cgroup": "cgroup v1", "cgroup2": "cgroup v2"}[headroom.cgroup]
        advice = ""
        if 10 * headroom.free < headroom.limit:
            advice = "Little is free. `onecopy watch --pid` shows where a job's memory goes."
        setting = f", the {headroom.setting}" if headroom.setting else ""
        yield Check(
            subject, f"{size_text(headroom.free)} free of {size_text(headroom.limit)}{setting}", advice
        )
    if not headrooms:
        yield Check(
            "memory", "unknown", "/proc cannot be read. Sharing works, but `watch` and usage() do not."
        )
    elif not any(headroom.cgroup for headroom in headrooms):
        yield Check("cgroup", "no limit on memory")


def _limits() -> Iterator[Check]:
    used, size = process_memory.shm_of(os.getpid())
    advice = (
        "torch's loader needs room here for its batches. Use onecopy.DataLoader, or Docker's --shm-size=8g."
    )
    finding = f"{size_text(size - used)} free of {size_text(size)}" if size else "missing"
    yield Check("/dev/shm", finding, advice if size - used < _ENOUGH_SHM else "")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    advice = "torch's loader takes one for each tensor that is kept. Use onecopy.DataLoader"
    advice += f", or `ulimit -n {hard}`." if hard > soft else "."
    is_low = 0 <= soft < _ENOUGH_DESCRIPTORS
    yield Check("ulimit -n", f"{soft:,} descriptors (at most {hard:,})", advice if is_low else "")
    if most := process_memory.most_mappings():
        advice = f"That is less than usual. Run `sysctl vm.max_map_count={_USUAL_MAPPINGS}`."
        yield Check("vm.max_map_count", f"{most:,} mappings", advice if most < _USUAL_MAPPINGS else "")


def _back_end() -> Check:
    """Which back end holds segments. One is really made, to show that it works."""
    try:
        with draft("doctor-") as new_segment:
            os.write(new_segment.fd, b"\0")
            segment = new_segment.seal()
            if selection.uses_memfd():
                return Check("back end", "memfd, which needs no room in /dev/shm")
            folder = os.path.dirname(segment.name)
            free = size_text(shutil.disk_usage(folder).free)
            del segment
            finding = f"files in {printable(folder)}, with {free} free"
            if not os.environ.get("ONECOPY_DIR"):
                finding += f", because {selection.memfd_obstacle()}"
            return Check("back end", finding)
    except (OneCopyError, OSError) as error:
        return Check("back end", "does not work", printable(str(error)))


def doctor() -> int:
    checks = [*_memory(), *_limits()]
    back_end = _back_end()
    checks.append(back_end)
    table = Table.grid(padding=(0, 2))
    for overflow in "ellipsis", "ellipsis", "fold":
        table.add_column(overflow=overflow, no_wrap=overflow != "fold")
    for subject, finding, advice in checks:
        table.add_row(
            "warning" if advice else "ok",
            subject,
            f"{finding}\n{advice}".strip(),
            style="yellow" if advice else None,
        )
    plain_console().print(table)
    return 1 if back_end.advice else 0
