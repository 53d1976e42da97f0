"""The lazy form of a large NumPy array of objects or of variable-width strings."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from onecopy._format.pytypes.provenance import RootPlace
from onecopy._format.pytypes.rebuilders import filled_array
from onecopy._format.pytypes.shared_object import Handle, SharedObject
from onecopy._util.public_names import public_in
from onecopy.errors import DamagedError, ReadOnlyError

_VIEWS = frozenset({"reshape", "transpose", "ravel", "squeeze", "swapaxes"})
_WRITES = frozenset({"fill", "sort", "partition", "put", "resize", "setfield", "setflags"})


@public_in("onecopy.types")
class SharedObjectArray(SharedObject, NDArrayOperatorsMixin):
    """Indexed like the array that it was. Anything else works on a private copy.

    `numbers` has the array's shape and holds each cell's index in `cells`, so NumPy does all the indexing.
    """

    _cells: Sequence[Any]
    _numbers: np.ndarray
    dtype: np.dtype

    def __init__(self, cells: Sequence[Any], numbers: np.ndarray, dtype: np.dtype) -> None:
        vars(self).update(_cells=cells, _numbers=numbers, dtype=dtype)

    def __setattr__(self, name: str, value: object) -> None:
        self._refuse(f"set {name}")

    def _refuse(self, action: str) -> NoReturn:
        provenance, position = self._cells._origin()  # type: ignore[attr-defined]
        root = RootPlace(0, "the data") if provenance is None else provenance.root_at(position)
        raise ReadOnlyError(
            f"Cannot {action}: this array of objects, of {root.path}, is read-only, because every process "
            "reads the same memory. To change it, share it with exact=True from the start, or leave it "
            f"private with keep=[{root.keep_text()}]. onecopy.unshare(it) and it.copy() give an editable one."
        )

    def _over(self, numbers: np.ndarray) -> "SharedObjectArray":
        """Another array on the same cells."""
        return type(self)(self._cells, numbers, self.dtype)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, key: Any) -> Any:
        chosen = self._numbers[key]
        # A row is a record, and NumPy copies what a mask or a list of indices selects. Slices stay lazy.
        first = key[0] if isinstance(key, tuple) and key else key
        if not hasattr(first, "__index__") and np.may_share_memory(chosen, self._numbers):
            return self._over(chosen)
        return self._cells_at(chosen)

    def select(self, key: Any) -> "SharedObjectArray":
        """As indexing, but lazy whatever the key."""
        return self._over(self._numbers[key])

    def _cell(self, number: int) -> Any:
        if number >= len(self._cells):
            raise DamagedError(
                "An array of objects names a cell that it lacks. Save it again from its source."
            )
        return self._cells[number]

    def _cells_at(self, numbers: Any) -> Any:
        return np.asarray(self._over(numbers)) if isinstance(numbers, np.ndarray) else self._cell(numbers)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return value in np.asarray(self)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A shared object array cannot become an ndarray without a copy.")
        array = filled_array(map(self._cell, self._numbers.flat), self.shape, self.dtype)
        return array if dtype is None else array.astype(dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        targets = (*options.get("out", ()), *(inputs[:1] if method == "at" else ()))
        if any(isinstance(target, SharedObjectArray) for target in targets):
            self._refuse("compute in place")
        plain = [np.asarray(value) if isinstance(value, SharedObjectArray) else value for value in inputs]
        return getattr(ufunc, method)(*plain, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"A shared object array has no attribute {name!r}")
        if name in _WRITES:
            return lambda *args, **kwargs: self._refuse(name)
        if name in ("shape", "ndim", "size"):
            return getattr(self._numbers, name)
        if name in ("T", "flat"):
            return self._over(self._numbers.T if name == "T" else self._numbers.reshape(-1))
        if name in ("item", "take"):
            return lambda *args, **kwargs: self._cells_at(getattr(self._numbers, name)(*args, **kwargs))
        if name in _VIEWS:
            return lambda *args, **kwargs: self._over(getattr(self._numbers, name)(*args, **kwargs))
        return getattr(np.asarray(self), name)

    def __setitem__(self, key: object, value: object) -> None:
        self._refuse("assign to a cell")

    def __repr__(self) -> str:
        return f"SharedObjectArray(shape={self.shape}, dtype={self.dtype})"

    def __reduce__(self) -> Any:
        return np.asarray(self).__reduce__()

    def _handle(self) -> Handle:
        return Handle(SharedObjectArray, self._cells, (self._numbers, self.dtype))

    def _plain(self, session: Any) -> np.ndarray:
        if self._numbers.size:
            self._cell(self._numbers.max())  # raises if any number is out of range
        cells = session.plain(self._cells)
        return filled_array(map(cells.__getitem__, self._numbers.flat), self.shape, self.dtype)
