"""The queue that a loader gets from onecopy's context, for tasks and for batches."""

import os
import queue
import time
import weakref
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from onecopy._loader.batch_pickle import filled_slab, pack, unpack
from onecopy._loader.slabs.pool import SlabPool
from onecopy._loader.slabs.worker_side import DirectSlab
from onecopy._os.descriptors import Descriptor
from onecopy._transport.channel import Channel, pair

# Seconds without a message, after which a worker frees its pooled slabs, and a loader looks for dead workers.
_IDLE = 0.5


class BatchQueue:
    """A queue over a socket pair, which stands in for multiprocessing's between a loader and its workers.

    Unlike with multiprocessing's, `put` has taken its copy by the time it returns. A batch that was collated
    straight into a slab is deferred until the worker's next call, by when it should have dropped the tensor.
    """

    def __init__(self, ends: tuple[Channel, ...] = ()) -> None:
        self._inlet, self._outlet = ends or map(Channel, pair())
        self.slab_pool = SlabPool(self._outlet, self._inlet)  # free slabs travel the other way
        self._deferred: tuple[bytes, list[Descriptor | DirectSlab]] | None = None
        self._is_closed = False
        # In a loader's process: who fills this queue, and the queue that this one's receiver fills.
        self.workers: weakref.WeakSet[BaseProcess] = weakref.WeakSet()
        self.results: BatchQueue | None = None
        self.task_queues: weakref.WeakSet[BatchQueue] = weakref.WeakSet()  # whose results come here
        # In a worker.
        self.is_in_worker = False
        self.on_failure: Callable[[Any], Any] | None = None
        if not ends:
            self._discard = weakref.finalize(
                self, _discard, os.getpid(), self.slab_pool, self._inlet, self._outlet
            )
            self._discard.atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchQueue, ((self._inlet, self._outlet),)

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        self._check_open()
        self.send_deferred()
        try:
            datagram, files = pack(obj, self.slab_pool)
        except Exception:
            if self.on_failure is None:
                raise
            datagram, files = pack(self.on_failure(obj), self.slab_pool)
        self._deferred = datagram, files
        if not (self.is_in_worker and any(type(file) is DirectSlab for file in files)):
            self.send_deferred()

    def put_nowait(self, obj: Any) -> None:
        self.put(obj)

    def send_deferred(self) -> None:
        deferred, self._deferred = self._deferred, None
        if deferred is not None:
            datagram, files = deferred
            self._inlet.send(datagram, [self._slab_of(file) for file in files])

    def _slab_of(self, file: Descriptor | DirectSlab) -> Descriptor:
        """The slab to send. If the worker has kept the tensor in a DirectSlab, that is a copy."""
        if isinstance(file, Descriptor):
            return file
        if (kept := file.view()) is None:
            return file.slab
        file.is_claimed = False  # so it returns to the pool when it is dropped
        return filled_slab(self.slab_pool, [kept.mapping.address, kept.size])

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        self._check_open()
        results = self.results if self.is_in_worker else None
        if results is not None:
            results.send_deferred()
        if not block:
            timeout = 0
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while (received := self._outlet.try_receive()) is None:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise queue.Empty
            if not self._outlet.wait(min(remaining, _IDLE)):
                for sent in list(self.task_queues) if results is None else [results]:
                    sent._inlet.check()  # or this would wait for the answer to a message that was lost
                if results is not None:
                    results.slab_pool.free()
                    self.slab_pool.free()
                elif self._has_lost_a_worker():
                    raise queue.Empty  # upon which the loader looks, and raises its own error
        return unpack(*received, self.slab_pool)

    def get_nowait(self) -> Any:
        return self.get(block=False)

    def _has_lost_a_worker(self) -> bool:
        """Whether one has failed since the last look. No signal tells of the end of a fork server's child."""
        dead = [] if self.is_in_worker else [worker for worker in list(self.workers) if worker.exitcode]
        self.workers -= dead
        return bool(dead)

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError(f"Queue {self!r} is closed")

    def empty(self) -> bool:
        return not self._outlet.wait(0)

    def close(self) -> None:
        self._is_closed = True
        if self.results is not None and not self.is_in_worker:  # the loader has joined its workers
            self._discard()
            self.results._discard()

    def cancel_join_thread(self) -> None:
        """Does nothing: no thread waits at exit, because a loader ends only once it wants no more."""

    join_thread = cancel_join_thread


class DoneEvent:
    """The Event by which a loader ends its workers. multiprocessing's needs semaphores, in /dev/shm."""

    def __init__(self) -> None:
        self._inlet, self._outlet = map(Channel, pair())

    def set(self) -> None:
        self._inlet.try_send(b"set", [])

    def is_set(self) -> bool:
        return self._outlet.wait(0)

    def clear(self) -> None:
        self._outlet.drain()


def _discard(owner_pid: int, slab_pool: SlabPool, inlet: Channel, outlet: Channel) -> None:
    """Free a queue's slabs. Other loaders' workers may have inherited its sockets, and would keep them."""
    if os.getpid() == owner_pid:
        inlet.is_abandoned = True
        slab_pool.close()
        outlet.drain()
