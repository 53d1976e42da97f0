"""What a worker does before the loader's own loop."""

from collections.abc import Callable
from functools import partial
from typing import Any

from onecopy._loader import private
from onecopy._loader.batch_queue import BatchQueue
from onecopy._loader.collation import new_storage
from onecopy._loader.gathering import gather
from onecopy._segment.parent import end_with_parent


def run(loop: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    tasks, results = (arg for arg in args if type(arg) is BatchQueue)
    tasks.results, tasks.is_in_worker, results.is_in_worker = results, True, True
    results.on_failure = private.failure_for(loop)
    allocate = partial(new_storage, results.spares)
    private.serve_collation(allocate)
    private.shortcut_fetching(partial(gather, allocate))
    end_with_parent()
    loop(*args, **kwargs)
