"""What a loader's iterator takes its indices from, in place of the loader's own sampler or batch sampler."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import BatchSampler

from onecopy._loader.order.samplers import asking, has_own_iter, order_of


def asked(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function under which torch's samplers keep their order in an array."""
    outer = asking.is_ours
    try:
        asking.is_ours = True
        return function(*args, **kwargs)
    finally:
        asking.is_ours = outer


class _Wrapper:
    """Passes on what code that looks inside an iterator asks for."""

    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped

    def __getattr__(self, name: str) -> Any:
        if name == "_wrapped":
            raise AttributeError(name)
        return getattr(self._wrapped, name)


class _Asking(_Wrapper):
    """Any sampler's iterator, which may start one of torch's at any step."""

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return asked(next, self._wrapped)


class IndexSampler(_Wrapper):
    """With `as_arrays`, the batches of torch's own samplers are `Indices`, and no int is made."""

    def __init__(self, sampler: Any, as_arrays: bool) -> None:
        super().__init__(sampler)
        self._as_arrays = as_arrays and has_own_iter(type(sampler), BatchSampler)

    def __len__(self) -> int:
        return len(self._wrapped)

    def __iter__(self) -> Iterator[Any]:
        return self.continued(asked(iter, self._wrapped))

    def continued(self, started: Iterator[Any]) -> Iterator[Any]:
        """Its iterator, from one of the wrapped sampler's that has given nothing yet."""
        return _batches(self._wrapped, _Asking(started)) if self._as_arrays else _Asking(started)


def _batches(batch_sampler: Any, stock: Iterator[Any]) -> Iterator[Any]:
    size, drops_last = batch_sampler.batch_size, batch_sampler.drop_last
    order = order_of(batch_sampler.sampler) if type(size) is int and 0 < size < 1 << 24 else None
    if order is None:
        yield from stock
    elif drops_last:
        while len(batch := order.take(size)) == size:
            yield batch
    else:
        while batch := order.take(batch_sampler.batch_size):  # which torch too reads each time
            yield batch
