"""Sends a Source, the buffer under shared collections: as a handle to its segment, or as its bytes."""

import os
from typing import Any

from onecopy._format.lazy.store import Store
from onecopy._format.read.source import Source
from onecopy._shm.segment import Segment
from onecopy._thresholds import SMALL_RESULT
from onecopy._transport.segment_handles import Reduced, or_lost


def is_small_result(segment: Segment, size: int) -> bool:
    """Whether these `size` bytes are few, and this process made them. A pool's task returns those by value.

    Each task may share its own small result, and a descriptor for every one would be too many.
    """
    return size <= SMALL_RESULT and segment.creator_pid == os.getpid()


def reduce_source(source: Source, data: object, constants: dict[int, object] | None = None) -> Reduced:
    """The reduction of a source.

    `data` must unpickle as its segment or its bytes. `constants` are those that the receiver lacks.
    """
    arguments = _open_source, type(source), data, source.untrusted, constants
    # The objects held by reference go as state, because one may be the dataset that holds this very source.
    return or_lost, arguments, source.referenced or None, None, None, _attach_referenced


def _open_source(
    cls: type[Source], data: Any, untrusted: bool, constants: dict[int, object] | None
) -> Source:
    source = (
        cls(data.buffer, data, untrusted=untrusted)
        if type(data) is Segment
        else cls(data, untrusted=untrusted)
    )
    if constants and isinstance(source, Store):
        source.set_constants(constants)
    return source


def _attach_referenced(source: object, referenced: list[object]) -> None:
    if isinstance(source, Source):  # and not Lost
        source.referenced = referenced
