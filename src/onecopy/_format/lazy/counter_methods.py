"""What a SharedDict does in another way if it stands for a Counter."""

from collections import Counter
from collections.abc import Mapping
from typing import Any


def update(counts: Any, other: Any = None, /, **named: Any) -> None:
    if isinstance(other, Mapping):
        was_empty = not counts  # then it takes the values as they are, whatever they are
        for key, count in other.items():
            counts[key] = count if was_empty else count + counts.get(key, 0)
    elif other is not None:
        for key in other:
            counts[key] = counts.get(key, 0) + 1
    if named:
        update(counts, named)


def apply(name: str, left: Any, right: Any) -> Any:
    """One of Counter's binary operators. They are written in Python, and ask only for `items` and `[]`."""
    if not (isinstance(left, Counter) and isinstance(right, Counter)):
        return NotImplemented
    return getattr(Counter, name)(left, right)
