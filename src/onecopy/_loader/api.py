"""DataLoader, upgrade() and context()."""

import multiprocessing
import warnings
from multiprocessing.context import BaseContext
from typing import Any, TypeVar

import torch.utils.data

from onecopy._loader import iterators, torch_internals, worker
from onecopy._loader.context import LoaderContext
from onecopy._os.worker_lifetime import preload
from onecopy._util.messages import printable, type_text
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError

_T = TypeVar("_T", covariant=True)
_Loader = TypeVar("_Loader")
_stock_context: Any = vars(torch.utils.data.DataLoader)["multiprocessing_context"]

iterators.install()


@public_in("onecopy")
def context(method: str | None = None) -> BaseContext:
    """A `multiprocessing_context` for any torch loader, in which batches cross in one piece.

    `method` is "fork", "spawn" or "forkserver", or None for the program's default.

    >>> loader = torch.utils.data.DataLoader(range(4), 2, num_workers=1, multiprocessing_context=context())
    >>> list(loader)
    [tensor([0, 1]), tensor([2, 3])]
    """
    methods = multiprocessing.get_all_start_methods()
    if method is not None and method not in methods:
        raise ArgumentError(f"{printable(repr(method))} is no start method. Use one of {', '.join(methods)}.")
    if method == "forkserver":
        preload("torch", worker.__name__)
    return LoaderContext(None if method is None else multiprocessing.get_context(method))


def _upgraded(given: Any) -> BaseContext:
    """onecopy's context with the start method of `given`, which is a context, a method's name or None."""
    if isinstance(given, LoaderContext):
        return given
    return context(given) if given is None or isinstance(given, str) else LoaderContext(given)


@public_in("onecopy")
class DataLoader(torch.utils.data.DataLoader[_T]):
    """torch's DataLoader, with the same arguments and batches. They are made and cross faster.

    >>> list(DataLoader(range(4), batch_size=2, num_workers=1))
    [tensor([0, 1]), tensor([2, 3])]
    """

    _onecopy_upgraded = True

    @property
    def multiprocessing_context(self) -> BaseContext | None:
        return _upgraded(_stock_context.fget(self)) if self.num_workers > 0 else None

    @multiprocessing_context.setter
    def multiprocessing_context(self, given: Any) -> None:
        is_unused = self.num_workers == 0 and isinstance(given, LoaderContext)
        _stock_context.fset(self, None if is_unused else given)


@public_in("onecopy")
def upgrade(loader: _Loader) -> _Loader:
    """Make a loader that a framework built as fast as onecopy's, and return it. Its start method stays.

    >>> list(upgrade(torch.utils.data.DataLoader(range(4), batch_size=2, num_workers=1)))
    [tensor([0, 1]), tensor([2, 3])]
    """
    inner: Any = getattr(loader, "base_dataloader", loader)  # Accelerate's wrappers pass for loaders
    if not isinstance(inner, torch.utils.data.DataLoader):
        raise ArgumentError(
            f"upgrade() takes a torch DataLoader or a subclass, and not a {type_text(loader)}. "
            "If it wraps loaders, upgrade each of those."
        )
    if inner.num_workers > 0 and not isinstance(inner.multiprocessing_context, LoaderContext):
        if torch_internals.has_lasting_workers(inner):
            warnings.warn(
                "This loader's workers have started, and stay as they are until they end. "
                "Call onecopy.upgrade() before the first epoch, state_dict() or Accelerate's prepare().",
                stacklevel=2,
            )
        inner.multiprocessing_context = _upgraded(inner.multiprocessing_context)
    vars(inner)["_onecopy_upgraded"] = True
    return loader
