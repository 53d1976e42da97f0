"""Operations on two sets of which one or both are lazy.

Each goes through the operand that CPython would, so it takes no more steps, and gives the same order.
"""

import operator
from typing import Any

from onecopy._format.pytypes.shared_object import Collection

_SETS = (set, frozenset)
_MUCH_LONGER = 4  # from a set that is so many times the other, CPython removes that one's members


def as_real(members: Any) -> Any:
    is_lazy = issubclass(type(members), Collection) and isinstance(members, _SETS)
    return members._real() if is_lazy else members


def _kind(members: Any) -> Any:
    return frozenset if isinstance(members, frozenset) else set


def _hashable(member: Any) -> Any:
    """The member, or an error if it is a set, which `in` would take for a frozenset."""
    hash(member)
    return member


def is_subset(left: Any, right: Any) -> bool:
    return len(left) <= len(right) and all(map(right.__contains__, left))


def is_disjoint(left: Any, right: Any) -> bool:
    if isinstance(right, _SETS) and len(right) > len(left):
        left, right = right, left
    return not any(map(left.__contains__, map(_hashable, right)))


def intersection(left: Any, *others: Any) -> Any:
    kind = _kind(left)
    for right in others:
        if right is left:
            left = as_real(left).copy()
        elif isinstance(right, _SETS) and len(right) > len(left):
            left = kind(filter(right.__contains__, left))
        else:
            left = kind(filter(left.__contains__, map(_hashable, right)))
    return left


def difference(left: Any, right: Any, *others: Any) -> Any:
    is_searchable = isinstance(right, _SETS) or type(right) is dict
    if is_searchable and len(left) // _MUCH_LONGER <= len(right):
        result = _kind(left)(member for member in left if member not in right)
    else:
        result = as_real(left).difference(as_real(right))
    return result.difference(*map(as_real, others)) if others else result


def reflected(name: str, real: Any, lazy: Any, is_in_place: bool) -> Any:
    """`real | lazy`, or another operator by its name, or its form with `=`."""
    if name == "and":
        result = intersection(real, lazy)
        if is_in_place:
            set.intersection_update(real, result)
        return real if is_in_place else result
    if name == "sub" and not is_in_place:
        return difference(real, lazy)
    if name == "sub" and len(lazy) > _MUCH_LONGER * len(real):
        real -= set(filter(lazy.__contains__, real))
        return real
    return getattr(operator, f"__{'i' * is_in_place}{name}__")(real, as_real(lazy))
