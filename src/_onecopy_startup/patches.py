"""The wrappers around what starts workers. They import onecopy when the first one is called."""

from __future__ import annotations

import os
import sys
from functools import cache, wraps
from importlib import import_module

from _onecopy_startup.import_hook import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BARE_PROCESS = 24 << 20  # bytes: a process this small has no data that is worth importing NumPy for
LOADED_ARRAY = 16 << 20  # bytes from which an array in a rank's variable moves with no loader
_POOL_METHODS = "apply_async", "map", "map_async", "starmap", "starmap_async", "imap", "imap_unordered"


@cache
def hooks() -> Any:
    """The module that does the work, or None if onecopy cannot be imported here."""
    try:
        return import_module("onecopy._run.hooks")
    except Exception as error:
        warn(f"this process runs as it would without onecopy, whose import raised {error!a}.")
        return None


def _may_have_data() -> bool:
    if "numpy" in sys.modules:
        return True
    try:  # not `ru_maxrss`, which a new process inherits
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") > _BARE_PROCESS
    except OSError:
        return True


def _call_first(owner: type, name: str, hook: str) -> None:
    """Have a method call a hook first. That may put shared values among its arguments."""
    stock = getattr(owner, name)

    @wraps(stock)
    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        args = list(args)  # type: ignore[assignment]  # whose items can be replaced
        if _may_have_data() and hooks() is not None:
            getattr(hooks(), hook)(self, name, args, kwargs)
        return stock(self, *args, **kwargs)

    setattr(owner, name, wrapper)


def patch_torch(torch: Any) -> None:
    """Patch.LOADER_START, Patch.LOADER_CONTEXT, Patch.ARRAY_LOADS and Patch.TORCH_SAVE."""
    module = import_module("torch.utils.data.dataloader")
    stock_init = module._BaseDataLoaderIter.__init__

    @wraps(stock_init)
    def __init__(iterator: Any, /, *args: Any, **kwargs: Any) -> None:
        if "onecopy._run.hooks" in sys.modules:
            hooks().start_iterator(stock_init, iterator, *args, **kwargs)
        else:
            stock_init(iterator, *args, **kwargs)

    module._BaseDataLoaderIter.__init__ = __init__
    _call_first(module._BaseDataLoaderIter, "__init__", "before_loader")
    stock = vars(module.DataLoader)["multiprocessing_context"]

    def multiprocessing_context(loader: Any) -> Any:
        given, caller = stock.fget(loader), sys._getframe(1)
        if caller.f_code.co_name != "__init__" or "onecopy._run.hooks" not in sys.modules:
            return given
        return sys.modules["onecopy._run.hooks"].context_for(given, caller)

    module.DataLoader.multiprocessing_context = stock.getter(multiprocessing_context)
    for library in filter(None, [torch, sys.modules.get("numpy")]):
        _watch_load(library)
    _watch_save(torch)


def _watch_save(torch: Any) -> None:
    stock = torch.save

    @wraps(stock)
    def save(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        if "onecopy._run.hooks" in sys.modules:
            hooks().before_save(given, kwargs)
        return stock(*given, **kwargs)

    save.__module__ = torch.__name__
    torch.save = save


def _watch_load(library: Any) -> None:
    stock = library.load

    @wraps(stock)
    def load(*args: Any, **kwargs: Any) -> Any:
        result = stock(*args, **kwargs)
        is_array = type(result).__name__ in ("ndarray", "Tensor")
        if is_array and _size_of(result) >= LOADED_ARRAY and hooks() is not None:
            hooks().after_load(sys._getframe(1))
        return result

    load.__module__ = library.__name__  # where pickle looks for it
    library.load = load


def _size_of(array: Any) -> int:
    return int(array.numel() * array.element_size() if hasattr(array, "numel") else array.nbytes)


def patch_process(module: Any) -> None:
    """Patch.PROCESS_START."""
    _call_first(module.BaseProcess, "start", "before_process")


def patch_pool(module: Any) -> None:
    """Patch.POOL_TASKS."""
    for name in _POOL_METHODS:
        _call_first(module.Pool, name, "before_task")


def patch_executor(module: Any) -> None:
    for name in "submit", "map":
        _call_first(module.ProcessPoolExecutor, name, "before_task")
