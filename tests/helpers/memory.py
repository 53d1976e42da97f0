"""Measures a process's shared and private memory. It imports neither torch nor onecopy."""

import gc
import multiprocessing
import os
import re
from contextlib import suppress
from pathlib import Path

MIB = 1 << 20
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


def growth_in_worker(read):
    """How much private memory a forked worker gains by calling `read`."""

    def work(connection):
        gc.freeze()  # a collection would copy the test runner's own objects
        before = private_bytes()
        read()
        connection.send(private_bytes() - before)

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(False)
    worker = context.Process(target=work, args=(sender,))
    worker.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        worker.join()
