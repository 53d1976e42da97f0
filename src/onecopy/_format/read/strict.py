"""ONECOPY_STRICT=1: records that raise when they are edited, to find code that expects edits to stick."""

from collections import Counter, OrderedDict, defaultdict
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from onecopy._format.pytypes.attributes import attributes_of, cached_by_class, set_attribute, with_attributes
from onecopy._format.pytypes.kinds import HOOKED, RAW, linkage_of
from onecopy._format.pytypes.provenance import Provenance, ways_to_edit
from onecopy._format.pytypes.shared_object import NodeBase, QuietBase, blank
from onecopy.errors import ReadOnlyError

_WRITES = (
    "__setitem__ __delitem__ __iadd__ __imul__ __ior__ __iand__ __isub__ __ixor__ append extend insert pop "
    "popitem remove clear sort reverse update setdefault add discard move_to_end subtract"
)
_CONTAINERS = (list, set, dict, OrderedDict, defaultdict, Counter)
_latest_origin: ContextVar[tuple[Provenance | None, int]] = ContextVar("origin", default=(None, 0))


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    path, remedy = ways_to_edit(*_latest_origin.get())
    raise ReadOnlyError(
        f"This {type(self).__name__} is part of a shared record, such as that of {path} which was read "
        "last, so the edit would not stick (ONECOPY_STRICT is set). If it need not stick, edit a "
        f"copy.deepcopy of the record. If it must, {remedy}."
    )


def _filled(container: Any, like: Any) -> Any:
    """Fill `container` with the items of `like`, through the base type's methods, which do not raise."""
    cls: Any = next(base for base in type(like).__mro__ if base in _CONTAINERS)
    if cls is defaultdict:
        container.default_factory = like.default_factory
    if issubclass(cls, dict):
        for key, value in like.items():
            cls.__setitem__(container, key, value)
    elif cls is list:
        list.extend(container, like)
    else:
        set.update(container, like)
    return container


def _editable(frozen: Any) -> Any:
    """A shallow copy of a frozen object, of its original type."""
    cls = type(frozen).__bases__[-1]
    if cls in _CONTAINERS:
        return _filled(cls(), frozen)
    return with_attributes(blank(cls), attributes_of(frozen))


def _reduce(frozen: Any, protocol: int) -> Any:
    """A frozen type's `__reduce_ex__`, which makes copies and pickles ordinary and editable."""
    editable = _editable(frozen)
    if type(editable) in (list, dict):
        return type(editable), (editable,)
    return editable.__reduce_ex__(protocol)


@cached_by_class
def _frozen_type(cls: type) -> type:
    """A subclass that passes for `cls`, and raises on every write."""
    is_container = cls in _CONTAINERS
    if is_container:
        writes = [name for name in _WRITES.split() if hasattr(cls, name)]
    else:
        writes = ["__setattr__", "__delattr__"]
    namespace = dict.fromkeys(writes, _refuse) | {
        "__slots__": (),
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__class__": property(lambda _: cls),
        "__reduce_ex__": _reduce,
        "__copy__": _editable,
        # default_collate and the like make a new one of `type(record)`.
        "__new__": lambda _, *args, **kwargs: cls(*args, **kwargs),
    }
    if is_container:
        namespace["copy"] = _editable
    return type.__new__(type(cls), cls.__name__, (QuietBase, cls), namespace)


def frozen(record: Any, referenced: list[Any], provenance: Provenance | None, position: int) -> Any:
    """A read-only form of a fresh record. The `referenced` objects are not its own, and stay as they are."""
    _latest_origin.set((provenance, position))
    # Each original and its result, by id. Keeping the original alive keeps its id from being used again.
    done = {id(obj): (obj, obj) for obj in referenced}

    def visit(value: Any) -> Any:
        cls = type(value)
        if id(value) in done:
            _, earlier = done[id(value)]
            return earlier
        if cls in _CONTAINERS:
            result: Any = cls.__new__(_frozen_type(cls))
            done[id(value)] = value, result
            if cls is not set:
                for key, item in enumerate(value) if cls is list else value.items():
                    value[key] = visit(item)
            return _filled(result, value)
        if cls is tuple or (isinstance(value, tuple) and hasattr(cls, "_fields") and not cls.__dictoffset__):
            return tuple.__new__(cls, map(visit, value))
        if cls is np.ndarray:
            value.flags.writeable = False
        elif not issubclass(cls, NodeBase) and linkage_of(cls) in (RAW, HOOKED):
            result = blank(_frozen_type(cls))
            done[id(value)] = value, result
            for name, item in attributes_of(value).items():
                set_attribute(result, name, visit(item))
            return result
        return value

    return visit(record)
