"""Measures what a DataLoader adds to its dataset: a list of indices, and prefetched batches."""

import multiprocessing
import os
import stat
import sys
from contextlib import closing, suppress
from typing import Any

from onecopy._share.deep_size.sizer import Sizer
from onecopy._util.optional import derives_from

_LISTED_INDEX = 48  # bytes: an int, its place in the list, and its place in the tensor that it came from
_BATCH_TIMEOUT = 30  # seconds


def is_loader(obj: object) -> bool:
    return derives_from(type(obj), "torch.utils.data", "DataLoader")


def start_method_of(loader: Any) -> str:
    """The loader's start method, found without fixing the program's default, as asking for it would."""
    given = loader.multiprocessing_context
    context = getattr(given, "_base", given) or multiprocessing
    return str(context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0])


def index_bytes(loader: Any) -> int:
    """The bytes that the loader's sampler takes for Python ints, in one rank."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    sampler = getattr(sampler, "sampler", sampler)

    def is_a(name: str) -> bool:
        return derives_from(type(sampler), "torch.utils.data", name)

    listed = 0 if getattr(loader, "_onecopy_upgraded", False) else _LISTED_INDEX
    if is_a("DistributedSampler"):  # each rank lists all the indices, and then takes its own
        return int(listed * sampler.total_size)
    if is_a("RandomSampler"):
        return 0 if sampler.replacement else listed * len(sampler.data_source)
    with closing(Sizer()) as sizer:
        sizer.set_aside(loader.dataset)
        held = sizer.sums_of(sampler).private_bytes
    drawn = len(sampler) if is_a("WeightedRandomSampler") or is_a("SubsetRandomSampler") else 0
    return held + listed * drawn


def batch_bytes(loader: Any) -> int | None:
    """The size of the loader's first batch, or None if reading it fails or takes too long.

    It is read in a forked child, because reading a sample may open files, fill caches and draw numbers.
    """
    receiver, sender = multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(
        target=_measure_batch, args=(loader, sender), daemon=True
    )
    with receiver, suppress(EOFError, OSError, AssertionError):
        with sender:
            child.start()
        try:
            return int(receiver.recv()) if receiver.poll(_BATCH_TIMEOUT) else None
        finally:
            child.kill()
            child.join()
    return None


def _measure_batch(loader: Any, sender: Any) -> None:
    with suppress(Exception):
        _detach_descriptors(sender.fileno())
        sys.modules["torch"].set_num_threads(1)
        loader.num_workers, loader.pin_memory, loader.timeout = 0, False, 0
        sums = Sizer().sums_of(next(iter(loader)))
        sender.send(sums.size + sums.pickled + sums.tensors)


def _detach_descriptors(kept: int) -> None:
    """In a forked child, make sure that using any descriptor but `kept` cannot disturb the parent.

    Files are opened again, because their positions are common to both processes. Pipes, sockets and the
    standard streams become /dev/null, because the child must not read them at all.
    """
    import fcntl

    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {kept}:
        with suppress(OSError):
            mode = os.fstat(fd).st_mode
            if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or fd <= 2:
                own = os.open(os.devnull, os.O_RDWR)
            elif stat.S_ISREG(mode):
                flags = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND)
                own = os.open(f"/proc/self/fd/{fd}", flags)
                os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
            else:
                continue
            os.dup2(own, fd)
            os.close(own)
