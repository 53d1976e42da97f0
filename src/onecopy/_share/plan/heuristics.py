"""The heuristics by which the planner tells data from a dataset's machinery."""

import _thread
import io
import sys
import types
from collections import Counter, deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np

from onecopy._format.pytypes.attributes import dict_of
from onecopy._format.pytypes.kinds import DICT_TYPES
from onecopy._format.pytypes.subclasses import base_of
from onecopy._share.arrays.array_types import is_array_type, is_tensor_type
from onecopy._share.arrays.buffer_sets import BufferInSet
from onecopy._share.plan.members import ATOMS, Visit, can_open
from onecopy._thresholds import FEW, MANY
from onecopy._util.optional import derives_from

UNSTORABLE = (types.FunctionType, types.MethodType, io.IOBase, _thread.LockType, _thread.RLock)


def is_dataset(cls: type) -> bool:
    return derives_from(cls, "torch.utils.data", "Dataset")


def values_of(container: Any) -> Iterable[Any]:
    if isinstance(container, np.ndarray):
        return container.flat
    base = base_of(type(container)) or tuple  # no code of a subclass runs
    return dict.values(container) if issubclass(base, dict) else base.__iter__(container)


def length_of(container: Any) -> int:
    if isinstance(container, np.ndarray):
        return container.size
    return int((base_of(type(container)) or tuple).__len__(container))


def has_dict_apart(obj: Any) -> bool:
    """Whether other code refers to its `__dict__`, which could not follow it to a node or a stand-in."""
    return sys.getrefcount(dict_of(obj)) > 2


def is_users_container(cls: type) -> bool:
    """Whether it is a subclass of list, dict, set or deque, which may be a holder as well as data."""
    return base_of(cls) not in (None, cls) and cls not in DICT_TYPES


def is_like_a_dataset(cls: type) -> bool:
    is_container = issubclass(cls, (list, tuple, dict)) or is_array_type(cls)
    return not is_container and can_open(cls) and hasattr(cls, "__getitem__") and hasattr(cls, "__len__")


def is_cache(container: Any, kinds: Counter[type]) -> bool:
    """Whether it looks like a cache yet to be filled: mostly None, or only empty lists, dicts and sets."""
    count = kinds.total()
    is_empty = {list, dict, set}.issuperset(kinds) and not any(values_of(container))
    return count > FEW and (2 * kinds[type(None)] > count or is_empty)


def is_deep_in_containers(visit: Visit) -> bool:
    """Whether a value lies under two levels of lists or dicts.

    Two levels of small dicts are namespaces. Below that they are data, such as a trie.
    """
    parent = visit.parent
    if parent is None or parent.parent is None:
        return False
    return isinstance(parent.value, (dict, list)) and isinstance(parent.parent.value, (dict, list))


def leads_to_unstorable(container: Any) -> bool:
    """Whether a function, file or lock is near, through small containers only."""
    pending = deque([container])
    for _ in range(MANY):
        if not pending:
            break
        value = pending.popleft()
        if isinstance(value, UNSTORABLE):
            return True
        if type(value) in (list, tuple, dict) and len(value) <= FEW:
            pending.extend(item for item in values_of(value) if type(item) not in ATOMS)
    return False


def is_keyed_by(container: Any, is_wanted: Callable[[type], bool]) -> bool:
    """Whether it is a set, or a dict too small to be a collection, with such objects among its keys."""
    cls = type(container)
    if cls not in (set, frozenset) and (cls not in DICT_TYPES or len(container) >= MANY):
        return False
    keys = (part for key in islice(container, MANY) for part in (key if type(key) is tuple else (key,)))
    return any(map(is_wanted, set(map(type, keys))))


def base_bytes(obj: Any) -> int:
    """The size of the memory that an array keeps alive, or may."""
    largest = 0
    while obj is not None:
        if is_tensor_type(type(obj)):
            return max(largest, int(obj.untyped_storage().nbytes()))
        if type(obj) is BufferInSet:
            return max(largest, obj.buffer_set.nbytes)
        if isinstance(obj, (np.ndarray, bytes, bytearray)):
            largest = max(largest, obj.nbytes if isinstance(obj, np.ndarray) else len(obj))
        obj = getattr(obj, "base", None)
    return largest
