"""The threads of one load()."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from onecopy._os.cores import usable_cores
from onecopy._os.memory_limits import headrooms

_MOST_THREADS = 16  # more would wait for the one that reads and writes
_ROOM_PER_THREAD = 64 << 20
_QUEUED_PER_THREAD = 3 << 20  # bytes of input
_MOST_QUEUED = 3  # tasks for each thread

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class _Task:
    def __init__(self, function: Callable[[Any], Any], job: Any, size: int) -> None:
        self.function, self.job, self.size = function, job, size
        self.result: Any = None
        self.error: BaseException | None = None
        self.is_cancelled = False
        self.done = threading.Event()

    def run(self) -> None:
        try:
            if not self.is_cancelled:
                self.result = self.function(self.job)
        except Exception as error:
            self.error = error
        finally:
            self.done.set()


class Threads:
    """Runs jobs that release the GIL. The caller is one of the threads, so a small file starts no other.

    An executor refuses work once the main thread has ended, and fails if no thread can start.
    """

    def __init__(self) -> None:
        self._waiting: SimpleQueue[_Task | None] = SimpleQueue()
        self._helpers: list[threading.Thread] | None = None

    def map(
        self, function: Callable[[_Job], _Result], jobs: Iterable[_Job], size_of: Callable[[_Job], int]
    ) -> Generator[tuple[_Job, _Result], None, None]:
        """Each job with its result, in order, as are errors. Only a few jobs are taken ahead."""
        tasks: deque[_Task] = deque()
        remaining, failure = iter(jobs), None
        try:
            while True:
                while failure is None and self._has_room(tasks):
                    try:
                        job = next(remaining)
                    except Exception as error:
                        failure = error
                    else:
                        tasks.append(_Task(function, job, size_of(job)))
                        self._waiting.put(tasks[-1])
                        if len(tasks) > 1 and self._helpers is None:
                            self._start()
                if not tasks:
                    break
                self._wait_for(tasks[0])
                if tasks[0].error is not None:
                    raise tasks[0].error
                yield tasks[0].job, tasks[0].result
                tasks.popleft()
            if not isinstance(failure, StopIteration) and failure is not None:
                raise failure
        finally:
            for task in tasks:
                task.is_cancelled = True
            for task in tasks:  # one that is still running may add constants
                self._wait_for(task)

    def _has_room(self, tasks: deque[_Task]) -> bool:
        threads = 1 + len(self._helpers or ())
        queued = sum(task.size for task in tasks)
        return len(tasks) < _MOST_QUEUED * threads and queued < _QUEUED_PER_THREAD * threads

    def _wait_for(self, task: _Task) -> None:
        """Run waiting tasks meanwhile."""
        with suppress(Empty):
            while not task.done.is_set() and (other := self._waiting.get_nowait()):
                other.run()
        task.done.wait()

    def _start(self) -> None:
        self._helpers = []
        free = min((headroom.free for headroom in headrooms()), default=0)
        with suppress(RuntimeError):  # past the limit on processes
            for _ in range(min(usable_cores(), _MOST_THREADS, free // _ROOM_PER_THREAD) - 1):
                helper = threading.Thread(target=self._serve, name="onecopy-load", daemon=True)
                helper.start()
                self._helpers.append(helper)

    def _serve(self) -> None:
        while task := self._waiting.get():
            task.run()
            del task

    def close(self) -> None:
        for _ in self._helpers or ():
            self._waiting.put(None)
        for helper in self._helpers or ():
            helper.join()
