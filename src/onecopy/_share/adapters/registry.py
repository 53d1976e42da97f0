"""Finds the adapter for a class. A library's adapter module is imported when one of its classes is met."""

import pickle
from collections.abc import Callable
from importlib import import_module
from typing import Any

from onecopy._format.pytypes.attributes import cached_by_class
from onecopy._format.pytypes.kinds import library_of
from onecopy._format.pytypes.mutability import Voucher, vouchers
from onecopy._format.wire.parts import forget_classes
from onecopy._share.adapters.base import Adapter, RebuildAndParts, TakenApart
from onecopy._util.messages import type_text
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError

_MODULE_BY_LIBRARY = {
    "datasets": "datasets",
    "networkx": "networkx",
    "pandas": "pandas",
    "PIL": "pillow",
    "polars": "polars",
    "pyarrow": "arrow",
    "rdkit": "rdkit",
    "scipy": "scipy",
    "torch_geometric": "pyg",
    "ultralytics": "ultralytics",
}


_EMPTY = Adapter()
_registered: dict[type, Adapter] = {}


@public_in("onecopy")
def register(cls: type, take_apart: Callable[[Any], RebuildAndParts | None]) -> None:
    """Teach `share`, `unshare` and multiprocessing to handle a class whose data they cannot reach.

    `take_apart(obj)` returns `(rebuild, parts)`. The large arrays, lists and dicts in the tuple `parts` are
    shared, and `rebuild(*parts)` takes the object's place. `rebuild` must be picklable, and should not copy
    them. It covers subclasses too, and None in place of the pair means the usual way. Under `exact=True` it
    also vouches that such an object is rebuilt whole, so that records may hold copies of it.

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
    _registered[cls] = Adapter(take_apart, voucher=Voucher(_pickled_parts))
    adapter_for.cache_clear()
    forget_classes()


def is_registered(cls: type) -> bool:
    return any(base in _registered for base in cls.__mro__)


def _pickled_parts(obj: Any) -> object:
    """A registered object's state, by which an edit is seen. If there is none, it equals no other."""
    try:
        taken = take_apart(obj)
        return pickle.dumps(obj if taken is None else taken.parts)
    except Exception:
        return object()


@cached_by_class
def adapter_for(cls: type) -> Adapter:
    """The user's adapter for this class or a base, or else the built-in one. It may be empty."""
    for base in cls.__mro__:
        if base in _registered:
            return _registered[base]
    for library in map(library_of, cls.__mro__):
        if library in _MODULE_BY_LIBRARY:
            module = import_module(f"{__package__}.{_MODULE_BY_LIBRARY[library]}")
            found: Adapter | None = module.adapter_for(cls)
            if found is not None:
                return found
    return _EMPTY


def take_apart(obj: Any) -> TakenApart | None:
    """Split `obj` with its adapter, and check the answer. None if it has no adapter, or that declines."""
    function = adapter_for(type(obj)).take_apart
    answer = None if function is None else function(obj)
    if answer is None:
        return None
    if isinstance(answer, tuple) and len(answer) == 2:
        rebuild, parts = answer
        if callable(rebuild) and isinstance(parts, tuple):
            return TakenApart(rebuild, parts)
    raise ArgumentError(
        f"The function registered for {type_text(obj)} returned a {type_text(answer)}. "
        "It must return (rebuild, parts): a function and a tuple."
    )


def take_apart_to_move(obj: Any, memo: dict[int, Any]) -> TakenApart | None:
    """Split `obj` for share(). `memo` is the same dict throughout one call of that."""
    function = adapter_for(type(obj)).take_apart_to_move
    if function is None:
        return take_apart(obj)
    answer = function(obj, memo)
    return None if answer is None else TakenApart(*answer)


vouchers.append(lambda cls: adapter_for(cls).voucher)
