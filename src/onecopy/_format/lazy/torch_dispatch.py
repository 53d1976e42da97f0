"""A SharedList's `__torch_function__`. It lets `torch.stack(frames[i:j])` work, which needs a real list."""

import dis
import re
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, MethodType
from typing import Any

from onecopy._util.optional import derives_from

_CONSTRUCTOR = re.compile(r"Tensor\b|\bnew\b")


class ForTorch:
    """`torch.LongTensor(rows)` and its kin take whatever has this method for a storage, and then raise.

    So a list that has no tensors hides it from a line that names one of them.
    """

    def __get__(self, rows: Any, cls: type) -> Callable[..., Any]:
        caller = sys._getframe(1)
        is_for_constructor = rows is not None and _names_a_constructor(caller.f_code, caller.f_lineno)
        if is_for_constructor and not (len(rows) and derives_from(type(rows[0]), "torch", "Tensor")):
            raise AttributeError("__torch_function__")
        return MethodType(_dispatch, cls)


@lru_cache(maxsize=256)
def _names_a_constructor(code: CodeType, line: int) -> bool:
    offsets = {at for start, end, number in code.co_lines() if number == line for at in range(start, end)}
    names = (step.argrepr for step in dis.get_instructions(code) if step.offset in offsets)
    return any(map(_CONSTRUCTOR.search, names))


def _dispatch(lazy_type: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    def as_plain(value: Any) -> Any:
        return value.__class__(map(as_plain, value)) if type(value) in (list, tuple, lazy_type) else value

    return function(*map(as_plain, args), **{name: as_plain(value) for name, value in (kwargs or {}).items()})
