"""Sends a Source, the buffer under shared collections: as a handle to its segment, or as its bytes."""

import os
from typing import Any

from onecopy._format.lazy.store import Store
from onecopy._format.pytypes.provenance import Provenance
from onecopy._format.pytypes.shared_object import SharedObject, set_edits
from onecopy._format.read.private_memory import PrivateMemory
from onecopy._format.read.source import Source
from onecopy._format.read.tracking import check_watched
from onecopy._shm.segment import Segment
from onecopy._thresholds import SMALL_RESULT
from onecopy._transport.segment_handles import Reduced, or_lost


def is_small_result(segment: Segment, size: int) -> bool:
    """Whether these `size` bytes are few, and this process made them. A pool's task returns those by value.

    Each task may share its own small result, and a descriptor for every one would be too many.
    """
    return size <= SMALL_RESULT and segment.creator_pid == os.getpid()


def reduce_source(
    source: Source,
    data: object,
    constants: dict[int, object] | None = None,
    with_memory: bool = True,
    is_copy: bool = True,
) -> Reduced:
    """The reduction of a source.

    `data` must unpickle as its segment or its bytes. `constants` are those that the receiver lacks.
    Without `with_memory`, an exact store arrives with nothing written to its arrays.
    Unless it `is_copy`, its sets keep their order.
    """
    check_watched(source)
    arguments: tuple[Any, ...] = (
        _open_source,
        type(source),
        data,
        source.untrusted,
        constants,
        source.provenance,
    )
    # The objects held by reference go as state, because one may be the dataset that holds this very source.
    if source.ledger is None:
        return or_lost, arguments, source.referenced or None, None, None, _attach_referenced
    assert isinstance(source, Store)
    arguments += (
        True,
        source.memory if with_memory else None,
        source.copies_views,
        source.times_copied + is_copy,
    )
    return or_lost, arguments, source.exact_state(), None, None, _attach_exact_state


def reduce_handle(obj: SharedObject) -> Reduced:
    """The reduction of a shared object, with its edits."""
    handle = obj._handle()
    return or_lost, (handle.reopen, *handle.arguments), obj._edits(), None, None, set_edits


def _open_source(
    cls: type[Source],
    data: Any,
    untrusted: bool,
    constants: dict[int, object] | None,
    provenance: Provenance | None,
    is_exact: bool = False,
    memory: PrivateMemory | None = None,
    copies_views: bool = False,
    times_copied: int = 0,
) -> Source:
    source = (
        cls(data.buffer, data, untrusted=untrusted)
        if type(data) is Segment
        else cls(data, untrusted=untrusted)
    )
    source.provenance = provenance
    if constants and isinstance(source, Store):
        source.set_constants(constants)
    if is_exact and isinstance(source, Store):
        source = source.exact_form(memory, copies_views)
        source.times_copied = times_copied
    return source


def _attach_exact_state(store: object, state: tuple[Any, ...]) -> None:
    if isinstance(store, Store):  # and not Lost
        store.set_exact_state(state)


def _attach_referenced(source: object, referenced: list[object]) -> None:
    if isinstance(source, Source):  # and not Lost
        source.referenced = referenced
