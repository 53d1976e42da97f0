"""A refill's worker. It writes each task's records to shared memory, and its owner appends them."""

import os
import pickle
import signal
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from onecopy._changing.seeds import Streams
from onecopy._errors import ArgumentError, WorkerError
from onecopy._segment import room
from onecopy._segment.channel import Channel, anonymous_file
from onecopy._segment.parent import end_with_parent
from onecopy._sources import failures
from onecopy._text import type_text

if TYPE_CHECKING:
    from onecopy._changing.ring import Ring

SIZE = struct.Struct("q")  # stands before each record
_UNCHECKED = 1 << 18


class Job(NamedTuple):
    ring: "Ring"
    generate: Callable[..., Iterable[Any]]
    args: tuple[Any, ...]
    streams: Streams
    torch_dtype: Any  # its owner's default, or None without torch

    def encoded(self, call: int) -> Iterator[bytes]:
        records = self.generate(self.streams.start(call), *self.args)
        # Iterating one of these would store its keys or characters.
        if (
            isinstance(records, (str, bytes, Mapping))
            or not isinstance(records, Iterable)
            or hasattr(records, "stores")
        ):
            raise ArgumentError(
                f"generate must return an iterable of records, and it returned a {type_text(records)}. "
                "For one record, return [record]."
            )
        return map(self.ring._encode, records)


def _write(job: Job, calls: range, file: BinaryIO) -> None:
    had_torch = "torch" in sys.modules
    allow_growth, size, allowed = room.growth_check_for(file.fileno()), 0, _UNCHECKED
    for call in calls:
        for record in job.encoded(call):
            if (needed := size + SIZE.size + len(record)) > allowed:
                allowed = allow_growth(size, needed, 0)
            size = needed
            file.write(SIZE.pack(len(record)))
            file.write(record)
        if not had_torch and "torch" in sys.modules:  # so that call's torch was not seeded
            file.truncate(file.seek(0))
            return _write(job, calls, file)


def serve(connection: Connection, files: Channel) -> None:
    """A message is a job, which comes first, a range of calls, or None when the job is over."""
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the owner decides
    job: Any = None
    while True:
        try:
            message = connection.recv_bytes()
        except (EOFError, OSError):
            return
        what = "import generate (a worker needs it at the top of a module or script)"
        try:
            task = pickle.loads(message)
            if not isinstance(task, range):
                job = task
                if job is not None and job.torch_dtype is not None:
                    import_module("torch").set_num_threads(1)
                    import_module("torch").set_default_dtype(job.torch_dtype)
                continue
            what = "refill the ring"
            staged = anonymous_file("refill-")
            with os.fdopen(staged.fd, "wb", 1 << 18, closefd=False) as file:
                _write(job, task, file)
        except SystemExit as error:
            connection.send_bytes(failures.describe(WorkerError(f"it called sys.exit({error.code!r})"), what))
        except Exception as error:
            connection.send_bytes(failures.describe(error, what))
        else:
            connection.send_bytes(b"")
            files.deliver(b"records", [staged])
            del staged
