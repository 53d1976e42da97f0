"""The functions that stored values call to rebuild themselves. Saved files depend on their arguments."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from onecopy._util.optional import require


def rebuild_tensor(
    array: np.ndarray,
    state: dict[str, Any] | None,
    dtype: Any = None,
    cls: Any = None,
    requires_grad: bool = False,
) -> Any:
    """A tensor on the memory of `array`.

    `dtype` is given for one that NumPy lacks, such as bfloat16. Then `array` holds integers of that size.
    """
    torch = sys.modules.get("torch") or require("torch", "Reading a tensor")
    tensor = torch.from_numpy(array)
    if dtype is not None:
        tensor = tensor.view(dtype)
    if cls is torch.nn.Parameter:
        tensor = torch.nn.Parameter(tensor, requires_grad)
    elif cls is not None:
        tensor = tensor if cls is torch.Tensor else tensor.as_subclass(cls)
        if requires_grad:
            tensor.requires_grad = True
    if state:
        vars(tensor).update(state)
    return tensor


# Unlike torch's other ways to rebuild a tensor, this one puts it on the program's default device.
SPARSE_REBUILDER = "_rebuild_sparse_tensor"  # Probe.SPARSE_REBUILDER


def on_cpu(rebuild: Callable[..., Any], *arguments: Any) -> Any:
    """Call `rebuild` with the CPU as torch's default device."""
    with require("torch", "Reading a tensor").device("cpu"):
        return rebuild(*arguments)


def rebuild_subclass(array: np.ndarray, state: dict[str, Any], cls: type[np.ndarray]) -> np.ndarray:
    rebuilt = array.view(cls)
    if state:
        vars(rebuilt).update(state)
    return rebuilt


def filled_array(cells: Iterable[object], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = np.empty(shape, dtype)
    flat = array.reshape(-1)
    for number, cell in enumerate(cells):
        flat[number] = cell  # one by one, so that a cell that is a list or an array stays whole
    return array
