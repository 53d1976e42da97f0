"""The records that other code holds, and that can be stored all the same.

Any other held object is live, and takes no room in the store. But a variable that holds another record in
each rank would then give each rank other bytes. A stored record's original serves as its decoded form.
"""

import sys
from typing import Any

from onecopy._format.read.ledger import entered_ids
from onecopy._format.write.census import Census
from onecopy._thresholds import HELD_OUTSIDE, MANY

_SCALARS = (str, bytes, int, float, bool, type(None))


def plain_held_records(census: Census) -> list[Any]:
    if not 0 < len(census.held) < HELD_OUTSIDE:
        return []
    entered = entered_ids()  # one object cannot be the record of two stores
    plain = (obj for obj in census.held if type(obj) in (dict, list, tuple) and id(obj) not in entered)
    return list(filter(_is_as_decoded, plain))


def _is_as_decoded(record: Any) -> bool:
    """Whether it is small, and only built-in containers of scalars, of which no other object has a part."""
    parts, alone = [record], [object()]
    for part in parts:
        if len(part) > MANY or len(parts) > MANY or (type(part) is dict and not all(map(_is_scalar, part))):
            return False
        inner = [each for each in (part.values() if type(part) is dict else part) if not _is_scalar(each)]
        if any(type(each) not in (dict, list, tuple) for each in inner):
            return False
        # Each has one more reference than the object in `alone`: that of its parent.
        if any(count != 1 + _counts(alone)[0] for count in _counts(inner)):
            return False
        parts += inner
    return True


def _counts(objects: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, objects))


def _is_scalar(value: Any) -> bool:
    """Whether a copy is as good as the object, which that of a NaN is not."""
    if type(value) is tuple:
        return len(value) <= MANY and all(type(each) in _SCALARS and each == each for each in value)
    return type(value) in _SCALARS and value == value
