from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

class Extent(NamedTuple):
    low: int
    first: int
    high: int

def is_plain(array: np.ndarray) -> bool: ...
def extent(array: np.ndarray) -> Extent: ...
def lowest_address(array: np.ndarray) -> int: ...
def array_at(
    first: int,
    shape: tuple[int, ...],
    strides: Sequence[int],
    dtype: np.dtype,
    owner: object,
    writeable: bool = True,
) -> np.ndarray: ...
def private_copy(array: np.ndarray) -> np.ndarray: ...
