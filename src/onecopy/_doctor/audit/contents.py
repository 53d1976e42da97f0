"""Inspects one part of a dataset: its sizes, and anything in it that will not reach a worker intact."""

import pickle
import sys
import types
from dataclasses import dataclass
from typing import Any

from onecopy._format.pytypes import libraries
from onecopy._format.pytypes.kinds import library_of
from onecopy._share.arrays.array_types import is_array_type
from onecopy._share.deep_size import walker
from onecopy._share.deep_size.sizer import Sizer, Sums, is_data
from onecopy._util.messages import type_text
from onecopy._util.rng_state import is_generator_type

_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_PICKLING_HOOKS = "__getstate__", "__reduce__", "__reduce_ex__"


@dataclass
class Contents:
    """What an `Inspector` found in one value."""

    sums: Sums
    unpicklable: str  # a description of something in it that pickle refuses, or ""
    generator: str  # the type of a random generator in it, or ""


def has_pickling_hooks(cls: type) -> bool:
    """Whether the class has pickling hooks written in Python, which may leave out anything."""
    return any(isinstance(getattr(cls, name, None), types.FunctionType) for name in _PICKLING_HOOKS)


def _is_importable(obj: Any) -> bool:
    if obj.__module__ == "__main__" and not hasattr(sys.modules["__main__"], "__file__"):
        return False  # it was defined in a notebook
    try:
        pickle.dumps(obj)
    except Exception:
        return False
    return True


def _why_unpicklable(obj: Any) -> str:
    """Describe `obj` if pickle would refuse it, and otherwise return "".

    The user's own hooks are never run, because they may change the object.
    """
    cls: Any = type(obj)
    may_hold_open_files = library_of(cls) in libraries.HOLD_OPEN_FILES
    if has_pickling_hooks(cls) and not may_hold_open_files:
        return ""
    has_python_init = isinstance(vars(cls).get("__init__"), types.FunctionType)
    if cls.__flags__ & _HEAP_TYPE and has_python_init and not may_hold_open_files:
        return "" if _is_importable(cls) else f"a {type_text(obj)}, whose class another process cannot import"
    try:
        cls.__reduce_ex__(obj, 4)
    except Exception:
        return f"a {type_text(obj)}"
    return ""


class Inspector(Sizer):
    """A `Sizer` that also notes pinned tensors, random generators and objects that cannot be pickled."""

    def contents_of(self, obj: object) -> Contents:
        self._unpicklable = self._generator = ""
        self._has_pandas = False  # its objects hold weak references, which its pickling hooks leave out
        sums = self.sums_of(obj)
        return Contents(sums, "" if self._has_pandas else self._unpicklable, self._generator)

    def _classify(self, obj: Any) -> int:
        cls = type(obj)
        if library_of(cls) == "pandas":
            self._has_pandas = True
        if is_generator_type(cls):
            self._generator = type_text(obj)
            return walker.IGNORED
        if (
            is_data(cls)
            and not is_array_type(cls)
            and cls not in (types.FunctionType, types.BuiltinMethodType)
        ):
            self._unpicklable = self._unpicklable or _why_unpicklable(obj)
        return super()._classify(obj)

    def measure(self, obj: Any) -> list[Any]:
        if type(obj) is types.FunctionType and not self._unpicklable and not _is_importable(obj):
            is_lambda = obj.__name__ == "<lambda>"
            self._unpicklable = "a lambda" if is_lambda else "a function that another process cannot import"
        return super().measure(obj)

    def _note_storage(self, tensor: Any, size: int) -> None:
        if tensor.is_pinned():
            self._sums.pinned += size
        if not tensor.is_leaf:
            self._unpicklable = "a tensor that has a gradient function, which .detach() drops"
