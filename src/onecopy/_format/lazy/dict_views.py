"""What `keys`, `values` and `items` of a SharedDict return. A view that was pickled is over a plain dict."""

from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from reprlib import recursive_repr
from types import MappingProxyType
from typing import Any

from onecopy._util.public_names import public_in

KEYS, VALUES = 1, 2  # flags for the parts of an entry that are wanted
_ABSENT = object()


class _View:
    """The methods that the three have in common."""

    __slots__ = ()
    _mapping: Any
    _parts: int
    _method: str

    def _entries(self, backwards: bool) -> Iterator[Any]:
        if not issubclass(type(self._mapping), dict):
            return self._mapping._entries(self._parts, backwards)  # type: ignore[no-any-return]
        view = getattr(self._mapping, self._method)()
        entries: Iterator[Any] = reversed(view) if backwards else iter(view)
        return entries

    def __iter__(self) -> Iterator[Any]:
        return self._entries(backwards=False)

    def __reversed__(self) -> Iterator[Any]:
        return self._entries(backwards=True)

    @property
    def mapping(self) -> MappingProxyType[Any, Any]:
        return MappingProxyType(self._mapping)

    @recursive_repr()
    def __repr__(self) -> str:
        if issubclass(type(self._mapping), dict) or not self._mapping._is_exact():
            return f"{type(self).__name__}({self._mapping!r})"
        return f"{type(getattr(self._mapping._type()(), self._method)()).__name__}({list(self)!r})"


@public_in("onecopy.types")
class SharedKeys(_View, KeysView[Any]):
    """What `SharedDict.keys` returns."""

    _parts, _method = KEYS, "keys"


@public_in("onecopy.types")
class SharedValues(_View, ValuesView[Any]):
    """What `SharedDict.values` returns."""

    _parts, _method = VALUES, "values"

    def __contains__(self, value: object) -> bool:
        return value in iter(self)


@public_in("onecopy.types")
class SharedItems(_View, ItemsView[Any, Any]):
    """What `SharedDict.items` returns."""

    _parts, _method = KEYS | VALUES, "items"

    def __contains__(self, item: object) -> bool:
        if not isinstance(item, tuple) or len(item) != 2:
            return False
        value = self._mapping.get(item[0], _ABSENT)
        return value is not _ABSENT and (value is item[1] or bool(value == item[1]))
