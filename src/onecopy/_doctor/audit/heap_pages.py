"""Looks at where objects lie in Python's heap, to see what those that stay private keep with them.

A worker copies whole pages, and Python frees whole arenas. So a set that was built along with the records
costs more than its own size, once they have moved.
"""

import gc
import mmap
from collections.abc import Set
from itertools import chain
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes import libraries
from onecopy._os import free_pools
from onecopy._share.deep_size.sizer import is_data

_ARENA = 1 << 20
_DEEPEST = 32
_SETS = set, frozenset


class Addresses(NamedTuple):
    """Where the objects under some values lie."""

    reached: np.ndarray
    touched: np.ndarray  # those whose reference counts a reader writes to
    is_complete: bool


def addresses_under(values: list[Any], closed: Set[int], most: int) -> Addresses:
    """Walk from `values`, but not into the `closed` objects. A level of over `most` objects is sampled.

    A set is taken to be used for `in`. That touches no string, and nothing inside another member.
    """
    walk = _Walk(values, closed, most)
    sets = walk.descend(values, into_sets=False)
    touched = walk.found
    members = walk.next_level(sets)
    compared = _addresses([member for member in members if type(member) is not str])
    walk.descend(members, into_sets=True)
    return Addresses(walk.found, np.concatenate([touched, compared]), walk.is_complete)


def _addresses(objects: list[Any]) -> np.ndarray:
    return np.fromiter(map(id, objects), np.int64)


class _Walk:
    """A breadth-first walk that handles each level at once, so that a million objects take under a second."""

    def __init__(self, values: list[Any], closed: Set[int], most: int) -> None:
        self.found, self.is_complete = _addresses(values), True
        self._closed, self._most = np.fromiter(closed, np.int64), most

    def descend(self, level: list[Any], into_sets: bool) -> list[Any]:
        """Find all under these objects. Returns the sets that were not entered."""
        sets = []
        for _ in range(_DEEPEST):
            if not into_sets:
                sets += [each for each in level if type(each) in _SETS]
                level = [each for each in level if type(each) not in _SETS]
            if not (level := self.next_level(level)):
                return sets
        self.is_complete = False
        return sets

    def next_level(self, level: list[Any]) -> list[Any]:
        keys = chain.from_iterable(each for each in level if type(each) is dict)  # gc leaves out strings
        cells = (each.flat for each in level if type(each) is np.ndarray and each.dtype.kind == "O")
        parts = [*gc.get_referents(*level), *keys, *chain.from_iterable(cells)]
        if len(parts) > (width := max(self._most - len(self.found) // 4, self._most // 16)):
            chosen = np.random.default_rng(0).integers(len(parts), size=width)
            parts, self.is_complete = list(map(parts.__getitem__, chosen.tolist())), False
        addresses, places = np.unique(_addresses(parts), return_index=True)
        is_new = ~np.isin(addresses, self.found) & ~np.isin(addresses, self._closed)
        classes = set(filter(_is_entered, set(map(type, parts))))
        new = [part for part in map(parts.__getitem__, places[is_new].tolist()) if type(part) in classes]
        self.found = np.concatenate([self.found, _addresses(new)])
        return new


def _is_entered(cls: type) -> bool:
    is_code = issubclass(cls, (ModuleType, FunctionType, BuiltinFunctionType))
    return is_data(cls) and not is_code and cls.__module__ not in libraries.LEAD_OUTSIDE


def bytes_in_pages(addresses: np.ndarray) -> int:
    return len(np.unique(addresses // mmap.PAGESIZE)) * mmap.PAGESIZE


def bytes_pinned(freed: float, moving: np.ndarray, staying: np.ndarray) -> float:
    """How much of the moving objects' `freed` bytes the staying objects keep from the system."""
    if not len(moving := np.setdiff1d(moving, staying)):
        return 0.0
    in_arenas = freed * float(np.isin(moving // _ARENA, staying // _ARENA).mean())
    pinning = staying[np.isin(staying // _ARENA, moving // _ARENA)]
    in_pools = len(np.unique(pinning // free_pools.POOL_SIZE)) * free_pools.POOL_SIZE
    return in_arenas - free_pools.droppable(max(in_arenas - in_pools, 0))
