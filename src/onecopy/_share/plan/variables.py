"""Reads and sets the local variables of running functions, as a debugger does."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from onecopy._share.plan.referrers import write_back

_IS_FUNCTION = 0x1  # CO_OPTIMIZED: its variables are not in a dict
_STARRED = 0x4 | 0x8  # CO_VARARGS and CO_VARKEYWORDS
_CALLED_FROM_C = ("__init__", "__new__", "__call__")


def stack_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_function(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _IS_FUNCTION)


def is_in_a_cell(frame: FrameType, name: str) -> bool:
    return name in frame.f_code.co_cellvars or name in frame.f_code.co_freevars


def arguments_held_by_calls(caller: FrameType) -> set[int]:
    """The ids of the arguments to which a call in progress has references that nothing will read again.

    A class is called through C, which keeps them on the caller's stack and in a tuple. Before Python 3.11
    every call keeps them on the stack.
    """
    found = set()
    for frame in filter(is_function, stack_from(caller)):
        code = frame.f_code
        if code.co_name in _CALLED_FROM_C or sys.version_info < (3, 11):
            values = variables_of(frame)
            names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            found |= {id(values[name]) for name in names if name in values}
            starred = code.co_varnames[len(names) :][: (code.co_flags & _STARRED).bit_count()]
            for rest in map(values.get, starred):
                if type(rest) in (tuple, list, dict):
                    found |= set(map(id, rest.values() if type(rest) is dict else rest or ()))
    return found


def variables_of(frame: FrameType) -> dict[str, Any]:
    found = dict(frame.f_locals)
    _empty_copy(frame)
    return found


def set_variable(frame: FrameType, name: str, value: object) -> None:
    frame.f_locals[name] = value
    write_back(frame)
    _empty_copy(frame)


def _empty_copy(frame: FrameType) -> None:
    """Before Python 3.13, `f_locals` is a copy that the frame keeps, and that would keep every value alive.

    It is left as it is if other code has it, such as a debugger, which copies it back.
    """
    copy = frame.f_locals
    if type(copy) is dict and sys.getrefcount(copy) == 3 and sys.gettrace() is None:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            copy.pop(name, None)


def kept_copy(frame: FrameType) -> dict[str, Any] | None:
    """The copy of a function's variables that `variables_of` has to leave in place, if there is one."""
    copy = frame.f_locals
    is_kept = type(copy) is dict and (sys.getrefcount(copy) > 3 or sys.gettrace() is not None)
    del copy
    _empty_copy(frame)
    return frame.f_locals if is_kept else None
