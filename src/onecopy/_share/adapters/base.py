"""What an adapter can say about another library's class."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from onecopy._format.pytypes.mutability import Voucher

# The plain pair that a function given to `register` returns.
RebuildAndParts = tuple[Callable[..., Any], tuple[Any, ...]]


class TakenApart(NamedTuple):
    """An object split into parts that can be shared. `rebuild(*parts)` is the object again."""

    rebuild: Callable[..., Any]
    parts: tuple[Any, ...]


class Adapter(NamedTuple):
    """How to treat the instances of one class. Every field is optional, and each function takes one."""

    # Splits it into parts, as for `register`.
    take_apart: Callable[[Any], RebuildAndParts | None] | None = None
    # The same for share() alone, where the parts are new ones that are worth making only if they move. The
    # dict lasts for one call of share(), which may ask several times, and is for results that are costly.
    take_apart_to_move: Callable[[Any, dict[int, Any]], RebuildAndParts | None] | None = None
    # A quick test before it is sent, where taking it apart is slow. Never false if it has shared parts.
    may_be_shared: Callable[[Any], bool] | None = None
    # The addresses of the buffers that it holds in C, where a walk cannot see them.
    addresses: Callable[[Any], Iterable[int]] | None = None
    # Whether it contains onecopy's own types, so that unshare() must rebuild it, shared or not.
    has_stand_ins: Callable[[Any], bool] | None = None
    # The size in bytes of a record that holds its data in C.
    size: Callable[[Any], int] | None = None
    # Its weight, if the weigher must not look inside it. Nothing in such a record is lazy.
    weight: Callable[[Any], int] | None = None
    # Why it stays whole if it is not taken apart, and the remedy, as a clause for the warning.
    why_left: Callable[[Any], str] | None = None
    # A reduction in pickle's form to store a record by, because its own pickle loses data or does harm.
    reduce_whole: Callable[[Any], tuple[Any, ...]] | None = None
    # Whether its attributes are what it pickles, although it has pickling hooks.
    holds_data: bool = False
    # Whether its lists and dicts are data, even if they look like caches.
    has_no_caches: bool = False
    # Whether its methods test for `list`, so that no list may move. None leaves that to the other holders.
    needs_real_lists: bool | None = None
    # The attributes that it writes to while it is read, which stay private.
    written_attributes: Callable[[Any], Collection[str]] | None = None
    # Its word for exact=True that an instance in a record is stored whole.
    voucher: Voucher | None = None
    # Called on a holder under exact=True, to drop caches whose references to the data could not follow it.
    drop_caches: Callable[[Any], None] | None = None
    # Called on a holder after some of it has moved, with the value of `exact`.
    after_share: Callable[[Any, bool], None] | None = None
    # Called on the copy that unshare() makes.
    after_unshare: Callable[[Any], None] | None = None

    @property
    def is_never_opened(self) -> bool:
        """Whether share() must not swap its attributes."""
        return self.size is not None or self.why_left is not None
