"""What a builder publishes, and how it stays published for as long as some process has the result."""

import os
import pickle
import weakref
from collections import deque
from typing import Any, NamedTuple

from onecopy._launch import jobs
from onecopy._once import manifest_pickle
from onecopy._once.inputs.record import Record
from onecopy._shm import notices
from onecopy._shm.backends.base import writable_size
from onecopy._shm.segment import Segment, reach

# The latest notices of results whose lifetime cannot be followed, such as numbers.
_recent: deque[Segment] = deque(maxlen=16)


class Manifest(NamedTuple):
    """The outcome of a build: a result, an error, or the reason why each process must build."""

    family: list[str]  # the names of the builder's job
    builder: int  # its process id
    record: Record | None = None  # once_as() has none
    obstacle: str | None = None
    error: bytes | None = None  # from `remote_errors.describe`
    result: bytes = b""  # from `manifest_pickle.dumps`
    has_unnamed: bool = False  # whether once_as() must look for lambdas in its arguments
    is_shared_again: bool = False  # by each process, since share() may have changed the inputs that it holds
    segment_places: tuple[tuple[str, int, int], ...] = ()  # each one's name, and the builder's pid and fd
    new_segments: frozenset[str] = frozenset()  # those that the builder did not have before the build

    def is_of_parent(self, published: Segment) -> bool:
        """Whether the process that started this one built the result or holds it."""
        parent = jobs.parent_pid()
        return parent is not None and (
            parent == self.builder or published.keep_alive.backing.is_held_by(parent)
        )

    def is_of_this_job(self, published: Segment) -> bool:
        return not set(self.family).isdisjoint(jobs.family_names()) or self.is_of_parent(published)

    def is_certain(self) -> bool:
        """Whether the record decides the result. Its job may have written to a `zeros`, `Ring` or `Cache`."""
        has_live_memory = any(writable_size(name) for name, _, _ in self.segment_places)
        return self.record is not None and self.record.doubt is None and not has_live_memory

    def with_result(self, data: bytes, segments: list[Segment], older: set[str]) -> "Manifest":
        return self._replace(
            result=data,
            segment_places=tuple((segment.name, os.getpid(), segment.fd) for segment in segments),
            new_segments=frozenset(segment.name for segment in segments) - older,
        )

    def post(self, topic: str) -> Segment:
        return notices.post(topic, pickle.dumps(self))

    def open(self, published: Segment, unnamed: manifest_pickle.Unnamed) -> Any:
        """This process's own form of the result. Raises `LookupError` if its memory has gone."""
        segments = []
        for name, pid, fd in self.segment_places:
            if (segment := reach(name, pid, fd)) is None:
                raise LookupError(name)
            segments.append(segment)
        result = manifest_pickle.loads(self.result, unnamed, segments)
        keep_open(published, result, [segment for segment in segments if segment.name in self.new_segments])
        return result


def read(published: Segment) -> Manifest:
    manifest: Manifest = pickle.loads(published.buffer)
    return manifest


def keep_open(published: Segment, result: object, segments: list[Segment]) -> None:
    """Keep a notice open for as long as this process has the result, so that later ones find it here."""
    for segment in segments:
        if published not in segment.companions:
            segment.companions.append(published)
    if not segments:
        try:
            # The finalizer does nothing but hold `published` until the result is freed.
            weakref.finalize(result, id, published).atexit = False
        except TypeError:
            if published not in _recent:
                _recent.append(published)
