"""The entry point of a loader's worker: it installs the fast path, and then runs the loader's own loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy.random  # noqa: F401  torch seeds it in every worker, and forked ones share an earlier import

from onecopy._format.batch.arrays import use_storages
from onecopy._loader import torch_internals
from onecopy._loader.batch_pickle import keep_shared_memory_live
from onecopy._loader.batch_queue import BatchQueue
from onecopy._loader.fetching import fetcher  # noqa: F401  its patch takes the `Indices` of a task
from onecopy._loader.slabs.worker_side import new_storage
from onecopy._os.worker_lifetime import end_with_parent
from onecopy._thresholds import OWN_SLAB


def run(loop: Callable[..., Any], keeps_live: bool, *args: Any, **kwargs: Any) -> None:
    if keeps_live:
        keep_shared_memory_live()
    tasks, results = (arg for arg in args if type(arg) is BatchQueue)
    tasks.results, tasks.is_in_worker, results.is_in_worker = results, True, True
    results.on_failure = torch_internals.error_message_maker(loop)
    allocate = partial(new_storage, results.slab_pool)
    torch_internals.patch_collation(allocate)
    use_storages(allocate, OWN_SLAB)
    end_with_parent()
    loop(*args, **kwargs)
