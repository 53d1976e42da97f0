"""A child's work: it shares the dataset or not, seeds the generators, and reads on request."""

import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes.kinds import library_of
from onecopy._shm.segment import open_names
from onecopy._util.messages import item_step, printable
from onecopy._util.optional import derives_from
from onecopy._verify.child import Connection
from onecopy._verify.describe import describe, key_step
from onecopy._verify.entries import VALUE, Entry, class_text, error_text, frames_of

_SEED = 0x0C0FFEE


class Access(NamedTuple):
    """The ways in which a dataset can be read."""

    by_index: bool
    by_batch: bool
    by_iteration: bool


class Read(NamedTuple):
    """A request to a child."""

    kind: str  # "len", "index", "batch" or "next"
    pass_number: int
    at: int = 0  # the place among the chosen indices, or among an iteration's items
    size: int = 1
    repeat: int = 0

    @property
    def occasion(self) -> str:
        which = f"read {self.repeat} of " if self.repeat else ""
        return f", in {which}pass {self.pass_number}"


class Reply(NamedTuple):
    """A child's answer to a `Read`, or its word that it is ready."""

    path: str = ""
    length: int = 0
    error: str = ""
    has_ended: bool = False
    warnings: tuple[str, ...] = ()
    segments: tuple[str, ...] = ()  # the names of those that sharing made
    seconds: float = 0.0  # that the read took
    cpu_seconds: float = 0.0


def access_to(dataset: object) -> Access:
    cls = type(dataset)

    def has(name: str) -> bool:
        method = getattr(cls, name, None)
        is_abstract = getattr(method, "__qualname__", "") == "Dataset.__getitem__" and (
            getattr(method, "__module__", "").startswith("torch.")
        )
        return method is not None and not is_abstract

    if derives_from(cls, "torch.utils.data", "IterableDataset"):
        return Access(False, False, True)
    if not has("__len__"):
        return Access(False, False, has("__iter__") or has("__getitem__"))
    by_index = has("__getitem__")
    # Iterating these gives nothing that their indices do not, or only a table's column names.
    is_sequence = by_index and cls is not dict and library_of(cls) in ("builtins", "numpy", "pandas")
    return Access(by_index, has("__getitems__"), has("__iter__") and not is_sequence)


def serve(reader: "Reader", share: Callable[[Any], Any] | None, parent: Connection) -> None:
    """Answer the parent's requests until it closes the connection."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # as a loader's workers do: OpenMP's threads do not survive a fork
    log = _WarningLog()
    segments = open_names()
    try:
        if share is not None:
            reader.dataset = share(reader.dataset)
    except BaseException as error:
        parent.send(tuple(Reply(error=f"raised {error_text(error, None)}", warnings=log.take())))
        return
    parent.send(tuple(Reply(segments=tuple(open_names() - segments), warnings=log.take())))
    log.only_onecopy = True
    _seed()
    while True:
        _answer(reader, Read(*parent.receive()), log, parent)


def _seed() -> None:
    random.seed(_SEED)
    np.random.seed(_SEED)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(_SEED)


def _answer(reader: "Reader", read: Read, log: "_WarningLog", parent: Connection) -> None:
    """Send a read's path, its reply, and the description of its value, which is then dropped."""
    reply = Reply(reader.path_of(read))
    parent.send(reply.path)
    entries: Iterator[Entry]
    started, cpu_started = time.perf_counter(), time.thread_time()
    try:
        value = reader.make(read)
    except BaseException as error:
        has_ended = read.kind == "next" and isinstance(error, StopIteration)
        text = "the end of the items" if has_ended else f"raises {class_text(type(error))}"
        entries = iter([(0, "", VALUE, text)])
        reply = reply._replace(has_ended=has_ended, error="" if has_ended else f"raises {error_text(error)}")
    else:
        reply = reply._replace(
            seconds=time.perf_counter() - started, cpu_seconds=time.thread_time() - cpu_started
        )
        entries = describe(value, reader.dataset)
        reply = reply._replace(length=value if read.kind == "len" else 0)
    parent.send(tuple(reply._replace(warnings=log.take())))
    for frame in frames_of(entries):
        parent.send(frame)


class Reader:
    """Reads one dataset as a loader would."""

    def __init__(self, dataset: Any, samples: int) -> None:
        self.dataset = dataset
        self._samples = samples
        self._indices: list[Any] = []
        self._items: Iterator[Any] = iter(())
        # Asked before sharing, so that both children read in the same way.
        self._has_keys = isinstance(dataset, Mapping)
        self._is_table = any(derives_from(type(dataset), "pandas", name) for name in ("DataFrame", "Series"))

    def path_of(self, read: Read) -> str:
        if read.kind == "len":
            return "len(dataset)"
        if read.kind == "next":
            return f"list(dataset)[{read.at}]"
        if read.kind == "batch":
            return f"dataset.__getitems__({item_step(self._batch(read))[1:-1]})"
        return f"dataset{'.iloc' * self._is_table}{key_step(self._indices[read.at], read.at)}"

    def make(self, read: Read) -> Any:
        if read.kind == "len":
            length = len(self.dataset)
            self._indices = self._choose(length)
            return length
        if read.kind == "index":
            return (self.dataset.iloc if self._is_table else self.dataset)[self._indices[read.at]]
        if read.kind == "batch":
            return self.dataset.__getitems__(self._batch(read))
        if read.at == 0:
            self._items = iter(())  # stays if `__iter__` raises, and ends the pass
            self._items = iter(self.dataset)
        return next(self._items)

    def _batch(self, read: Read) -> list[Any]:
        return self._indices[read.at : read.at + read.size]

    def _choose(self, length: int) -> list[Any]:
        """The first and last index or key, and one from each of the equal stretches between them.

        An even step could meet only one kind of sample, where kinds alternate.
        """
        count = min(length, self._samples)
        draw = random.Random(_SEED).randrange
        indices = [draw(length * at // count, length * (at + 1) // count) for at in range(count)]
        if indices:
            indices[-1] = length - 1
            indices[0] = 0
        if not self._has_keys:
            return indices
        keys = iter(self.dataset)
        gaps = (index - before - 1 for before, index in zip([-1, *indices], indices, strict=False))
        return [next(islice(keys, gap, None)) for gap in gaps]


class _WarningLog:
    """Collects this process's warnings in place of showing them, whatever the user's filters were."""

    def __init__(self) -> None:
        self.only_onecopy = False
        self._texts: dict[str, None] = {}
        warnings.simplefilter("always")
        warnings.showwarning = self._note

    def _note(self, message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if library_of(category) == "onecopy" or (issubclass(category, UserWarning) and not self.only_onecopy):
            self._texts["\n".join(map(printable, str(message).splitlines()))] = None

    def take(self) -> tuple[str, ...]:
        texts, self._texts = tuple(self._texts), {}
        return texts
