"""Walks a sample and gives its entries. A shared collection or node counts as what it stands for."""

import os
import types
import weakref
from collections import deque
from collections.abc import ItemsView, Iterable, Iterator, KeysView, ValuesView
from enum import Enum
from functools import cached_property, lru_cache
from itertools import chain, islice
from typing import Any

import numpy as np

from onecopy._format.lazy.node_types import NodeRef
from onecopy._format.lazy.object_array import SharedObjectArray
from onecopy._format.lazy.stand_in import parts_of
from onecopy._format.pytypes.attributes import attributes_of, cached_by_class, dict_of, slots_of
from onecopy._format.pytypes.kinds import has_plain_layout, library_of
from onecopy._format.pytypes.libraries import LEAD_OUTSIDE
from onecopy._format.pytypes.shared_object import Collection, NodeBase, SharedObject, StandIn
from onecopy._util.messages import attribute_step, item_step
from onecopy._verify.entries import (
    ATOMS,
    OPAQUE,
    PIECE,
    RUN,
    VALUE,
    Entry,
    atom_text,
    class_text,
    digest_of,
    packed_run,
    without_addresses,
)
from onecopy._verify.libraries import Opened, Parts, Ready, open_foreign

_RUN_LENGTH = 512
_LONGEST_KEY = 50  # a longer one may not be whole in its step
# A sample may lead to a whole graph, so the walk has limits. What lies past them is an OPAQUE entry.
_MOST_CONTAINERS = 200_000
_MOST_INNER_INSTANCES = 250
_INSTANCES_IN_MEMBER = 8, 0  # for a set's member, and for a member of a set within it
# A part with more entries is described once. A smaller one is described wherever it is reached, so that one
# object in two places counts as the same as two equal objects.
_MOST_REPEATED = 1000

_NAMED = type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType
_BY_REPR = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid", "zoneinfo"})
_VIEWS = KeysView, ValuesView, ItemsView


def describe(sample: Any, dataset: Any) -> Iterator[Entry]:
    return _Walk(dataset, _MOST_INNER_INSTANCES).entries(sample)


def key_step(key: Any, position: int) -> str:
    """The step to a dict's value. It names the key if that has the same text in every process."""
    if type(key) is str and len(key) <= _LONGEST_KEY:
        return _text_step(key)
    return item_step(key) if _has_stable_text(key) else f".values()[{position}]"


_text_step = lru_cache(maxsize=4096)(item_step)


def _has_stable_text(key: Any) -> bool:
    if type(key) is tuple:
        return all(map(_has_stable_text, key))
    return type(key) in ATOMS or isinstance(key, (np.generic, Enum, os.PathLike))


class _Walk:
    """The walk of one sample, or of one member of a set. It keeps its own stack, for any depth of nesting."""

    def __init__(self, dataset: Any, instances: int, sets_above: int = 0) -> None:
        self._dataset = dataset
        self._instances_left = instances
        self._containers_left = _MOST_CONTAINERS
        self._sets_above = sets_above
        self._count = 0  # the entries so far
        self._known: dict[int, tuple[object, str]] = {}  # the open and the large parts by id, and their texts
        self._large = 0  # how many parts are large

    def entries(self, sample: Any) -> Iterator[Entry]:
        # For each open part: its id, its children, the count at its start, and whether it is in an instance.
        stack: list[tuple[int, Iterator[tuple[str, Any]], int, bool]] = [(0, iter([("", sample)]), 0, False)]
        while stack:
            key, parts, start, in_instance = stack[-1]
            depth = len(stack) - 1
            step = ""
            try:
                if (part := next(parts, None)) is None:
                    stack.pop()
                    self._close(key, start)
                    continue
                step, value = part
                kind, content, children, is_instance = self._open(value, in_instance)
            except Exception as error:
                kind, content, children = OPAQUE, f"a value that raises {type(error).__name__}", None
            self._count += 1
            yield depth, step, kind, content
            if children is not None:
                self._containers_left -= 1
                self._known[id(value)] = value, f"the {content} that holds this, at depth {depth}"
                stack.append((id(value), iter(children), self._count, in_instance or is_instance))

    def _close(self, key: int, start: int) -> None:
        if key in self._known:
            value, _ = self._known.pop(key)
            if self._count - start > _MOST_REPEATED:
                self._large += 1
                self._known[key] = value, f"the sample's large part number {self._large} again"

    def _open(self, value: Any, in_instance: bool) -> tuple[int, Any, Parts | None, bool]:
        """The kind and content of a value's entry, its children, and whether it is an instance."""
        cls = type(value)
        if cls in ATOMS and (cls not in (str, bytes) or len(value) <= PIECE):
            return VALUE, atom_text(value), None, False
        if cls is Ready:
            return value.kind, value.content, None, False
        if id(value) in self._known:
            return VALUE, self._known[id(value)][1], None, False
        if value is self._dataset:
            return VALUE, "the dataset itself", None, False
        cls = _class_of(value)
        if self._containers_left <= 0:
            return OPAQUE, class_text(cls), None, False
        if (opened := open_foreign(value, cls) or self._open_standard(value, cls)) is not None:
            return opened.kind, opened.text, opened.parts, False
        if in_instance:
            if self._instances_left <= 0:
                return OPAQUE, class_text(cls), None, False
            self._instances_left -= 1
        opened = _open_instance(value, cls)
        return opened.kind, opened.text, opened.parts, True

    def _open_standard(self, value: Any, cls: type) -> Opened | None:
        """Open a container or a value of the standard library, or an instance of a subclass."""
        name, parts = class_text(cls), None
        if issubclass(cls, Enum) or library_of(cls) in _BY_REPR or cls in (range, slice, type(...)):
            return Opened(without_addresses(repr(value)))
        if issubclass(cls, _NAMED):
            return Opened(f"{name} {getattr(value, '__qualname__', None) or value.__name__}")
        if cls in (weakref.ref, NodeRef):
            return Opened("weak reference", [("()", value())])
        if issubclass(cls, (dict, types.MappingProxyType)):
            parts = _items(value)
        elif issubclass(cls, tuple) and len(getattr(cls, "_fields", ())) == len(value) > 0:
            parts = zip(map(attribute_step, value._fields), value, strict=True)
        elif issubclass(cls, (list, tuple, deque)):
            parts = _elements(value)
        elif issubclass(cls, (set, frozenset)):
            parts = self._members(value)
        elif issubclass(cls, (str, bytes, bytearray)):
            parts = _pieces(value)
        elif issubclass(cls, (int, float, complex)):
            base: Any = next(base for base in (int, float, complex) if issubclass(cls, base))
            name, parts = f"{name}({base.__repr__(value)})", ()
        elif cls is memoryview:
            parts = [("", np.asarray(value))]
        elif issubclass(cls, _VIEWS) and library_of(cls) in ("builtins", "collections", "onecopy"):
            return Opened(next(view.__name__ for view in _VIEWS if issubclass(cls, view)), _elements(value))
        else:
            return None
        has_attributes = library_of(cls) != "builtins" and not issubclass(type(value), SharedObject)
        return Opened(name, chain(parts, _attributes(value)) if has_attributes else parts)

    def _members(self, members: Iterable[Any]) -> Parts:
        """A set's members as one text each, sorted, because their order depends on addresses."""
        for kind, text in sorted(map(self._member_text, members), key=lambda member: member[1]):
            yield "", Ready(kind, f"has the member {text}")

    def _member_text(self, member: Any) -> tuple[int, str]:
        if type(member) in ATOMS:
            return VALUE, atom_text(member)
        if self._sets_above == len(_INSTANCES_IN_MEMBER):
            return OPAQUE, class_text(_class_of(member))
        walk = _Walk(self._dataset, _INSTANCES_IN_MEMBER[self._sets_above], self._sets_above + 1)
        entries = list(walk.entries(member))
        kind = OPAQUE if any(entry[2] == OPAQUE for entry in entries) else VALUE
        if type(member) is tuple and _has_stable_text(member):
            return kind, f"{member!r} with digest {digest_of(entries)}"
        return kind, f"{entries[0][3]} with digest {digest_of(entries)}"


def _class_of(value: Any) -> type:
    cls = type(value)
    if issubclass(cls, Collection):
        return value._type()  # type: ignore[no-any-return]
    return np.ndarray if cls is SharedObjectArray else value.__class__


def _items(mapping: Any) -> Parts:
    for position, (key, value) in enumerate(mapping.items()):
        step = key_step(key, position)
        if len(step) > _LONGEST_KEY or not step.startswith("["):
            yield f".keys()[{position}]", key
        yield step, value


def _elements(values: Iterable[Any]) -> Parts:
    start, rest = 0, iter(values)
    while some := list(islice(rest, _RUN_LENGTH)):
        if (packed := packed_run(some)) is not None:
            yield "", Ready(RUN, (start, packed))
        else:
            yield from ((f"[{index}]", value) for index, value in enumerate(some, start))
        start += len(some)


def _pieces(text: Any) -> Parts:
    base: Any = next(base for base in (str, bytes, bytearray) if isinstance(text, base))
    for start in range(0, len(text), PIECE):
        piece = base.__getitem__(text, slice(start, start + PIECE))
        step = f"[{start}:{start + PIECE}]" if len(text) > PIECE else ""
        yield step, Ready(VALUE, repr(piece))


@cached_by_class
def _cached_names(cls: type) -> frozenset[str]:
    members = (member for base in cls.__mro__ for member in vars(base).items())
    return frozenset(name for name, member in members if isinstance(member, cached_property))


def _attributes(obj: Any) -> Parts:
    """The instance's attributes by name, less those that a `cached_property` adds when it is first used."""
    if issubclass(type(obj), NodeBase):
        slots = {name: getattr(obj, name) for name in slots_of(obj.__class__) if hasattr(obj, name)}
        found = {**dict_of(obj), **slots}
    else:
        found = parts_of(obj)[2] if issubclass(type(obj), StandIn) else attributes_of(obj)
    for name in sorted(found.keys() - _cached_names(obj.__class__), key=str):
        yield _attribute_step(name), found[name]


_attribute_step = lru_cache(maxsize=4096)(attribute_step)


def _open_instance(obj: Any, cls: type) -> Opened:
    """Open an object by its attributes, or by its pickle reduction if it has state in C."""
    name = class_text(cls)
    if library_of(cls) in LEAD_OUTSIDE | {"multiprocessing", "_thread"} or isinstance(obj, SharedObject):
        if hasattr(cls, "getvalue"):  # a file in memory
            return Opened(name, [(".getvalue()", obj.getvalue()), (".tell()", obj.tell())])
        return Opened(name, kind=OPAQUE)
    if has_plain_layout(cls) or cls is object:
        return Opened(name, _attributes(obj))
    try:
        reduction: Any = obj.__reduce_ex__(4)
    except Exception:
        return Opened(name, _attributes(obj), OPAQUE)
    if isinstance(reduction, str):
        return Opened(f"{name} {reduction}")
    arguments, state, items, pairs = [*reduction, None, None, None][1:5]
    parts = arguments, state, items and list(items), pairs and list(pairs)
    return Opened(name, [(f".__reduce__()[{at}]", part) for at, part in enumerate(parts, 1)])
