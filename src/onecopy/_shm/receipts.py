"""Keeps a segment open while a handle to it is on its way to another process.

A receiver opens the sender's descriptor, so the sender must not close it too early. Each handle carries
a numbered ticket, and its receiver signs it: it marks that byte of a receipts file. When the segment's last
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

_EXIT_TIMEOUT = 5.0  # seconds that a child waits at its exit for its tickets to be signed
_TRUNCATE_EVERY = 4096  # tickets, after which the receipts file is emptied if none is out
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1  # seconds between two rounds of the closing thread
_SIGNED = b"\1"


class Ticket(NamedTuple):
    """Tells a handle's receiver where the sender has the segment, and where to sign for it."""

    pid: int  # the sender
    fd: int  # the sender's descriptor of the segment
    receipts_name: str
    receipts_fd: int
    number: int  # the byte to mark in the receipts file


class KeepAlive:
    """Owns a segment's backing file, and closes it once the segment is freed and no ticket is out."""

    def __init__(self, backing: BackingFile) -> None:
        self.backing = backing
        self.needed: object = None  # what a receiver has to find open too: the base of an overlay
        self.released = False
        self._receipts: BackingFile | None = None
        self._forget_tickets()
        _keep_alives.add(self)

    def _forget_tickets(self) -> None:
        receipts, self._receipts = self._receipts, None
        if receipts is not None:
            receipts.close()
        self._issued = 0  # the next ticket's number
        self._settled = 0  # all tickets below this number are signed
        self._sent_to: dict[destinations.IsClosed, RangeSet] = {}  # the tickets that went to each destination
        self._lock = _thread.allocate_lock()

    def issue(self) -> Ticket:
        destination = destinations.of_this_thread()
        with self._lock:
            if self._receipts is None:
                self._receipts = selection.for_new_files().create(new_label("receipts-"))
            elif self._issued % _TRUNCATE_EVERY == 0 and not self._has_tickets_out():
                os.ftruncate(self._receipts.fd, 0)
            elif destination is not None and destination not in self._sent_to:
                self._has_tickets_out()  # for its side effect: it forgets the finished destinations
            self._receipts.advertise(is_sent=True)
            if destination is not None:
                self._sent_to.setdefault(destination, RangeSet()).add(self._issued, self._issued + 1)
            self._issued += 1
            ticket = Ticket(
                os.getpid(), self.backing.fd, self._receipts.name, self._receipts.fd, self._issued - 1
            )
        if (log := _ticket_logs.get(_thread.get_ident())) is not None:
            log.append(ticket)
        return ticket

    def _has_tickets_out(self) -> bool:
        """Settle the tickets that were signed or cannot arrive, and say whether any is still out."""
        if self._receipts is not None and self._settled < self._issued:
            for is_closed, tickets in list(self._sent_to.items()):
                runs = tickets.present(self._settled, self._issued)
                if _sign_if_closed(self._receipts.fd, runs, is_closed):
                    del self._sent_to[is_closed]
            marks = os.pread(self._receipts.fd, self._issued - self._settled, self._settled)
            self._settled += len(marks) - len(marks.lstrip(_SIGNED))
        return self._settled < self._issued

    def is_awaited(self) -> bool:
        """Whether a handle may still be on its way to a receiver."""
        with self._lock:
            return self._has_tickets_out()

    def release(self) -> None:
        """Close the file, or leave that to the closing thread if tickets are out.

        This is the segment's finalizer, which may run inside any code, so it never blocks.
        """
        if not self._close_if_settled():
            self.released = True
            if _closer_running.acquire(blocking=False):
                try:
                    _thread.start_new_thread(_close_released, ())
                except RuntimeError:  # the interpreter is ending, or cannot have more threads
                    _closer_running.release()

    def _close_if_settled(self) -> bool:
        lock = self._lock
        if not lock.acquire(blocking=False):
            return False
        try:
            if self._has_tickets_out():
                return False
            _keep_alives.discard(self)
            self._forget_tickets()
            self.backing.close()
            self.needed = None
            return True
        finally:
            lock.release()


def _sign_if_closed(receipts: int, runs: list[Range], is_closed: destinations.IsClosed) -> bool:
    """Sign the tickets that went to one destination, if that has closed. Returns whether all are signed."""
    unsigned = [
        (start, end)
        for start, end in runs
        if os.pread(receipts, end - start, start).count(_SIGNED) < end - start
    ]
    if unsigned and not is_closed():
        return False
    with suppress(OSError):
        for start, end in unsigned:
            os.pwrite(receipts, _SIGNED * (end - start), start)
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
                os.pwrite(receipts.fd, _SIGNED, ticket.number)


@contextmanager
def logging_tickets(tickets: list[Ticket]) -> Iterator[None]:
    """Add this thread's tickets to a list, so that they can be signed for a receiver that has died."""
    _ticket_logs[_thread.get_ident()] = tickets
    try:
        yield
    finally:
        del _ticket_logs[_thread.get_ident()]


def _released() -> list[KeepAlive]:
    return [keep_alive for keep_alive in _keep_alives.copy() if keep_alive.released]


def _close_released() -> None:
    """The closing thread: it closes released segments as their tickets are signed, until none is left."""
    pause = _SHORTEST_PAUSE
    while True:
        time.sleep(pause)
        closed = [keep_alive._close_if_settled() for keep_alive in _released()]
        pause = _SHORTEST_PAUSE if any(closed) else min(2 * pause, _LONGEST_PAUSE)
        if all(closed):
            _closer_running.release()
            if not _released() or not _closer_running.acquire(blocking=False):
                return


def _wait_for_receivers() -> None:
    """Give a child's last results time to arrive, unless its parent can supply them itself."""
    parent = multiprocessing.parent_process()
    if parent is None or parent.pid is None:
        return
    deadline = time.monotonic() + _EXIT_TIMEOUT
    for keep_alive in _keep_alives.copy():
        while keep_alive.is_awaited() and time.monotonic() < deadline and parent.is_alive():
            if keep_alive.backing.is_held_by(parent.pid):
                break
            time.sleep(0.005)


def _at_exit() -> None:
    _wait_for_receivers()
    for keep_alive in _keep_alives.copy():
        keep_alive.backing.drop_reference()
        if keep_alive._receipts is not None:
            keep_alive._receipts.drop_reference()


def _register_at_exit(_: object = None) -> None:
    # Queues pickle and flush at priority -5, so this comes after their last handle is issued.
    multiprocessing.util.Finalize(None, _at_exit, exitpriority=-10)


def _install_exit_finalizer() -> None:
    """Patch.EXIT_FINALIZER. A new multiprocessing child clears its finalizers, and then calls this hook."""
    _register_at_exit()
    multiprocessing.util.register_after_fork(KeepAlive, _register_at_exit)


def _after_fork() -> None:
    """Forget the inherited tickets in a forked child, because the parent waits for those."""
    global _closer_running
    _closer_running = _thread.allocate_lock()
    for keep_alive in _keep_alives.copy():
        keep_alive._forget_tickets()
        if keep_alive.released:
            keep_alive._close_if_settled()


_keep_alives: set[KeepAlive] = set()
_ticket_logs: dict[int, list[Ticket]] = {}  # by thread, while it is inside `logging_tickets`
_closer_running = _thread.allocate_lock()  # held for as long as the closing thread runs
on_fork(ForkHook.RECEIPTS, after_in_child=_after_fork)
when_active(_install_exit_finalizer)
