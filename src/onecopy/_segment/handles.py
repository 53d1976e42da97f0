"""Handles: what crosses to another process in a segment's place.

Receiving never raises, because an error while unpickling hangs a `Pool` for ever. What cannot be
attached arrives as a `Lost`, which raises when it is used.
"""

import os
from collections.abc import Callable
from multiprocessing import context, reduction
from typing import Any, NoReturn

from onecopy._errors import LostError
from onecopy._segment import linux, pins
from onecopy._segment.segment import Segment, already_open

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
    if is_starting_a_process() and earlier < _MOST_CARRIED:
        return adopt, (segment.name, reduction.DupFd(segment.fd))
    return attach, (segment.name, *segment.pin.issue())


def or_lost(receive: Callable[..., Any], *args: object) -> Any:
    """Call `receive`, unless an argument is lost; turn what it raises into a `Lost`."""
    for arg in args:
        if type(arg) is Lost:
            return arg
    try:
        return receive(*args)
    except (OSError, MemoryError) as error:
        return Lost(str(error) or "There was no memory left to receive this shared data.")


def adopt(name: str, carried: Any) -> Segment | Lost:
    """Receive a descriptor that came with a new process's arguments."""
    fd = carried.detach()
    if segment := already_open(name):
        os.close(fd)
        return segment
    os.set_inheritable(fd, False)
    result: Segment | Lost = or_lost(Segment, fd, name)
    return result


def attach(name: str, *ticket: int) -> Segment | Lost:
    result: Segment | Lost = or_lost(_attach, name, pins.Ticket(*ticket))
    return result


def _attach(name: str, ticket: pins.Ticket) -> Segment:
    segment = already_open(name)
    if segment is None:
        fd = linux.open_from(ticket.pid, ticket.fd, name)
        if fd is None:
            fd = linux.open_from_anyone(name)
        if fd is None:
            raise LostError(
                f"This shared data is gone: process {ticket.pid}, which sent it, and all its other holders "
                "have exited (or belong to another user, container or machine). Keep the sender alive "
                "until the data is received, or send onecopy.unshare(data)."
            )
        segment = Segment(fd, name)
    pins.sign(ticket, name)
    return segment
