"""Handles: what crosses to another process in a segment's place.

Receiving never raises, because an error while unpickling hangs a `Pool` for ever. What cannot be
attached arrives as a `Lost`, which raises when it is used.
"""

import os
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any, NoReturn

from onecopy._errors import LostError
from onecopy._segment import backends, pins
from onecopy._segment.segment import Segment, already_open, segment_of

Reduced = tuple[Any, ...]

_MOST_CARRIED = 64  # a fork server takes about 250 descriptors for one child, its queues' included


class Lost:
    """Stands in for shared data that could not be reached."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return f"<lost shared data: {self.reason}>"

    def __reduce__(self) -> Reduced:
        return Lost, (self.reason,)

    def _fail(self, *args: object, **kwargs: object) -> NoReturn:
        raise LostError(self.reason)

    __getattr__ = _fail

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        flat = [item for arg in args for item in (arg if isinstance(arg, (list, tuple)) else [arg])]
        reasons = [item.reason for item in (*flat, *(kwargs or {}).values()) if isinstance(item, Lost)]
        raise LostError(*reasons[:1])


_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_PROTOCOLS = (
    "len iter reversed contains getitem setitem delitem bool int float index neg abs invert "
    "eq ne lt le gt ge array array_ufunc array_function"
)
for _name in (*_PROTOCOLS.split(), *_OPERATORS, *(f"r{operator}" for operator in _OPERATORS)):
    setattr(Lost, f"__{_name}__", Lost._fail)


def is_starting_a_process() -> bool:
    return context.get_spawning_popen() is not None


def reduce_segment(segment: Segment, earlier: int) -> Reduced:
    """The handle for `segment`, in a message that holds `earlier` segments already."""
    companions = segment.companions if is_starting_a_process() else []
    if is_starting_a_process() and earlier < _MOST_CARRIED:
        return adopt, (segment.name, reduction.DupFd(segment.pin.hold.carried()), *companions)
    return attach, (segment.name, tuple(segment.pin.issue()), *companions)


def or_lost(receive: Callable[..., Any], *args: object) -> Any:
    """Call `receive`, unless an argument is lost; turn what it raises into a `Lost`."""
    for arg in args:
        if type(arg) is Lost:
            return arg
    try:
        return receive(*args)
    except (OSError, MemoryError) as error:
        return Lost(str(error) or "There was no memory left to receive this shared data.")


def adopt(name: str, carried: Any, *companions: object) -> Segment | Lost:
    """Receive a descriptor that came with a new process's arguments."""
    fd = carried.detach()
    os.set_inheritable(fd, False)
    return _joined(or_lost(lambda: segment_of(backends.for_name(name).adopt(name, fd))), companions)


def attach(name: str, ticket: tuple[Any, ...], *companions: object) -> Segment | Lost:
    return _joined(or_lost(_attach, name, pins.Ticket(*ticket)), companions)


def _joined(segment: Segment | Lost, companions: tuple[object, ...]) -> Segment | Lost:
    if type(segment) is Segment:
        segment.companions += [
            other for other in companions if type(other) is Segment and other not in segment.companions
        ]
    return segment


def reach(name: str, pid: int, fd: int) -> Segment | None:
    """The segment that process `pid` had as descriptor `fd`, through it or any other holder."""
    if segment := already_open(name):
        return segment
    backend = backends.for_name(name)
    hold = backend.open(name, pid, fd) or backend.search(name)
    return None if hold is None else segment_of(hold)


def _attach(name: str, ticket: pins.Ticket) -> Segment:
    segment = reach(name, ticket.pid, ticket.fd)
    if segment is None:
        raise LostError(
            f"This shared data is gone: process {ticket.pid}, which sent it, and all its other holders "
            "have exited (or are stopped, or belong to another user, container or machine). Keep the "
            "sender alive until the data is received, or send onecopy.unshare(data)."
        )
    pins.sign(ticket)
    return segment
