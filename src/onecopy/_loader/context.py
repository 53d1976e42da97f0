"""The multiprocessing context that gives a loader onecopy's queues and workers.

The fast path lives here, and not in a DataLoader subclass, because Accelerate replaces a loader and keeps its
arguments.
"""

import multiprocessing
from multiprocessing.context import BaseContext
from typing import Any

from onecopy._loader import torch_internals, worker
from onecopy._loader.batch_queue import BatchQueue, DoneEvent
from onecopy._os.worker_lifetime import preload, worker_target
from onecopy._util.public_names import public_in


@public_in("onecopy.types")
class LoaderContext(BaseContext):
    """The context that `context()` returns. For any caller but a loader, it acts as its base does."""

    _keeps_live = False  # whether memory that was shared for writing stays so in a batch

    def __init__(self, base: BaseContext | None) -> None:
        """Without a `base`, it is the default context at the time of use, as for the stock loader."""
        self._base = base

    def __repr__(self) -> str:
        return f"onecopy.context({'' if self._base is None else repr(self._base.get_start_method())})"

    def get_context(self, method: str | None = None) -> Any:
        return (
            self._base if method is None and self._base is not None else multiprocessing.get_context(method)
        )

    def get_start_method(self, allow_none: bool = False) -> Any:
        return self.get_context().get_start_method()

    def Queue(self, maxsize: int = 0) -> Any:
        return (
            BatchQueue()
            if maxsize <= 0 and torch_internals.is_called_by_a_loader()
            else self.get_context().Queue(maxsize)
        )

    def Event(self) -> Any:
        return DoneEvent() if torch_internals.is_called_by_a_loader() else self.get_context().Event()

    def Process(self, *args: Any, **options: Any) -> Any:
        base = self.get_context()
        queues = [arg for arg in options.get("args", ()) if type(arg) is BatchQueue]
        if len(queues) != 2 or not torch_internals.is_worker_loop(options.get("target")):
            return base.Process(*args, **options)
        if base.get_start_method() == "forkserver":
            preload("torch", worker.__name__)
        target = worker_target(base.get_start_method(), worker.run, options["target"], self._keeps_live)
        process = base.Process(*args, **options | {"target": target})
        tasks, results = queues
        tasks.results = results
        results.workers.add(process)
        results.task_queues.add(tasks)
        return process


class UnaskedContext(LoaderContext):
    """That of `onecopy run`, whose job expects the stock loader's batches in every respect."""

    _keeps_live = True
