"""The queue that a loader gets from onecopy's context, for tasks and for batches."""

import os
import queue
import time
import weakref
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import Any

from onecopy._loader.batch_pickle import filled, pack, unpack
from onecopy._loader.slabs.pool import SlabPool
from onecopy._loader.slabs.worker_side import DirectSlab
from onecopy._os.descriptors import Descriptor
from onecopy._transport.channel import Channel, pair

_IDLE = 0.5  # seconds without a message, after which a worker frees spares and a loader looks for the dead


class BatchQueue:
    """Unlike multiprocessing's, `put` has taken its copy by the time it returns."""

    def __init__(self, ends: tuple[Channel, ...] = ()) -> None:
        self._inlet, self._outlet = ends or map(Channel, pair())
        self.spares = SlabPool(self._outlet, self._inlet)  # they travel the other way
        self._held: tuple[bytes, list[Descriptor | DirectSlab]] | None = None
        self._is_closed = False
        # In a loader's process: who fills this queue, and the queue that this one's receiver fills.
        self.workers: weakref.WeakSet[BaseProcess] = weakref.WeakSet()
        self.results: BatchQueue | None = None
        self.requests: weakref.WeakSet[BatchQueue] = weakref.WeakSet()  # the queues whose results come here
        # In a worker.
        self.is_in_worker = False
        self.on_failure: Callable[[Any], Any] | None = None
        if not ends:
            self._discard = weakref.finalize(
                self, _discard, os.getpid(), self.spares, self._inlet, self._outlet
            )
            self._discard.atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchQueue, ((self._inlet, self._outlet),)

    def put(self, obj: Any, block: bool = True, timeout: float | None = None) -> None:
        self._check_open()
        self.send_held()
        try:
            self._held = pack(obj, self.spares)
        except Exception:
            if self.on_failure is None:
                raise
            self._held = pack(self.on_failure(obj), self.spares)
        if not any(type(file) is DirectSlab for file in self._held[1]) or not self.is_in_worker:
            self.send_held()

    def send_held(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            self._inlet.send(held[0], [self._slab_of(file) for file in held[1]])

    def _slab_of(self, file: Descriptor | DirectSlab) -> Descriptor:
        if isinstance(file, Descriptor):
            return file
        if (kept := file.loan()) is None:
            return file.slab
        file.is_claimed = False  # so it becomes a spare when it is dropped
        return filled(self.spares, [kept.mapping.address, kept.size])

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        self._check_open()
        results = self.results if self.is_in_worker else None
        if results is not None:
            results.send_held()
        deadline = time.monotonic() + (0 if not block else float("inf") if timeout is None else timeout)
        while (received := self._outlet.try_receive()) is None:
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                raise queue.Empty
            if not self._outlet.wait(min(remaining, _IDLE)):
                for sent in list(self.requests) if results is None else [results]:
                    sent._inlet.check()  # or this would wait for the answer to a message that was lost
                if results is not None:
                    results.spares.free()
                    self.spares.free()
                elif self._has_lost_a_worker():
                    raise queue.Empty  # upon which the loader looks, and raises its own error
        return unpack(*received, self.spares)

    def _has_lost_a_worker(self) -> bool:
        """A fork server's workers are not our children, so no signal tells of their end."""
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
        """Nothing waits at exit: a loader ends only once it wants no more."""


class Flag:
    """The loader's Event for its end. multiprocessing's would need semaphores, which lie in /dev/shm."""

    def __init__(self) -> None:
        self._inlet, self._outlet = map(Channel, pair())

    def set(self) -> None:
        self._inlet.try_send(b"set", [])

    def is_set(self) -> bool:
        return self._outlet.wait(0)


def _discard(owner: int, spares: SlabPool, inlet: Channel, outlet: Channel) -> None:
    """Other loaders' workers may have inherited these sockets, and would keep the slabs in them alive."""
    if os.getpid() == owner:
        inlet.is_abandoned = True
        spares.close()
        outlet.drain()
