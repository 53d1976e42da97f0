"""What a stand-in holds, and the way back to a real deque or instance of a container class."""

from collections import deque
from collections.abc import Callable
from typing import Any

from onecopy._format.lazy.deque_items import DequeItems
from onecopy._format.lazy.set_algebra import as_real
from onecopy._format.pytypes.attributes import attributes_of, with_attributes
from onecopy._format.pytypes.shared_object import StandIn
from onecopy._format.pytypes.subclasses import blank_container, fill_container

_ITEMS = "_onecopy_items"
items_slot: Callable[[Any], Any] = vars(StandIn)[_ITEMS].__get__


def fill_stand_in(blank: Any, items: Any, maxlen: int | None) -> None:
    object.__setattr__(
        blank,
        _ITEMS,
        DequeItems(items, maxlen) if issubclass(type(blank)._onecopy_classes.cls, deque) else items,
    )


def collection_of(stand_in: Any) -> Any:
    items = items_slot(stand_in)
    return items.items if type(items) is DequeItems else items


def parts_of(stand_in: Any) -> tuple[Any, int | None, dict[str, Any]]:
    """Its lazy collection, a deque's `maxlen`, and its attributes."""
    attributes = attributes_of(stand_in)
    items = attributes.pop(_ITEMS)
    if type(items) is DequeItems:
        return items.items[items.first :], items.maxlen, attributes
    return items, None, attributes


def real_copy(stand_in: Any) -> Any:
    """A real instance with the same items and attributes."""
    items, maxlen, attributes = parts_of(stand_in)
    real = blank_container(stand_in.__class__)
    fill_container(real, as_real(items), maxlen)
    return with_attributes(real, attributes)
