"""The items of a lazy deque: a SharedList, with room at its start so that both ends change quickly."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex


class DequeItems:
    """It has the methods of a deque that change it or read a part of it."""

    __slots__ = ("changes", "first", "items", "maxlen")

    def __init__(self, items: Any, maxlen: int | None) -> None:
        self.items, self.maxlen = items, maxlen
        self.first = 0  # the index in `items` of the leftmost
        self.changes = 0  # by which an iterator notices one

    def __len__(self) -> int:
        return len(self.items) - self.first

    def _place(self, index: SupportsIndex) -> int:
        if not hasattr(type(index), "__index__"):
            raise TypeError(f"sequence index must be integer, not {type(index).__name__!r}")
        index, end = operator.index(index), len(self.items)
        place = index + (end if index < 0 else self.first)
        if not self.first <= place < end:
            raise IndexError("deque index out of range")
        return place

    def __getitem__(self, index: SupportsIndex) -> Any:
        return self.items[self._place(index)]

    def __setitem__(self, index: SupportsIndex, value: object) -> None:
        self.items[self._place(index)] = value

    def __delitem__(self, index: SupportsIndex) -> None:
        del self.items[self._place(index)]
        self.changes += 1

    def _walk(self, places: Iterable[int], changes: int) -> Iterator[Any]:
        for place in places:
            if self.changes != changes:
                break
            yield self.items[place]
        if self.changes != changes:
            raise RuntimeError("deque mutated during iteration")

    def __iter__(self) -> Iterator[Any]:
        return self._walk(range(self.first, len(self.items)), self.changes)

    def __reversed__(self) -> Iterator[Any]:
        return self._walk(reversed(range(self.first, len(self.items))), self.changes)

    def __contains__(self, value: object) -> bool:
        return value in iter(self)

    def count(self, value: object, /) -> int:
        return operator.countOf(iter(self), value)

    def index(self, value: object, start: int = 0, stop: int | None = None, /) -> int:
        start, stop, _ = slice(start, stop).indices(len(self))
        try:
            return int(self.items.index(value, self.first + start, self.first + stop)) - self.first
        except ValueError:
            return deque[object]().index(value)  # raises as this version of Python does

    def append(self, value: object, /) -> None:
        self.items.append(value)
        self.changes += 1
        if self.maxlen is not None and len(self) > self.maxlen:
            self.popleft()

    def appendleft(self, value: object, /) -> None:
        if self.first == 0:
            self.first = len(self) // 4 + 1
            self.items[:0] = [None] * self.first
        self.first -= 1
        self.items[self.first] = value
        self.changes += 1
        if self.maxlen is not None and len(self) > self.maxlen:
            self.pop()

    def pop(self) -> Any:
        if not self:
            raise IndexError("pop from an empty deque")
        self.changes += 1
        return self.items.pop()

    def popleft(self) -> Any:
        if not self:
            raise IndexError("pop from an empty deque")
        value, self.items[self.first] = self.items[self.first], None
        self.first += 1
        self.changes += 1
        if self.first > len(self):
            self._compact()
        return value

    def _compact(self) -> None:
        del self.items[: self.first]
        self.first = 0
        self.changes += 1

    def extend(self, values: Iterable[object], /) -> None:
        for value in list(values) if values is self else values:
            self.append(value)

    def extendleft(self, values: Iterable[object], /) -> None:
        for value in list(values) if values is self else values:
            self.appendleft(value)

    def __iadd__(self, values: Iterable[object]) -> "DequeItems":
        self.extend(values)
        return self

    def __imul__(self, times: SupportsIndex) -> "DequeItems":
        self._compact()
        self.items *= times
        if self.maxlen is not None:
            del self.items[: max(len(self.items) - self.maxlen, 0)]
        return self

    def insert(self, index: SupportsIndex, value: object, /) -> None:
        if len(self) == self.maxlen:
            raise IndexError("deque already at its maximum size")
        self._compact()
        self.items.insert(index, value)

    def remove(self, value: object, /) -> None:
        if value not in self:
            deque[object]().remove(value)  # raises as this version of Python does
        del self[self.index(value)]

    def reverse(self) -> None:
        self._compact()
        self.items.reverse()

    def rotate(self, steps: SupportsIndex = 1, /) -> None:
        right = operator.index(steps) % (len(self) or 1)
        left = len(self) - right
        for _ in range(right if right <= left else 0):
            self.appendleft(self.pop())
        for _ in range(left if right > left else 0):
            self.append(self.popleft())

    def clear(self) -> None:
        self.items.clear()
        self._compact()
