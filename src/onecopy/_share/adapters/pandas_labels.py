"""Finds the labels of a pandas index through a table in shared memory.

pandas builds a hash table in each process that calls `.loc`, and first makes objects of Arrow's strings.
The *engine* here takes that one's place, and builds it only for what it cannot answer itself.
"""

import weakref
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import pandas as pd

from onecopy._format.wire.ndarray import lowest_address
from onecopy._shm.memory_map import mapping_at
from onecopy._thresholds import WORTH_MOVING

_POSITION_BITS = 32
_POSITION_MASK = (1 << _POSITION_BITS) - 1
_MULTIPLIER = 0x9E3779B97F4A7C15  # odd, and spreads consecutive integers over the high bits
_LABELS_AT_A_TIME = 1 << 14
_TEXT_TYPES = frozenset({str, np.str_})
_INTEGER_TYPES = frozenset({int, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})


class Lookup(NamedTuple):
    """What the engine needs beside the labels."""

    # For each label: its hash in the high half and its position in the low half, sorted. Integers that are in
    # order need no table, and have themselves here.
    entries: np.ndarray
    is_unique: bool
    is_increasing: bool
    is_decreasing: bool


def _pieces(index: pd.Index, overlap: int = 0) -> Iterator[np.ndarray]:
    """The labels as NumPy arrays, a few at a time, because an Arrow index's strings become objects."""
    for start in range(0, len(index), _LABELS_AT_A_TIME):
        yield np.asarray(index.array[start : start + _LABELS_AT_A_TIME + overlap])


def _has_integers(index: pd.Index) -> bool:
    return isinstance(index.dtype, np.dtype) and index.dtype.kind in "iu"


def _hash_of_text(text: str) -> int:
    return crc32(text.encode("utf-8", "surrogatepass"))


def _hashes(labels: np.ndarray) -> np.ndarray | None:
    if labels.dtype.kind in "iu":
        return labels.astype(np.uint64) * np.uint64(_MULTIPLIER) >> np.uint64(_POSITION_BITS)
    if not _TEXT_TYPES.issuperset(map(type, labels)):
        return None
    return np.fromiter(map(_hash_of_text, labels), np.uint64, len(labels))


def _is_worth_a_lookup(index: pd.Index) -> bool:
    if type(index) is not pd.Index or not WORTH_MOVING // 8 <= len(index) <= _POSITION_MASK:
        return False
    return bool(_has_integers(index) or index.dtype == object or index.dtype.type is str)


def would_get_lookup(index: pd.Index) -> bool:
    """Whether share() would make one. It builds nothing."""
    return _is_worth_a_lookup(index) and (
        _has_integers(index) or all(_TEXT_TYPES.issuperset(map(type, labels)) for labels in _pieces(index))
    )


def _build(index: pd.Index) -> Lookup | None:
    """None if any label is missing, or they are neither all strings nor all integers."""
    entries = np.arange(len(index), dtype=np.uint64)
    for number, labels in enumerate(_pieces(index)):
        if (hashes := _hashes(labels)) is None:
            return None
        entries[number * _LABELS_AT_A_TIME :][: len(labels)] |= hashes << np.uint64(_POSITION_BITS)
    is_increasing = all((labels[:-1] <= labels[1:]).all() for labels in _pieces(index, overlap=1))
    is_decreasing = all((labels[:-1] >= labels[1:]).all() for labels in _pieces(index, overlap=1))
    if is_increasing and _has_integers(index):
        labels = np.asarray(index)
        return Lookup(labels, bool((labels[:-1] < labels[1:]).all()), is_increasing, is_decreasing)
    entries.sort()
    return Lookup(entries, _is_unique(index, entries), is_increasing, is_decreasing)


def _is_unique(index: pd.Index, entries: np.ndarray) -> bool:
    """Compares only the labels that have their hash in common with another."""
    (first,) = np.nonzero(entries[:-1] ^ entries[1:] <= _POSITION_MASK)
    positions = entries[np.union1d(first, first + 1)] & np.uint64(_POSITION_MASK)
    return bool(index.take(positions.astype(np.intp)).is_unique)


def lookup_of(index: pd.Index, memo: dict[int, Any] | None) -> Lookup | None:
    """The lookup that an index has. With share()'s `memo`, a new one is made if that is worth it."""
    engine = vars(index).get("_cache", {}).get("_engine")
    if type(engine) is _Engine:
        return engine.lookup
    if memo is None or not _is_worth_a_lookup(index):
        return None
    labels = index.array  # which the views of one index have in common
    if id(labels) not in memo or memo[id(labels)][0]() is not labels:
        memo[id(labels)] = weakref.ref(labels), _build(index)
    found: Lookup | None = memo[id(labels)][1]
    return found


def attach(index: pd.Index, lookup: Lookup) -> None:
    """Make the index and its views use `lookup`, unless that is private, as it is after unshare()."""
    if mapping_at(lowest_address(lookup.entries)) is not None:
        engine = _Engine(index, lookup)
        inferred_type = "integer" if _has_integers(index) else "string"  # which pandas reads every label for
        vars(index)["_cache"] = _Cache(_engine=engine, inferred_type=inferred_type)


class _Cache(dict[str, Any]):
    """An index's cached attributes (Probe.PANDAS_INDEX_ENGINE), which deny having an engine.

    Otherwise pandas would build one for each slice at once, and demand that this one be of its own class.
    """

    def __contains__(self, name: object) -> bool:
        return name != "_engine" and super().__contains__(name)


class _Engine:
    """Answers as pandas' own engine does."""

    def __init__(self, index: pd.Index, lookup: Lookup) -> None:
        self.lookup = lookup
        self.is_unique = lookup.is_unique
        self.is_monotonic_increasing, self.is_monotonic_decreasing = (
            lookup.is_increasing,
            lookup.is_decreasing,
        )
        self._labels, self._has_integers = index.values, _has_integers(index)

    @cached_property
    def _stock(self) -> Any:
        return pd.Index(self._labels, self._labels.dtype, copy=False)._engine

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._stock, name)

    def _positions(self, key: Any) -> Sequence[int] | None:
        """Where a label is, in order. None for a key of a type whose equality only pandas knows."""
        is_text = type(key) in _TEXT_TYPES
        if not is_text and type(key) not in _INTEGER_TYPES:
            return None
        if is_text == self._has_integers:
            return ()
        entries = self.lookup.entries.data
        if is_text:
            hashed = _hash_of_text(key)
        else:
            key = int(key)
            if self.lookup.is_increasing:
                return range(bisect_left(entries, key), bisect_left(entries, key + 1))
            hashed = key * _MULTIPLIER >> _POSITION_BITS & _POSITION_MASK
        start = bisect_left(entries, hashed << _POSITION_BITS)
        end = bisect_left(entries, hashed + 1 << _POSITION_BITS, start)
        positions = [entry & _POSITION_MASK for entry in entries[start:end]]
        return [at for at in positions if (self._labels[at] if is_text else int(self._labels[at])) == key]

    def __contains__(self, key: Any) -> bool:
        positions = self._positions(key)
        return key in self._stock if positions is None else bool(positions)

    def get_loc(self, key: Any) -> Any:
        positions = self._positions(key)
        if positions is None:
            return self._stock.get_loc(key)
        if not positions:
            raise KeyError(key)
        if len(positions) == 1:
            return positions[0]
        if self.lookup.is_increasing:
            return slice(positions[0], positions[-1] + 1)
        mask = np.zeros(len(self._labels), bool)
        mask[positions] = True
        return mask

    def get_indexer(self, keys: Any) -> Any:
        """A batch is looked up here. For many keys, as in a join, pandas' table is far faster."""
        if len(keys) <= _LABELS_AT_A_TIME:
            found = [positions for positions in map(self._positions, keys) if positions is not None]
            if len(found) == len(keys):
                return np.array([positions[-1] if positions else -1 for positions in found], np.intp)
        return self._stock.get_indexer(keys)

    def sizeof(self, deep: bool = False) -> int:
        return int(self._stock.sizeof(deep=deep)) if "_stock" in vars(self) else 0

    def clear_mapping(self) -> None:
        vars(self).pop("_stock", None)
