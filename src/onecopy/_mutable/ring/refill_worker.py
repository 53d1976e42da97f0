"""A refill's worker process. It writes each task's records to shared memory, and its parent appends them."""

import os
import pickle
import signal
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, BinaryIO, NamedTuple, Protocol

from onecopy._mutable.ring.seeds import Streams
from onecopy._os import memory_limits
from onecopy._os.worker_lifetime import end_with_parent
from onecopy._thresholds import UNCHECKED_REFILL
from onecopy._transport.channel import Channel, anonymous_file
from onecopy._util import remote_errors
from onecopy._util.messages import type_text
from onecopy.errors import ArgumentError, WorkerError

RECORD_SIZE = struct.Struct("q")  # stands before each record
SUCCESS = b""  # the reply to a task whose records follow; any other reply describes an error


class RefillTarget(Protocol):
    """What a refill needs of its ring."""

    def _encode(self, record: Any) -> bytes: ...
    def _extend_encoded(self, records: Iterable[bytes]) -> None: ...
    def _count_refill(self, rank: int) -> int:
        """Adds one to this rank's count of refills, and returns the count before."""


class RefillSpec(NamedTuple):
    """All that a worker needs to make any call of one refill."""

    ring: RefillTarget
    generate: Callable[..., Iterable[Any]]
    args: tuple[Any, ...]
    streams: Streams
    torch_dtype: Any  # the parent's default, or None without torch

    def encoded(self, call: int) -> Iterator[bytes]:
        """Make the call with this number, and encode its records."""
        records = self.generate(self.streams.start(call), *self.args)
        # Iterating one of these would store its keys or characters. A PyG graph has `stores`.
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


def _write(spec: RefillSpec, calls: range, file: BinaryIO) -> None:
    had_torch = "torch" in sys.modules
    allow_growth = memory_limits.growth_check_for(file.fileno())
    size, allowed = 0, UNCHECKED_REFILL
    for call in calls:
        for record in spec.encoded(call):
            if (needed := size + RECORD_SIZE.size + len(record)) > allowed:
                allowed = allow_growth(size, needed, 0)
            size = needed
            file.write(RECORD_SIZE.pack(len(record)))
            file.write(record)
        if not had_torch and "torch" in sys.modules:  # the call imported it, so it was not seeded
            file.seek(0)
            file.truncate(0)
            return _write(spec, calls, file)


def serve(connection: Connection, files: Channel) -> None:
    """The worker's main loop.

    A message is a RefillSpec, which comes first, a range of calls, or None when the refill is over.
    """
    end_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    spec: Any = None
    while True:
        try:
            message = connection.recv_bytes()
        except (EOFError, OSError):
            return
        what = "import generate (a worker needs it at the top of a module or script)"
        try:
            task = pickle.loads(message)
            if not isinstance(task, range):
                spec = task
                if spec is not None and spec.torch_dtype is not None:
                    import_module("torch").set_num_threads(1)
                    import_module("torch").set_default_dtype(spec.torch_dtype)
                continue
            what = "refill the ring"
            staged = anonymous_file("refill-")
            with os.fdopen(staged.fd, "wb", 1 << 18, closefd=False) as file:
                _write(spec, task, file)
        except SystemExit as error:
            connection.send_bytes(
                remote_errors.describe(WorkerError(f"it called sys.exit({error.code!r})"), what)
            )
        except Exception as error:
            connection.send_bytes(remote_errors.describe(error, what))
        else:
            connection.send_bytes(SUCCESS)
            files.deliver(b"records", [staged])
            del staged
