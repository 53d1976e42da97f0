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


def _files():
    fds = [entry.split()[1] for entry in held() if entry.startswith("fd ") and "receipts" not in entry]
    return {status.st_ino: status for status in map(os.fstat, map(int, fds))}.values()


def stored_bytes():
    return sum(status.st_size for status in _files())


def allocated_bytes():
    return sum(512 * status.st_blocks for status in _files())


def _private_bytes():
    return int(Path("/proc/self/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0]) << 10


def growth_in_worker(read):
    """How much private memory a forked worker gains by calling `read`."""

    def work(connection):
        gc.freeze()  # a collection would copy the test runner's own objects
        before = _private_bytes()
        read()
        connection.send(_private_bytes() - before)

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(False)
    worker = context.Process(target=work, args=(sender,))
    worker.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        worker.join()
