from collections.abc import Sequence

import numpy as np

def is_plain(array: np.ndarray) -> bool: ...
def extent(array: np.ndarray) -> tuple[int, int, int, int]: ...
def array_at(
    first: int,
    shape: tuple[int, ...],
    strides: Sequence[int],
    dtype: np.dtype,
    owner: object,
    writeable: bool = True,
) -> np.ndarray: ...
def private_copy(array: np.ndarray) -> np.ndarray: ...
