"""Keeps a segment open while a handle to it is on its way to another process.

A receiver opens the sender's descriptor, so the sender must not close it too early. Each handle carries
a numbered ticket, and its receiver marks that byte of a small receipts file. When the segment's last
user goes with tickets still out, a thread waits for the marks and then closes the descriptor. It does not
wait for tickets that went to a pool which has ended, or to a queue that has no reader.
"""

import _thread
import multiprocessing
import multiprocessing.util
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from onecopy._hooks import ForkHook, on_fork, when_active
from onecopy._shm import destinations
from onecopy._shm.backends import selection
from onecopy._shm.backends.base import BackingFile, new_label
from onecopy._util.range_set import Range, RangeSet

_EXIT_PATIENCE = 5.0
_TIDY_EVERY = 4096


class Ticket(NamedTuple):
    pid: int
    fd: int
    receipts_name: str
    receipts_fd: int
    number: int


class KeepAlive:
    """Owns a segment's hold."""

    def __init__(self, hold: BackingFile) -> None:
        self.backing = hold
        self.released = False
        self._receipts: BackingFile | None = None
        self._forget_tickets()
        _pins.add(self)

    def _forget_tickets(self) -> None:
        receipts, self._receipts = self._receipts, None
        if receipts is not None:
            receipts.close()
        self._issued = self._settled = 0
        self._sent_to: dict[destinations.IsClosed, RangeSet] = {}  # the tickets that went to each destination
        self._lock = _thread.allocate_lock()

    def issue(self) -> Ticket:
        destination = destinations.of_this_thread()
        with self._lock:
            if self._receipts is None:
                self._receipts = selection.for_new_files().create(new_label("receipts-"))
            elif self._issued % _TIDY_EVERY == 0 and not self._count_receipts():
                os.ftruncate(self._receipts.fd, 0)
            elif destination is not None and destination not in self._sent_to:
                self._count_receipts()  # which forgets the destinations that are done with
            self._receipts.advertise(is_sent=True)
            if destination is not None:
                self._sent_to.setdefault(destination, RangeSet()).add(self._issued, self._issued + 1)
            self._issued += 1
            ticket = Ticket(
                os.getpid(), self.backing.fd, self._receipts.name, self._receipts.fd, self._issued - 1
            )
        _noting.get(_thread.get_ident(), []).append(ticket)
        return ticket

    def _count_receipts(self) -> bool:
        """Move past the tickets that were marked or cannot arrive, and say whether any is still out."""
        if self._receipts is not None and self._settled < self._issued:
            for is_closed, tickets in list(self._sent_to.items()):
                runs = tickets.present(self._settled, self._issued)
                if _sign_if_closed(self._receipts.fd, runs, is_closed):
                    del self._sent_to[is_closed]
            marks = os.pread(self._receipts.fd, self._issued - self._settled, self._settled)
            self._settled += len(marks) - len(marks.lstrip(b"\1"))
        return self._settled < self._issued

    def is_awaited(self) -> bool:
        with self._lock:
            return self._count_receipts()

    def release(self) -> None:
        """Called once, when the segment is freed. That may be inside any code, so it never blocks."""
        if not self._close_if_settled():
            self.released = True
            if _watching.acquire(blocking=False):
                try:
                    _thread.start_new_thread(_watch, ())
                except RuntimeError:  # the interpreter is ending, or cannot have more threads
                    _watching.release()

    def _close_if_settled(self) -> bool:
        lock = self._lock
        if not lock.acquire(blocking=False):
            return False
        try:
            if self._count_receipts():
                return False
            _pins.discard(self)
            self._forget_tickets()
            self.backing.close()
            return True
        finally:
            lock.release()


def _sign_if_closed(receipts: int, runs: list[Range], is_closed: destinations.IsClosed) -> bool:
    """For the tickets that went to one destination. Returns whether they are all signed now."""
    unsigned = [
        (start, end) for start, end in runs if os.pread(receipts, end - start, start).count(1) < end - start
    ]
    if unsigned and not is_closed():
        return False
    with suppress(OSError):
        for start, end in unsigned:
            os.pwrite(receipts, b"\1" * (end - start), start)
        return True
    return False


def sign(ticket: Ticket) -> None:
    """Tell the sender, if it still lives, that it need not keep the segment for this ticket.

    If that fails, as on a full disk, the sender only keeps it for longer.
    """
    name = ticket.receipts_name
    with suppress(OSError):
        if receipts := selection.for_name(name).open(name, ticket.pid, ticket.receipts_fd, writable=True):
            with closing(receipts):
                os.pwrite(receipts.fd, b"\1", ticket.number)


@contextmanager
def noting(tickets: list[Ticket]) -> Iterator[None]:
    """Add this thread's tickets to a list, so that they can be signed for a receiver that has died."""
    _noting[_thread.get_ident()] = tickets
    try:
        yield
    finally:
        del _noting[_thread.get_ident()]


def _released() -> list[KeepAlive]:
    return [pin for pin in _pins.copy() if pin.released]


def _watch() -> None:
    pause = 0.002
    while True:
        time.sleep(pause)
        closed = [pin._close_if_settled() for pin in _released()]
        pause = 0.002 if any(closed) else min(2 * pause, 0.1)
        if all(closed):
            _watching.release()
            if not _released() or not _watching.acquire(blocking=False):
                return


def _wait_for_receivers() -> None:
    """Give a child's last results time to arrive, unless its parent can supply them itself."""
    parent = multiprocessing.parent_process()
    if parent is None or parent.pid is None:
        return
    deadline = time.monotonic() + _EXIT_PATIENCE
    for pin in _pins.copy():
        while pin.is_awaited() and time.monotonic() < deadline and parent.is_alive():
            if pin.backing.is_held_by(parent.pid):
                break
            time.sleep(0.005)


def _end() -> None:
    _wait_for_receivers()
    for pin in _pins.copy():
        pin.backing.let_go()
        if pin._receipts is not None:
            pin._receipts.let_go()


def _wait_at_exit(_: object = None) -> None:
    # Queues pickle and flush at priority -5, so this comes after their last handle is issued.
    multiprocessing.util.Finalize(None, _end, exitpriority=-10)


def _install_exit_finalizer() -> None:
    """Patch.EXIT_FINALIZER. A new multiprocessing child clears its finalizers, and then calls this hook."""
    _wait_at_exit()
    multiprocessing.util.register_after_fork(KeepAlive, _wait_at_exit)


def _after_fork() -> None:
    """The parent's tickets are the parent's to wait for."""
    global _watching
    _watching = _thread.allocate_lock()
    for pin in _pins.copy():
        pin._forget_tickets()
        if pin.released:
            pin._close_if_settled()


_pins: set[KeepAlive] = set()
_noting: dict[int, list[Ticket]] = {}
_watching = _thread.allocate_lock()
on_fork(ForkHook.RECEIPTS, after_in_child=_after_fork)
when_active(_install_exit_finalizer)
