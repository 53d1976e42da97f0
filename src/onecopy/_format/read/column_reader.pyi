from typing import Any

import numpy as np

class Column:
    values: list[Any]
    dtype: np.dtype | None
    axes: int
    are_tensors: bool
    def joined(self, along_last: bool) -> tuple[np.ndarray, np.ndarray] | None: ...

def columns_of(places: list[Any], path: list[tuple[type, str]]) -> dict[Any, Column] | None: ...
