"""What onecopy knows about other libraries' classes. A library's file is imported when one of them is met."""

from collections.abc import Callable, Collection
from importlib import import_module
from typing import Any, NamedTuple

from onecopy._codec.instances import cached_by_class
from onecopy._codec.kinds import library_of
from onecopy._errors import ArgumentError
from onecopy._text import type_text

TakenApart = tuple[Callable[..., Any], tuple[Any, ...]]

_FILES = {
    "networkx": "networkx",
    "pandas": "pandas",
    "PIL": "pillow",
    "pyarrow": "arrow",
    "scipy": "scipy",
    "torch_geometric": "pyg",
    "ultralytics": "ultralytics",
}


class Adapter(NamedTuple):
    take_apart: Callable[[Any], TakenApart | None] | None = None  # as for `register`
    size: Callable[[Any], int] | None = None  # of a record whose data is out of sight, in C
    holds_data: bool = False  # its attributes are what it pickles, although it has hooks
    has_no_caches: bool = False  # its lists and dicts are data, even if they look like caches
    needs_real_lists: bool | None = None  # whether its methods test for `list`, so that none may move
    written: Callable[[Any], Collection[str]] | None = None  # attributes that it writes while it is read
    settle: Callable[[Any], None] | None = None  # called on a holder after some of it has moved
    unsettle: Callable[[Any], None] | None = None  # called on the copy that unshare() makes


_NONE = Adapter()
_registered: dict[type, Adapter] = {}


def register(cls: type, take_apart: Callable[[Any], TakenApart | None]) -> None:
    """Teach `share`, `unshare` and multiprocessing to handle a class whose data they cannot reach.

    `take_apart(obj)` returns `(rebuild, parts)`. The large arrays, lists and dicts in the tuple `parts` are
    shared, and `rebuild(*parts)` takes the object's place. `rebuild` must be picklable, and should not copy
    them. It covers subclasses too, and None in place of the pair means the usual way.

    >>> class Index:  # stands for a class written in C
    ...     def __init__(self, vectors):
    ...         self.vectors = lambda: vectors
    >>> register(Index, lambda index: (Index, (index.vectors(),)))
    >>> share(Index(np.ones(100_000))).vectors().flags.owndata
    False
    """
    if not isinstance(cls, type) or not callable(take_apart):
        raise ArgumentError(
            f"register() takes a class and a function, not {type_text(cls)} and {type_text(take_apart)}."
        )
    _registered[cls] = Adapter(take_apart)


def adapter_for(cls: type) -> Adapter:
    for base in cls.__mro__ if _registered else ():
        if base in _registered:
            return _registered[base]
    return _built_in(cls)


@cached_by_class
def _built_in(cls: type) -> Adapter:
    for library in map(library_of, cls.__mro__):
        if library in _FILES:
            found: Adapter | None = import_module(f"{__name__}.{_FILES[library]}").adapter_for(cls)
            if found is not None:
                return found
    return _NONE


def take_apart(obj: Any) -> TakenApart | None:
    function = adapter_for(type(obj)).take_apart
    taken = None if function is None else function(obj)
    if taken is not None and not (
        isinstance(taken, tuple) and len(taken) == 2 and callable(taken[0]) and isinstance(taken[1], tuple)
    ):
        raise ArgumentError(
            f"The function registered for {type_text(obj)} returned a {type_text(taken)}. "
            "It must return (rebuild, parts): a function and a tuple."
        )
    return taken
