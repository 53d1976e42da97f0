"""What an adapter can say about another library's class."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

TakenApart = tuple[Callable[..., Any], tuple[Any, ...]]


class Adapter(NamedTuple):
    take_apart: Callable[[Any], TakenApart | None] | None = None  # as for `register`
    # Where taking apart is dear: a quick test before an object is sent, never false for one with shared parts.
    may_be_shared: Callable[[Any], bool] | None = None
    addresses: Callable[[Any], Iterable[int]] | None = None  # of its buffers, which are out of sight, in C
    has_stand_ins: Callable[[Any], bool] | None = None  # whether unshare() must rebuild it, shared or not
    size: Callable[[Any], int] | None = None  # of a record whose data is out of sight, in C
    holds_data: bool = False  # its attributes are what it pickles, although it has hooks
    has_no_caches: bool = False  # its lists and dicts are data, even if they look like caches
    needs_real_lists: bool | None = None  # whether its methods test for `list`, so that none may move
    written: Callable[[Any], Collection[str]] | None = None  # attributes that it writes while it is read
    settle: Callable[[Any], None] | None = None  # called on a holder after some of it has moved
    unsettle: Callable[[Any], None] | None = None  # called on the copy that unshare() makes
