"""The orders of torch's samplers, from the same random numbers, in 4 bytes a sample or at most 8.

The samplers' `__iter__` give these only while one of onecopy's loaders is asking. That reaches subclasses,
and the samplers inside a framework's wrappers.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from functools import cache, wraps
from inspect import isgeneratorfunction
from typing import Any

import numpy as np
import torch
from torch.utils import data

from onecopy._format.batch.stock import is_on_plain_cpu, is_own
from onecopy._hooks import Patch, patch
from onecopy._loader.order.order import Order

_CHUNK = 1 << 16  # numbers that are counted out at a time


class _Asking(threading.local):
    is_ours = False


asking = _Asking()
_orders: dict[object, Callable[[Any], Order | None]] = {}  # by the `__iter__` that they stand for


def order_of(sampler: object) -> Order | None:
    """What `iter(sampler)` would give, if its class has torch's own `__iter__`. Otherwise None."""
    order = _orders.get(getattr(type(sampler), "__iter__", None))
    return None if order is None else order(sampler)


def _permutation(count: int, generator: torch.Generator | None) -> np.ndarray:
    dtype = torch.int32 if count < 1 << 31 else torch.int64  # which makes no difference to the order
    return torch.randperm(count, generator=generator, dtype=dtype).numpy()


def _is_on_cpu(generator: object) -> bool:
    is_plain = generator is None or (type(generator) is torch.Generator and generator.device.type == "cpu")
    return is_plain and is_on_plain_cpu()


def _sequential(sampler: Any) -> Order:
    count = len(sampler.data_source)
    return Order(np.arange(start, min(start + _CHUNK, count)) for start in range(0, count, _CHUNK))


def _random(sampler: Any) -> Order | None:
    def chunks() -> Iterator[np.ndarray]:
        count, generator = len(sampler.data_source), sampler.generator
        if is_private := generator is None:
            seed = int(torch.empty((), dtype=torch.int64).random_().item())
            generator = torch.Generator().manual_seed(seed)
        for _ in range(sampler.num_samples // count):
            yield _permutation(count, generator)
        if sampler.num_samples % count or not is_private:  # torch draws it even if it uses none of it
            yield _permutation(count, generator)[: sampler.num_samples % count]

    # With replacement torch lists only 32 at a time.
    return Order(chunks()) if not sampler.replacement and _is_on_cpu(sampler.generator) else None


def _weighted(sampler: Any) -> Order | None:
    def chunks() -> Iterator[np.ndarray]:
        weights, count = sampler.weights, sampler.num_samples
        yield torch.multinomial(weights, count, sampler.replacement, generator=sampler.generator).numpy()

    is_flat = type(sampler.weights) is torch.Tensor and sampler.weights.is_cpu and sampler.weights.ndim == 1
    return Order(chunks()) if is_flat and _is_on_cpu(sampler.generator) else None


def _distributed(sampler: Any) -> Order | None:
    count, total, step = len(sampler.dataset), sampler.total_size, sampler.num_replicas
    places = range(sampler.rank, total, step)  # in the order of all ranks, which is padded with its own start
    fits = total <= count if sampler.drop_last else total >= count  # unless the dataset's length has changed
    if not (
        count and fits and len(places) == sampler.num_samples and sampler.rank >= 0 and is_on_plain_cpu()
    ):
        return None
    if sampler.shuffle:
        whole = _permutation(count, torch.Generator().manual_seed(sampler.seed + sampler.epoch))
    else:
        whole = np.arange(count, dtype=np.int32 if count < 1 << 31 else np.int64)
    own = np.ascontiguousarray(whole[sampler.rank : total : step])
    return Order(iter([own, whole[[place % count for place in places[len(own) :]]]]))


def _of_subset(sampler: Any) -> Iterator[Any] | None:
    def indices() -> Iterator[Any]:
        for place in memoryview(_permutation(len(sampler.indices), sampler.generator)):  # type: ignore[arg-type]
            yield sampler.indices[place]

    return indices() if _is_on_cpu(sampler.generator) else None


def _with_seed(cls: Any, *args: Any, **options: Any) -> Callable[[], Any]:
    return lambda: cls(*args, generator=torch.Generator().manual_seed(1), **options)


# Each class, what stands for its `__iter__`, and a small case on which the two must agree.
_SAMPLERS: list[tuple[type, Callable[[Any], Any], Callable[[], Any]]] = [
    (data.RandomSampler, _random, _with_seed(data.RandomSampler, range(9), num_samples=27)),
    (data.WeightedRandomSampler, _weighted, _with_seed(data.WeightedRandomSampler, range(9), 20)),
    (data.DistributedSampler, _distributed, lambda: data.DistributedSampler(range(29), 3, 2, seed=5)),  # type: ignore[arg-type]
    (data.SubsetRandomSampler, _of_subset, _with_seed(data.SubsetRandomSampler, range(9, 29))),
]


def _agree(stock: Callable[[Any], Any], ours: Callable[[Any], Any], example: Callable[[], Any]) -> bool:
    """Whether this version of torch draws as is assumed here, for two epochs."""
    one, other = example(), example()
    return all(list(stock(one)) == list(ours(other)) for _ in range(2))


def _asked_iter(stock: Callable[[Any], Any], ours: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @wraps(stock)
    def __iter__(self: Any) -> Any:
        order = ours(self) if asking.is_ours else None
        if order is None:
            return stock(self)
        return (index for index in order) if isgeneratorfunction(stock) else order

    return __iter__


def has_own_iter(cls: type, base: type) -> bool:
    """Whether `cls` iterates by torch's code for `base`."""
    method = getattr(cls, "__iter__", None)
    return method is vars(base)["__iter__"] and is_own(method, sys.modules[base.__module__], "__iter__")


@cache
def install() -> None:
    """It needs `is_on_plain_cpu`."""
    if has_own_iter(data.SequentialSampler, data.SequentialSampler):
        _orders[data.SequentialSampler.__iter__] = _sequential
    for cls, ours, example in _SAMPLERS:
        if has_own_iter(cls, cls) and _agree(stock := vars(cls)["__iter__"], ours, example):
            patch(Patch.SAMPLER_ORDERS, cls, "__iter__", method := _asked_iter(stock, ours))
            if ours is not _of_subset:  # whose indices may be anything
                _orders[method] = ours
