"""Compares a plain structure with a shared one: values, types, and which mutable parts are one object."""

import math
import random
import sys
from collections import Counter, defaultdict, deque
from itertools import chain, islice
from types import SimpleNamespace

import numpy as np
from twin_structures import Box, Holder, Item, Node, Slotted, SlottedNode, Stack, Table

from onecopy import SharedDict, SharedList, SharedSet

WITH_DICT = Holder, Item, Box, Node, SimpleNamespace
WITH_SLOTS = Slotted, SlottedNode
INSTANCES = WITH_DICT + WITH_SLOTS
_SCALARS = frozenset({int, float, bool, str, bytes, type(None)})


def is_tensor(value):
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_array(value):
    return (isinstance(value, np.ndarray) and value.dtype != object) or is_tensor(value)


def is_mutable(value):
    kinds = list, dict, set, deque, bytearray, np.ndarray, random.Random, *INSTANCES
    return isinstance(value, kinds) or is_tensor(value)


def attribute_names(value):
    if isinstance(value, WITH_DICT):
        return list(vars(value))
    return [name for name in value.__class__.__slots__ if hasattr(value, name)]


def _parts(value):
    """What `value` refers to, read one at a time."""
    if isinstance(value, Stack):
        return chain(value, vars(value).values())
    if isinstance(value, dict):
        return chain.from_iterable(value.items())
    if isinstance(value, (list, tuple, deque)) or (isinstance(value, np.ndarray) and value.dtype == object):
        return iter(value)
    if isinstance(value, WITH_DICT):
        return iter([vars(value)])
    if isinstance(value, WITH_SLOTS):
        return (getattr(value, name) for name in attribute_names(value))
    return iter(())


def _own_state(value):
    """All of `value` but its parts."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.writeable, value.dtype == object or value.tobytes()
    if is_tensor(value):
        return value.dtype, value.shape, value.numpy().tobytes()
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value))
    if isinstance(value, defaultdict):
        return len(value), value.default_factory
    if isinstance(value, deque):
        return len(value), value.maxlen
    if isinstance(value, (list, tuple, dict)):
        return len(value)
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, INSTANCES):
        return isinstance(value, WITH_DICT) or attribute_names(value)
    return repr(value)  # tells 0.0 from -0.0, and holds NaN equal to NaN


def reachable(root):
    """Yields each object under a plain `root` but the scalars, once for each reference to it."""
    seen, pending = {}, [root]
    while pending:
        yield (value := pending.pop())
        if id(value) not in seen or isinstance(value, tuple):  # a tuple has no identity to compare
            seen[id(value)] = value
            pending += [part for part in _parts(value) if type(part) not in _SCALARS]


def _check_type(plain, shared, may_be_shared):
    assert shared.__class__ is plain.__class__, f"{shared.__class__} is not {plain.__class__}"
    is_stand_in = type(shared) in (SharedList, SharedDict, SharedSet)
    is_stand_in |= isinstance(plain, (*INSTANCES, Stack, Table, deque))
    assert type(shared) is type(plain) or (may_be_shared and is_stand_in), f"its type is {type(shared)}"


def _label(parent, position):
    if isinstance(parent, dict):
        key = repr(next(islice(parent, position // 2, None)))[:30]
        return f"[{key}]" if position % 2 else f".<key {key}>"
    if isinstance(parent, WITH_SLOTS):
        return f".{attribute_names(parent)[position]}"
    return ".__dict__" if isinstance(parent, WITH_DICT) else f"[{position}]"


def assert_twins(plain, shared, *, hold=False, limit=math.inf, may_be_shared=True):
    """Fails at the first difference among the first `limit` values, with its path.

    A record that is held cannot be lost, so by default this holds only the parts that the plain side reaches
    twice. With `hold` it holds all, which also shows two parts that became one.
    """
    hold = hold or limit < math.inf
    references = Counter() if hold else Counter(map(id, reachable(plain)))
    twin_of, taken = {}, set()

    def is_new(mine, theirs):
        """Compares all but the parts, and says whether those are still to be compared."""
        if type(mine) in _SCALARS:
            is_same = type(mine) is type(theirs) and (mine == theirs if mine else repr(mine) == repr(theirs))
            assert is_same or repr(mine) == repr(theirs) == "nan", f"{theirs!r:.80} is not {mine!r:.80}"
            return False
        _check_type(mine, theirs, may_be_shared)
        if is_mutable(mine):
            if id(mine) in twin_of:
                assert twin_of[id(mine)] is theirs, "one object became two"
                return False
            assert id(theirs) not in taken, "two objects became one"
            if hold or references[id(mine)] > 1:
                twin_of[id(mine)] = theirs
                taken.add(id(theirs))
        expected, got = _own_state(mine), _own_state(theirs)
        assert got == expected, f"{got!r:.200} is not {expected!r:.200}"
        return True

    stack = [[None, zip([plain], [shared], strict=True), -1]]  # a parent, its parts, and a position in those
    try:
        while stack and (limit := limit - 1) >= 0:
            stack[-1][2] += 1
            if (pair := next(stack[-1][1], None)) is None:
                stack.pop()
            elif is_new(*pair):
                stack.append([pair[0], zip(*map(_parts, pair), strict=True), -1])
    except AssertionError as error:
        path = "".join(_label(parent, position) for parent, _, position in stack[1:])
        raise AssertionError(f"at {path.replace('.__dict__', '')}: {error}") from None
