"""Gathers a TensorDataset's batch in one step for each tensor, and not one for each row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset


def gather(
    new_storage: Callable[[int], torch.UntypedStorage], dataset: Any, indices: Any
) -> list[Any] | None:
    """The batch, or None wherever torch's own code might differ, also in the error that it raises."""
    source = dataset
    while type(source) is Subset:
        source = source.dataset
    if (
        type(source) is not TensorDataset
        or "__getitems__" in vars(source)
        or not all(map(_is_plain, source.tensors))
    ):
        return None
    try:
        while dataset is not source:
            indices, dataset = [dataset.indices[index] for index in indices], dataset.dataset
        if type(indices) is not list or not indices or not all(map(_is_index, set(map(type, indices)))):
            return None
        rows = torch.from_numpy(np.array(indices, np.int64))
        return [
            torch.index_select(tensor, 0, rows, out=_output(new_storage, tensor, len(rows)))
            for tensor in source.tensors
        ]
    except (IndexError, OverflowError, RuntimeError, TypeError):
        return None


def _is_index(cls: type) -> bool:
    return cls is int or issubclass(cls, np.signedinteger)


def _is_plain(tensor: Any) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
        and tensor.numel() > 0
    )


def _output(
    new_storage: Callable[[int], torch.UntypedStorage], tensor: torch.Tensor, count: int
) -> torch.Tensor:
    shape = (count, *tensor.shape[1:])
    return tensor.new_empty(0).set_(new_storage(math.prod(shape) * tensor.element_size()), 0, shape)  # type: ignore[call-overload,no-any-return]
