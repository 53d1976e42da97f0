"""What one part of a dataset holds: its sizes, and the things in it that do not travel well."""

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

_HEAP_TYPE = 1 << 9
_HOOKS = "__getstate__", "__reduce__", "__reduce_ex__"


@dataclass
class Contents:
    sums: Sums  # a `Sizer`'s, and the pinned bytes
    unpicklable: str
    generator: str


def has_pickling_hooks(cls: type) -> bool:
    """Written in Python, so that they may leave out anything."""
    return any(isinstance(getattr(cls, name, None), types.FunctionType) for name in _HOOKS)


def _is_importable(obj: Any) -> bool:
    if obj.__module__ == "__main__" and not hasattr(sys.modules["__main__"], "__file__"):
        return False  # a notebook's
    try:
        pickle.dumps(obj)
    except Exception:
        return False
    return True


def _why_unpicklable(obj: Any) -> str:
    """The user's own hooks are never run, because they may change the object."""
    cls: Any = type(obj)
    is_foreign = library_of(cls) in libraries.HOLD_OPEN_FILES
    if has_pickling_hooks(cls) and not is_foreign:
        return ""
    if (
        cls.__flags__ & _HEAP_TYPE
        and isinstance(vars(cls).get("__init__", cls), types.FunctionType)
        and not is_foreign
    ):
        return "" if _is_importable(cls) else f"a {type_text(obj)}, whose class another process cannot import"
    try:
        cls.__reduce_ex__(obj, 4)
    except Exception:
        return f"a {type_text(obj)}"
    return ""


class Inspector(Sizer):
    def contents_of(self, obj: object) -> Contents:
        self._unpicklable = self._generator = ""
        self._has_pandas = False  # whose hooks leave out the weak references in it
        sums = self.sums_of(obj)
        return Contents(sums, "" if self._has_pandas else self._unpicklable, self._generator)

    def _classify(self, obj: Any) -> int:
        cls = type(obj)
        self._has_pandas |= library_of(cls) == "pandas"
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

    def add(self, obj: Any) -> list[Any]:
        if type(obj) is types.FunctionType and not self._unpicklable and not _is_importable(obj):
            is_lambda = obj.__name__ == "<lambda>"
            self._unpicklable = "a lambda" if is_lambda else "a function that another process cannot import"
        return super().add(obj)

    def _note_storage(self, tensor: Any, size: int) -> None:
        self._sums["pinned"] += size * tensor.is_pinned()
        if not tensor.is_leaf:
            self._unpicklable = "a tensor that has a gradient function, which .detach() drops"
