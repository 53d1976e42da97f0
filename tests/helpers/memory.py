"""Measures a process's shared and private memory. It imports neither torch nor onecopy."""

import ctypes
import gc
import multiprocessing
import os
import re
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

MIB = 1 << 20
_PR_SET_THP_DISABLE = 41
_SEGMENT = re.compile(r"[/:]onecopy-[\w-]*[0-9a-f]{32}")


def held():
    """This process's descriptors and mappings of onecopy's memory."""
    found = {line for line in Path("/proc/self/maps").read_text().splitlines() if _SEGMENT.search(line)}
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if _SEGMENT.search(target := os.readlink(f"/proc/self/fd/{fd}")):
                found.add(f"fd {fd} {target}")
    return found


def lies_in_a_segment(array):
    """Whether an array's or a tensor's first element is in onecopy's memory.

    A short message does not show that for a tensor, since torch's own reducer sends a descriptor.
    """
    address = array.data_ptr() if hasattr(array, "data_ptr") else array.ctypes.data
    spans = (entry.split()[0].split("-") for entry in held() if not entry.startswith("fd "))
    return any(int(start, 16) <= address < int(end, 16) for start, end in spans)


def _descriptors():
    return [int(entry.split()[1]) for entry in held() if entry.startswith("fd ") and "receipts" not in entry]


def _files():
    return {status.st_ino: status for status in map(os.fstat, _descriptors())}.values()


def stored_files():
    """The inode and the size of the file under each descriptor."""
    return {fd: (os.fstat(fd).st_ino, os.fstat(fd).st_size) for fd in _descriptors()}


def stored_bytes():
    return sum(status.st_size for status in _files())


def allocated_bytes():
    return sum(512 * status.st_blocks for status in _files())


def private_bytes(pid="self"):
    """Anonymous memory. Unlike all of PSS, it does not depend on who else maps the same libraries."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0]) << 10


@contextmanager
def _idle_twin():
    """The id of a fork of this process that only waits."""
    ours, theirs = multiprocessing.Pipe()
    if (twin := os.fork()) == 0:
        try:
            ours.close()
            theirs.send_bytes(b"ready")
            os.read(theirs.fileno(), 1)
        finally:
            os._exit(0)
    try:
        ours.recv_bytes()
        yield twin
    finally:
        os.kill(twin, signal.SIGKILL)
        os.waitpid(twin, 0)


def _private_bytes_above(twin):
    while True:
        base, own = private_bytes(twin), private_bytes()
        if abs(private_bytes(twin) - base) < MIB / 16:
            return own - base


def growth_from(read):
    """How much private memory this process, a worker, gains by calling `read`.

    Its share of the inherited pages also rises when the parent frees or copies its own, as polars' threads do
    at any time. So it is measured against an idle twin, whose share rises alike.
    """
    # NumPy leaves parts of the runner's heap marked for huge pages, where one write would cost 2 MiB.
    ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    with _idle_twin() as twin:
        before = _private_bytes_above(twin)
        read()
        return _private_bytes_above(twin) - before


def growth_in_worker(read):
    """The same for a new forked worker."""

    def work(connection):
        gc.freeze()  # a collection would copy the test runner's own objects
        connection.send(growth_from(read))

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(False)
    worker = context.Process(target=work, args=(sender,))
    worker.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        worker.join()
