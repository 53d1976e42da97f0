"""Runs a ring's refills, one after another, on persistent workers.

A task is a range of calls. A worker stages a task's records in a file, and this process appends them in the
order of the calls.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from multiprocessing import connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

from onecopy._launch import jobs, ranks
from onecopy._mutable.ring import refill_worker, seeds
from onecopy._mutable.ring.refill_worker import RECORD_SIZE, SUCCESS, RefillSpec, RefillTarget
from onecopy._os import file_ranges
from onecopy._os.descriptors import Descriptor
from onecopy._os.worker_lifetime import preload, worker_target
from onecopy._shm import receipts
from onecopy._transport.channel import Channel, pair
from onecopy._util import remote_errors, rng_state
from onecopy._util.arguments import whole_number
from onecopy._util.messages import printable, type_text
from onecopy._util.progress import Progress
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError, UnstorableError, WorkerError

_TASKS_PER_WORKER = 24  # more would cost messages, and fewer would leave cores idle at the end
_MOST_CALLS_PER_TASK = 1024
_TASKS_AT_ONCE = 2  # tasks that a worker has at once
_MOST_WAITING = 96  # finished tasks behind a slow one, each with a descriptor
_FREE_EVERY = 4 << 20


@public_in("onecopy.types")
class Refill:
    """A refill that has been started."""

    def __init__(self) -> None:
        self._ended = threading.Event()
        self._error: BaseException | None = None
        self._is_reported = False

    def done(self) -> bool:
        return self._ended.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether it has ended, and raises its error if it has one."""
        if self._ended.wait(timeout) and self._error is not None:
            self._is_reported = True
            raise self._error
        return self.done()


class _Worker:
    """A worker process, with a pipe for tasks and replies, and a channel for the files of staged records."""

    def __init__(self) -> None:
        preload(
            refill_worker.__name__, *(name for name in ("torch", "torch_geometric") if name in sys.modules)
        )
        self.connection, theirs = multiprocessing.Pipe()
        self.files, their_files = map(Channel, pair())
        with theirs:
            try:
                self._start("forkserver", theirs, their_files)
            except (OSError, EOFError):  # the fork server is our parent's, has died, or has no temp folder
                self._start("spawn", theirs, their_files)
        self.tasks: deque[int] = deque()
        self._tickets: list[receipts.Ticket] = []

    def _start(self, method: str, *ends: object) -> None:
        """Start the process. Neither spawn nor a fork server inherits the trainer's heap or CUDA state."""
        context: Any = multiprocessing.get_context(method)
        self.process = context.Process(
            target=worker_target(method, refill_worker.serve), args=ends, daemon=True
        )
        self.process.start()

    def send(self, message: object) -> None:
        with receipts.logging_tickets(self._tickets):
            pickled = ForkingPickler.dumps(message)
        with suppress(BrokenPipeError, ConnectionResetError):  # `receive` reports its death
            self.connection.send_bytes(pickled)

    def receive(self) -> Descriptor:
        """The file with the records of its oldest task. Raises the worker's error, or one for its death."""
        try:
            reply = self.connection.recv_bytes() if self.connection.poll() else None
        except (EOFError, OSError):
            reply = None
        if reply is not None and reply != SUCCESS:
            raise remote_errors.revive(reply)
        if reply is None or (staged := self._receive_file()) is None:
            raise WorkerError(f"A refill's worker, process {self.process.pid}, {self._cause_of_death()}")
        self._tickets.clear()  # a reply shows that the handles in the spec have arrived
        return staged

    def _receive_file(self) -> Descriptor | None:
        """Wait for the file that follows a reply. None if the worker dies first."""
        while (received := self.files.try_receive()) is None:
            if self.files.end not in connection.wait([self.files.end, self.process.sentinel]):
                return None
        _, (staged,) = received
        return staged

    def _cause_of_death(self) -> str:
        self.process.join(5)
        code = self.process.exitcode or 0
        if code == -signal.SIGKILL:
            return "was killed, perhaps for lack of memory. The ring has the records of the calls before."
        if code < 0:
            return f"died of {signal.Signals(-code).name}. The ring has the records of the calls before."
        return (
            f"exited with status {code}. A worker imports your script, so the script's work must stand under "
            '`if __name__ == "__main__":`. Or pass workers=0.'
        )

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()
        self.files.drain()
        for ticket in self._tickets:
            receipts.sign(ticket)


def _end_workers(owner_pid: int, workers: list[_Worker], keep: int = 0) -> None:
    """End all but `keep` workers. In a forked child it does nothing, because they are the parent's."""
    while os.getpid() == owner_pid and len(workers) > keep:
        workers.pop().end()


def _staged_records(staged: Descriptor) -> Iterator[bytes]:
    """The records in a worker's file. They are freed as they are read, so that none is held twice."""
    with os.fdopen(staged.fd, "rb", 1 << 18, closefd=False) as file:
        file.seek(0)
        unfreed = 0
        while head := file.read(RECORD_SIZE.size):
            yield (record := file.read(*RECORD_SIZE.unpack(head)))
            if (unfreed := unfreed + len(record)) >= _FREE_EVERY:
                file_ranges.punch(staged.fd, 0, file.tell())
                unfreed = 0


class Refiller:
    """The workers of one ring in one process, and the refill that they are running."""

    def __init__(self) -> None:
        self._owner_pid = os.getpid()
        self._workers: list[_Worker] = []
        self._latest: Refill | None = None
        self._start_lock = threading.Lock()
        weakref.finalize(self, _end_workers, self._owner_pid, self._workers).atexit = False

    def is_ours(self) -> bool:
        """False in a forked child, which must not use its parent's workers."""
        return self._owner_pid == os.getpid()

    def refill(
        self,
        ring: RefillTarget,
        generate: Callable[..., Iterable[Any]],
        calls: Any,
        args: Any,
        workers: Any,
        seed: Any,
        wait: bool,
    ) -> Refill:
        if not callable(generate) or not isinstance(args, (tuple, list)):
            raise ArgumentError(
                f"refill() takes a function and, as args=, a tuple, and not a {type_text(generate)} and a "
                f"{type_text(args)}."
            )
        calls, entropy = whole_number(calls, "calls", 0), seeds.entropy_of(seed)
        count = (
            min(jobs.cores_per_rank(), max(calls, 1))
            if workers is None
            else whole_number(workers, "workers", 0)
        )
        if count and multiprocessing.current_process().daemon:
            if workers is not None or not wait:
                raise ArgumentError("A pool's or a loader's worker may not start workers. Pass workers=0.")
            count = 0
        if not count and not wait:
            raise ArgumentError(
                "A refill in the background needs workers: it would disturb the trainer's random state."
            )
        with self._start_lock:
            if self._latest is not None and not self._latest._is_reported:
                self._latest.wait()
            rank, node = ranks.rank_key()
            streams = seeds.Streams(entropy, (rank, node, ring._count_refill(rank)))
            torch = sys.modules.get("torch")
            torch_dtype = None if torch is None else torch.get_default_dtype()
            spec = RefillSpec(ring, generate, tuple(args), streams, torch_dtype)
            refill = Refill()
            if not count:
                self._run_here(spec, calls)
            elif calls:
                self._start(spec, count)
                if not wait:
                    self._latest = refill
                    threading.Thread(
                        target=self._run_in_background, args=(spec, calls, refill), daemon=True
                    ).start()
                    return refill
                self._run(spec, calls, Progress("Refilling", calls, "{:,} calls".format))
            self._latest = None
            refill._ended.set()
            return refill

    @staticmethod
    def _run_here(spec: RefillSpec, calls: int) -> None:
        """Make the calls in this process, and leave its random state as it was."""
        with rng_state.preserved(), closing(Progress("Refilling", calls, "{:,} calls".format)) as progress:
            for call in range(calls):
                had_torch = "torch" in sys.modules
                records = list(spec.encoded(call))
                if not had_torch and "torch" in sys.modules:  # the call imported it, so it was not seeded
                    records = list(spec.encoded(call))
                spec.ring._extend_encoded(records)
                progress.advance(1)

    def _start(self, spec: RefillSpec, count: int) -> None:
        """Have `count` workers, and send the spec at once, so that the caller may change its arguments."""
        if not all(worker.process.is_alive() for worker in self._workers):
            _end_workers(self._owner_pid, self._workers)
        _end_workers(self._owner_pid, self._workers, count)
        try:
            while len(self._workers) < count:
                self._workers.append(_Worker())
            for worker in self._workers:
                worker.send(spec)
        except BaseException as error:
            _end_workers(self._owner_pid, self._workers)  # one may have half a message
            if not isinstance(error, (TypeError, AttributeError, pickle.PicklingError)):
                raise
            raise UnstorableError(
                f"generate and its args must be picklable to reach the workers ({printable(str(error))}). "
                "Define it at the top of a module, or pass workers=0."
            ) from None

    def _run_in_background(self, spec: RefillSpec, calls: int, refill: Refill) -> None:
        try:
            self._run(spec, calls, None)
        except BaseException as error:
            refill._error = error.with_traceback(None)
            print(f"onecopy: a refill in the background failed. {printable(str(error))}", file=sys.stderr)
        del spec
        refill._ended.set()

    def _run(self, spec: RefillSpec, calls: int, progress: Progress | None) -> None:
        """Hand out the tasks, and append their records in order."""
        step = min(max(calls // (_TASKS_PER_WORKER * len(self._workers)), 1), _MOST_CALLS_PER_TASK)
        starts = range(0, calls, step)
        finished: dict[int, Descriptor] = {}
        sent = appended = 0
        try:
            while appended < len(starts):
                while sent < min(len(starts), appended + _MOST_WAITING + len(self._workers)):
                    worker = min(self._workers, key=lambda worker: len(worker.tasks))
                    # Near the end, a task must not wait behind another while a worker is idle.
                    is_near_end = len(starts) - sent <= len(self._workers)
                    if len(worker.tasks) >= (1 if is_near_end else _TASKS_AT_ONCE):
                        break
                    worker.send(range(starts[sent], min(starts[sent] + step, calls)))
                    worker.tasks.append(sent)
                    sent += 1
                if appended in finished:
                    spec.ring._extend_encoded(_staged_records(finished.pop(appended)))
                    appended += 1
                    if progress is not None:
                        progress.advance(min(step, calls - progress.done))
                    continue
                ends = {
                    end: worker
                    for worker in self._workers
                    for end in (worker.connection, worker.process.sentinel)
                }
                for worker in {ends[end] for end in connection.wait(list(ends))}:
                    staged = worker.receive()
                    finished[worker.tasks.popleft()] = staged
                    del staged
            for worker in self._workers:
                worker.send(None)
        except BaseException:
            finished.clear()
            _end_workers(self._owner_pid, self._workers)  # they may be in the middle of anything
            raise
        finally:
            if progress is not None:
                progress.close()
