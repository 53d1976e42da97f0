"""Handles: what crosses to another process in a segment's place.

An error while unpickling would hang a `Pool` for ever. So what the system does not let a receiver attach
arrives as a `Lost`, which raises when it is used.
"""

import os
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any

from onecopy._shm import receipts
from onecopy._shm.backends import selection
from onecopy._shm.lost import Lost
from onecopy._shm.segment import Segment, file_name, reach, segment_of
from onecopy.errors import LostError

Reduced = tuple[Any, ...]  # what `__reduce__` returns

# The most segments that a new child gets as descriptors. A fork server passes about 250 in all.
_MOST_INHERITED = 64


def is_starting_a_process() -> bool:
    return context.get_spawning_popen() is not None


def reduce_segment(segment: Segment, earlier: int) -> Reduced:
    """The handle for `segment`, in a message that holds `earlier` segments already."""
    companions = segment.companions if is_starting_a_process() else []
    if is_starting_a_process() and earlier < _MOST_INHERITED:
        return adopt, (segment.name, reduction.DupFd(segment.keep_alive.backing.fd_for_child()), *companions)
    return attach, (segment.name, tuple(segment.keep_alive.issue()), *companions)


def or_lost(receive: Callable[..., Any], *args: object) -> Any:
    """Call `receive`, unless an argument is lost. An OSError or a MemoryError becomes a `Lost`."""
    for arg in args:
        if type(arg) is Lost:
            return arg
    try:
        return receive(*args)
    except (OSError, MemoryError) as error:
        return Lost(str(error) or "There was no memory left to receive this shared data.")


def adopt(name: str, inherited: Any, *companions: object) -> Segment | Lost:
    """Receive a descriptor that came with a new process's arguments."""
    fd = inherited.detach()
    os.set_inheritable(fd, False)
    file = file_name(name)
    segment = or_lost(lambda: segment_of(selection.for_name(file).adopt(file, fd), name))
    return _with_companions(segment, companions)


def attach(name: str, ticket: tuple[Any, ...], *companions: object) -> Segment | Lost:
    """Receive a segment by opening the sender's descriptor, and mark its receipt."""
    return _with_companions(or_lost(_attach, name, receipts.Ticket(*ticket)), companions)


def _with_companions(segment: Segment | Lost, companions: tuple[object, ...]) -> Segment | Lost:
    if type(segment) is Segment:
        segment.companions += [
            other for other in companions if type(other) is Segment and other not in segment.companions
        ]
    return segment


def _attach(name: str, ticket: receipts.Ticket) -> Segment:
    segment = reach(name, ticket.pid, ticket.fd)
    if segment is None:
        raise LostError(
            f"This shared data is gone: process {ticket.pid}, which sent it, and all its other holders "
            "have exited (or are stopped, or belong to another user, container or machine). Keep the "
            "sender alive until the data is received, or send onecopy.unshare(data)."
        )
    receipts.sign(ticket)
    return segment
