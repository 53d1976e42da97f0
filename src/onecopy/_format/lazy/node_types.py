"""Builds the subclass whose instances are a class's lazy nodes.

A class that pickles as its attributes gets a `Field` for each. A class with hooks of its own is
*stateful*: its hooks run on a scratch instance, whose attributes the node then shows for a while.
"""

import abc
import copy
import re
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

from onecopy._format.lazy import node as native
from onecopy._format.pytypes.attributes import attributes_of, restore, slots_of, with_attributes
from onecopy._format.pytypes.provenance import ways_to_edit
from onecopy._format.pytypes.shared_object import NodeBase, blank, deep_copy
from onecopy._util.messages import printable
from onecopy._util.public_names import public_in
from onecopy.errors import NodeWriteError

_ANCHOR = "_onecopy_anchor"
_MOST_RESTORED = 256  # a restored node holds its neighbours, so only the latest stay restored
_ORIGINAL_BASE = 1  # a lazy type's bases are NodeBase and the user's class
_ABSENT = object()

_restored: deque[tuple[object, int]] = deque()  # the table and number of each, oldest first
_lazy_types: dict[tuple[type, bool], type] = {}
_restoring = threading.local()  # `pair` is the scratch instance and node whose hooks are running


def _refuse(node: Any, action: str) -> NoReturn:
    path, remedy = ways_to_edit(*native.origin_of(node))
    raise NodeWriteError(
        f"Cannot {printable(action)}: this {printable(type(node).__name__)} is a node of {path}, which is "
        f"read-only. To change it, {remedy}. onecopy.unshare(node) gives an editable graph."
    )


def _class_attribute(cls: type, name: str) -> Any:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), _ABSENT)


def _is_property(cls: type, name: str) -> bool:
    """Whether the class's own descriptor takes precedence over an attribute of this name."""
    return name not in slots_of(cls) and hasattr(type(_class_attribute(cls, name)), "__set__")


@public_in("onecopy.types")
class NodeRef:
    """Stands in for a weak reference to a node, which nothing else may be keeping alive."""

    def __init__(self, node: Any) -> None:
        self._node = node

    def __call__(self) -> Any:
        return self._node


def _run_hooks(node: Any) -> dict[str, Any]:
    """A stateful node's attributes, made by running its hooks on a scratch instance."""
    scratch = blank(node.__class__)
    outer, _restoring.pair = getattr(_restoring, "pair", None), (scratch, node)
    try:
        restore(scratch, native.stored_fields(node)["reduction"], NodeRef)
    finally:
        _restoring.pair = outer
    return attributes_of(scratch)


native.restorers.append(lambda node: _run_hooks(node) | native.overlay_of(node))


def _restored_attributes(node: Any) -> dict[str, Any]:
    attributes = native.restored_of(node)
    if attributes is not None:
        return attributes
    attributes = _run_hooks(node)
    native.set_restored(node, attributes)
    _restored.append(native.table_of(node))
    if len(_restored) > _MOST_RESTORED:
        native.forget_restored(*_restored.popleft())
    return attributes


class _NodeDict(dict[str, Any]):
    """A node's `__dict__`: a snapshot. New names can be added through it, as `cached_property` does."""

    __slots__ = ("_node",)
    _node: Any

    def __setitem__(self, name: str, value: object) -> None:
        if name in self and name not in native.overlay_of(self._node):
            _refuse(self._node, f"assign to {name!r}")
        native.overlay_of(self._node)[name] = value
        dict.__setitem__(self, name, value)
        if not isinstance(vars(type(self._node)).get(name), native.Field):
            object.__setattr__(self._node, name, value)

    def _write(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse(self._node, "change __dict__")

    update = pop = popitem = clear = setdefault = __delitem__ = __ior__ = _write

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _OriginalSlots:
    """A lazy type's `__slots__`, from which methods list their attributes. It is the original class's."""

    def __get__(self, node: object, lazy: type) -> Any:
        return lazy.__bases__[_ORIGINAL_BASE].__slots__  # type: ignore[attr-defined]


class _Behaviour:
    """The methods of every lazy type. They are copied into it, because its bases must keep their layout."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(self)(...)` in the class's own methods makes an ordinary instance."""
        original: Any = cls.__bases__[_ORIGINAL_BASE]
        try:
            return original(*args, **kwargs)
        except (TypeError, ValueError):
            if args or kwargs:
                raise
        return original.__new__(original)  # the caller was `cls.__new__(cls)`, and sets the attributes itself

    def __setattr__(self, name: str, value: object) -> None:
        pair = getattr(_restoring, "pair", None)
        if pair is None:
            _prepare_edit(self, f"assign to {name!r}")
            _original_class(self).__setattr__(self, name, value)
            return
        # A neighbour's __setstate__ is putting back a link, as in `child.parent = self`.
        scratch, node = pair
        if type(value) is weakref.ref and value() is scratch:
            value = NodeRef(node)
        native.overlay_of(self)[name] = node if value is scratch else value
        _add_fields(type(self), self.__class__, [name])

    def __delattr__(self, name: str) -> None:
        _prepare_edit(self, f"delete {name!r}")
        _original_class(self).__delattr__(self, name)

    def __copy__(self) -> Any:
        return copy.copy(_plain_copy(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if not native.is_exact(self):
            return self
        if hasattr(_original_class(self), "__deepcopy__"):
            return copy.deepcopy(_plain_copy(self), memo)
        return deep_copy(self, native.handle_of(self), None, memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _plain_copy(self).__reduce_ex__(protocol)


def _original_class(node: Any) -> Any:
    return type(node).__bases__[_ORIGINAL_BASE]


def _prepare_edit(node: Any, action: str) -> None:
    """Give an exact node the dict in which a name without a field sticks. Raises for any other node."""
    if not native.is_exact(node):
        _refuse(node, action)
    _exact_dicts(node)


def _exact_dicts(node: Any) -> list[dict[str, Any]]:
    """The dict of an exact node's attributes, and that of its slots if it has any."""
    has_slots = bool(slots_of(_original_class(node)))
    return [native.exact_attributes(node, of_slots) for of_slots in (False, True)[: 1 + has_slots]]


def _all_attributes(node: Any) -> dict[str, Any]:
    if native.is_exact(node):
        return {name: value for attributes in _exact_dicts(node) for name, value in attributes.items()}
    is_stateful = "__getattribute__" in vars(type(node))
    stored = _restored_attributes(node) if is_stateful else native.stored_fields(node)
    return stored | native.overlay_of(node)


def _plain_copy(node: Any) -> Any:
    """An ordinary instance with the same attributes, whose neighbours are still lazy."""
    return with_attributes(blank(node.__class__), _all_attributes(node))


def _dict_view(node: Any) -> dict[str, Any]:
    if native.is_exact(node):
        return native.exact_attributes(node, False)
    slots = slots_of(node.__class__)
    view = _NodeDict({name: value for name, value in _all_attributes(node).items() if name not in slots})
    view._node = node
    return view


def _stateful_getattribute(node: Any, name: str) -> Any:
    cls = _original_class(node)
    is_attribute = name not in ("__class__", "__dict__") and not _is_property(cls, name)
    if is_attribute and native.is_exact(node):
        _exact_dicts(node)
    elif is_attribute:
        value = native.overlay_of(node).get(name, _ABSENT)
        if value is _ABSENT:
            value = _restored_attributes(node).get(name, _ABSENT)
        if value is not _ABSENT:
            return value
    return cls.__getattribute__(node, name)


def _on_plain_copies(method: Any) -> Any:
    """Wrap a method to run on plain copies. It may ask `type(self) is type(other)`, which a node fails."""

    def call(*operands: Any) -> Any:
        copies = {id(each): _plain_copy(each) for each in operands if issubclass(type(each), NodeBase)}
        return method(*(copies.get(id(each), each) for each in operands))

    return call


def _with_real_dict(obj: Any) -> Any:
    if issubclass(type(obj), NodeBase):
        if not native.is_exact(obj):
            return _plain_copy(obj)
        _exact_dicts(obj)
    return obj


def _on_real_dicts(method: Any) -> Any:
    """Wrap a method of SimpleNamespace, which reads an instance's dict in C."""

    def call(*operands: Any, **changes: Any) -> Any:
        result = method(*map(_with_real_dict, operands), **changes)
        is_plain_repr = type(result) is str and _original_class(operands[0]) is SimpleNamespace
        return re.sub("^SimpleNamespace", "namespace", result) if is_plain_repr else result

    return call


def lazy_type_for(cls: type, stateful: bool, names: Iterable[str]) -> type:
    """The class's one lazy subclass, with a field for each of these attribute names."""
    if (cls, stateful) not in _lazy_types:
        _lazy_types.setdefault((cls, stateful), _make_lazy_type(cls, stateful))
    lazy = _lazy_types[cls, stateful]
    _add_fields(
        lazy, cls, [*names, *slots_of(cls)]
    )  # all at once: a name without a field would give the class's default
    return lazy


def _make_lazy_type(cls: Any, stateful: bool) -> type:
    """Build the lazy subclass of `cls`. It adds one slot, for the `Anchor`, which only node.pyx can reach."""
    namespace = {name: value for name, value in vars(_Behaviour).items() if callable(value)}
    namespace |= {
        "__slots__": (_ANCHOR,),
        "__class__": property(lambda _: cls),
        "__module__": cls.__module__,
        "__qualname__": cls.__qualname__,
        "__doc__": cls.__doc__,
    }
    if cls.__dictoffset__:
        namespace["__dict__"] = property(_dict_view)
    if cls.__hash__ is object.__hash__:
        namespace["__hash__"] = lambda node: native.node_hash(node)
    for name in ("__eq__", "__ne__", "__hash__"):
        method = getattr(cls, name)
        if "type" in getattr(getattr(method, "__code__", None), "co_names", ()):
            namespace[name] = _on_plain_copies(method)
            namespace.setdefault("__hash__", cls.__hash__)
    if issubclass(cls, SimpleNamespace):
        read_by_c = {"__repr__", "__eq__", "__ne__", "__replace__"} & vars(SimpleNamespace).keys()
        namespace |= {name: _on_real_dicts(getattr(cls, name)) for name in read_by_c}
        namespace.setdefault("__hash__", cls.__hash__)
    if stateful:
        namespace["__getattribute__"] = _stateful_getattribute
    # Skip the metaclass and, through NodeBase, __init_subclass__, so that no registry sees the subclass.
    make: Any = abc.ABCMeta.__new__ if isinstance(cls, abc.ABCMeta) else type.__new__
    lazy: type = make(type(cls), cls.__name__, (NodeBase, cls), namespace)
    type.__delattr__(lazy, _ANCHOR)
    type.__setattr__(lazy, "__slots__", _OriginalSlots())
    native.mark_lazy(lazy)
    return lazy


def _add_fields(lazy: type, cls: type, names: Iterable[str]) -> None:
    for name in names:
        if name not in vars(lazy) and not _is_property(cls, name):
            field = native.Field(sys.intern(name), partial(_fall_back, cls, name), name in slots_of(cls))
            type.__setattr__(lazy, name, field)


def _fall_back(cls: type, name: str, node: Any) -> Any:
    """The class's own attribute, for a node that has none stored under this name."""
    found = _class_attribute(cls, name)
    if found is _ABSENT:
        raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
    return found.__get__(node, cls) if hasattr(type(found), "__get__") else found
