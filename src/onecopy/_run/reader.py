"""A check's work in a child: it reads the data as one of the loader's workers would."""

import gc
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, NamedTuple

from onecopy._launch.ranks import process_group
from onecopy._once.guards.collectives import forbidding_collectives
from onecopy._os.read_only import forbid_writes
from onecopy._run.subject import Subject
from onecopy._verify.reader import Read, Reader, access_to

LARGEST_READ = 16  # samples


class Steps(NamedTuple):
    """What each child does around its reads."""

    before_reads: Callable[[], None]
    after_read: Callable[[], None]  # raises if the reads so far have done what they must not


def _gather_of(loader: Any) -> Callable[[Any, list[Any]], Any] | None:
    """What gathers this loader's batches where its dataset allows. None unless it has the stock collation."""
    if loader is None or loader.batch_sampler is None:
        return None
    from onecopy._format.batch.stock import has_stock_rules, is_default_collate
    from onecopy._loader.fetching.gather import gather

    return gather if is_default_collate(loader.collate_fn) and has_stock_rules() else None


class LoaderReader(Reader):
    """Adds two kinds of read: "collated" batches, and the "sampled" batch that the sampler gives next."""

    def __init__(self, subject: Subject, samples: int, steps: Steps) -> None:
        super().__init__(getattr(subject.roots, str(subject.dataset_name)), samples)
        self._loader, self._steps = subject.loader, steps
        self._is_iterable = not access_to(self.dataset).by_index
        self._has_keys = self._has_keys and subject.loader is None
        self._batches: Iterator[Any] | None = None
        self._guards: ExitStack | None = None
        self._gather = _gather_of(subject.loader)

    def path_of(self, read: Read) -> str:
        names = {"collated": "batch", "sampled": f"list(loader)[{read.at}]"}
        return names.get(read.kind) or super().path_of(read)

    def make(self, read: Read) -> Any:
        if self._guards is None:
            self._start()
        value: Any
        if read.kind == "collated":
            value = self._collated(read)
        else:
            value = self._sampled() if read.kind == "sampled" else super().make(read)
        if read.kind == "sampled" or (read.kind == "collated" and read.size < LARGEST_READ):
            self._steps.after_read()
        return value

    def _start(self) -> None:
        gc.freeze()  # a collection would copy every page that has an object
        self._steps.before_reads()
        self._guards = ExitStack()
        if process_group():
            self._guards.enter_context(forbidding_collectives("A check", may_ask_rank=True))
        forbid_writes()  # or a read would leave a sample of other seeds in the job's cache
        if self._loader is not None and self._loader.num_workers:
            self._become_a_worker()

    def _become_a_worker(self) -> None:
        from onecopy._loader.torch_internals import patch_collation

        patch_collation(sys.modules["torch"].UntypedStorage)
        worker: Any = sys.modules["torch.utils.data._utils.worker"]  # Probe.WORKER_INFO
        worker._worker_info = worker.WorkerInfo(
            id=0, num_workers=self._loader.num_workers, seed=0, dataset=self.dataset
        )
        if self._loader.worker_init_fn is not None:
            with suppress(Exception):  # the reads then fail, if they need it
                self._loader.worker_init_fn(0)

    def _choose(self, length: int) -> list[Any]:
        """In an order of which any start is a fair sample, since time may run out."""
        indices = super()._choose(length)
        middle = indices[1:-1]
        random.Random(0).shuffle(middle)
        return indices[:1] + indices[1:][-1:] + middle

    def _collated(self, read: Read) -> list[Any]:
        """The batches of so many samples, none longer than the loader's."""
        step = min(getattr(self._loader, "batch_size", None) or LARGEST_READ, read.size)
        if self._is_iterable:
            samples = list(islice(self._items, read.size))
        else:
            indices = [self._indices[at % len(self._indices)] for at in range(read.at, read.at + read.size)]
            if self._gather is not None:
                with suppress(Exception):  # as the job's loader would, so that its speed is what is compared
                    return [
                        self._gather(self.dataset, indices[at : at + step])
                        for at in range(0, read.size, step)
                    ]
            samples = [
                each for at in range(0, read.size, step) for each in self._fetch(indices[at : at + step])
            ]
        if self._loader is None:
            return samples
        if self._loader.batch_sampler is None:
            return list(map(self._loader.collate_fn, samples))
        return [self._loader.collate_fn(samples[at : at + step]) for at in range(0, len(samples), step)]

    def _fetch(self, indices: list[Any]) -> Any:
        fetch = getattr(self.dataset, "__getitems__", None)
        return fetch(indices) if fetch else [self.dataset[index] for index in indices]

    def _sampled(self) -> dict[str, Any]:
        loader = self._loader
        if self._batches is None:
            self._batches = iter(())  # stays if `__iter__` raises
            self._batches = iter(loader.sampler if loader.batch_sampler is None else loader.batch_sampler)
        indices = next(self._batches)
        is_batch = loader.batch_sampler is not None
        samples = self._fetch(list(islice(indices, 2))) if is_batch else self.dataset[indices]
        return {"indices": indices if is_batch else None, "samples": samples}
