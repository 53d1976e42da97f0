"""Runs a ring's refills, one after another, on workers that last."""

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
from onecopy._mutable.ring.refill_worker import SIZE, RefillSpec, RefillTarget
from onecopy._os import file_ranges
from onecopy._os.descriptors import Descriptor
from onecopy._os.worker_lifetime import preload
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
_AHEAD = 2  # tasks that a worker has at once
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
        """Neither method copies the trainer's heap, or inherits its CUDA state."""
        context: Any = multiprocessing.get_context(method)
        self.process = context.Process(target=refill_worker.serve, args=ends, daemon=True)
        self.process.start()

    def send(self, message: object) -> None:
        with receipts.noting(self._tickets):
            pickled = ForkingPickler.dumps(message)
        with suppress(BrokenPipeError, ConnectionResetError):  # `receive` reports its death
            self.connection.send_bytes(pickled)

    def receive(self) -> Descriptor:
        try:
            failure = self.connection.recv_bytes() if self.connection.poll() else None
        except (EOFError, OSError):
            failure = None
        if failure:
            raise remote_errors.revive(failure)
        if failure is None or (staged := self._receive_file()) is None:
            raise WorkerError(f"A refill's worker, process {self.process.pid}, {self._fate()}")
        self._tickets.clear()  # so it has the job
        return staged

    def _receive_file(self) -> Descriptor | None:
        """None if the worker dies first."""
        while (received := self.files.try_receive()) is None:
            if self.files.end not in connection.wait([self.files.end, self.process.sentinel]):
                return None
        return received[1][0]

    def _fate(self) -> str:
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


def _end_all(owner: int, workers: list[_Worker], keep: int = 0) -> None:
    while os.getpid() == owner and len(workers) > keep:
        workers.pop().end()


def _staged_records(staged: Descriptor) -> Iterator[bytes]:
    """They are freed as they are read, so that no record is held twice."""
    with os.fdopen(staged.fd, "rb", 1 << 18, closefd=False) as file:
        unfreed = file.seek(0)
        while head := file.read(SIZE.size):
            yield (record := file.read(*SIZE.unpack(head)))
            if (unfreed := unfreed + len(record)) >= _FREE_EVERY:
                file_ranges.punch(staged.fd, 0, file.tell())
                unfreed = 0


class Refiller:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._workers: list[_Worker] = []
        self._latest: Refill | None = None
        self._starting = threading.Lock()
        weakref.finalize(self, _end_all, self._owner, self._workers).atexit = False

    def is_ours(self) -> bool:
        return self._owner == os.getpid()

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
        with self._starting:
            if self._latest is not None and not self._latest._is_reported:
                self._latest.wait()
            rank, torch = ranks.rank_key(), sys.modules.get("torch")
            streams = seeds.Streams(entropy, (*rank, ring._count_refill(rank[0])))
            job = RefillSpec(ring, generate, tuple(args), streams, torch and torch.get_default_dtype())
            refill = Refill()
            if not count:
                self._run_here(job, calls)
            elif calls:
                self._start(job, count)
                if not wait:
                    self._latest = refill
                    threading.Thread(target=self._run_behind, args=(job, calls, refill), daemon=True).start()
                    return refill
                self._run(job, calls, Progress("Refilling", calls, "{:,} calls".format))
            self._latest = None
            refill._ended.set()
            return refill

    @staticmethod
    def _run_here(job: RefillSpec, calls: int) -> None:
        with rng_state.preserved(), closing(Progress("Refilling", calls, "{:,} calls".format)) as progress:
            for call in range(calls):
                had_torch, records = "torch" in sys.modules, list(job.encoded(call))
                was_seeded = had_torch or "torch" not in sys.modules
                job.ring._extend_encoded(records if was_seeded else list(job.encoded(call)))
                progress.advance(1)

    def _start(self, job: RefillSpec, count: int) -> None:
        """The job is sent at once, so that the caller may go on to change its arguments."""
        if not all(worker.process.is_alive() for worker in self._workers):
            _end_all(self._owner, self._workers)
        _end_all(self._owner, self._workers, count)
        try:
            while len(self._workers) < count:
                self._workers.append(_Worker())
            for worker in self._workers:
                worker.send(job)
        except BaseException as error:
            _end_all(self._owner, self._workers)  # one may have half a message
            if not isinstance(error, (TypeError, AttributeError, pickle.PicklingError)):
                raise
            raise UnstorableError(
                f"generate and its args must be picklable to reach the workers ({printable(str(error))}). "
                "Define it at the top of a module, or pass workers=0."
            ) from None

    def _run_behind(self, job: RefillSpec, calls: int, refill: Refill) -> None:
        try:
            self._run(job, calls, None)
        except BaseException as error:
            refill._error = error.with_traceback(None)
            print(f"onecopy: a refill in the background failed. {printable(str(error))}", file=sys.stderr)
        del job
        refill._ended.set()

    def _run(self, job: RefillSpec, calls: int, progress: Progress | None) -> None:
        step = min(max(calls // (_TASKS_PER_WORKER * len(self._workers)), 1), _MOST_CALLS_PER_TASK)
        starts = range(0, calls, step)
        finished: dict[int, Descriptor] = {}
        sent = appended = 0
        try:
            while appended < len(starts):
                while sent < min(len(starts), appended + _MOST_WAITING + len(self._workers)):
                    worker = min(self._workers, key=lambda worker: len(worker.tasks))
                    # Near the end, a task must not wait behind another while a worker is idle.
                    if len(worker.tasks) >= (_AHEAD if len(starts) - sent > len(self._workers) else 1):
                        break
                    worker.send(range(starts[sent], min(starts[sent] + step, calls)))
                    worker.tasks.append(sent)
                    sent += 1
                if appended in finished:
                    job.ring._extend_encoded(_staged_records(finished.pop(appended)))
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
            _end_all(self._owner, self._workers)  # they may be in the middle of anything
            raise
        finally:
            if progress is not None:
                progress.close()
