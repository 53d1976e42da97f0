"""The public once() and once_as(). They import their work on first use, so a worker never loads it."""

import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, overload

from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._util.public_names import public_in

_P = ParamSpec("_P")
_T = TypeVar("_T")
_K = TypeVar("_K")


@overload
def once(build: Callable[_P, list[_T]], /, *args: _P.args, **kwargs: _P.kwargs) -> SharedList[_T]: ...
@overload
def once(build: Callable[_P, dict[_K, _T]], /, *args: _P.args, **kwargs: _P.kwargs) -> SharedDict[_K, _T]: ...
@overload
def once(build: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T: ...
@public_in("onecopy")
def once(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`share(build(*args, **kwargs))`, with `build` run by one process per machine.

    The others wait, and attach to its memory if all that the build read is the same for them. So does any
    later process, for as long as one of them holds the result. A process's n-th call meets the others' n-th
    call. It needs no process group and no barrier.

    >>> def squares(count):
    ...     return [number * number for number in range(count)]
    >>> once(squares, 1000)[-1]
    998001
    """
    from onecopy._once.build import build_once

    return build_once(build, args, kwargs, sys._getframe(1))


@overload
def once_as(
    name: str, build: Callable[_P, list[_T]], /, *args: _P.args, **kwargs: _P.kwargs
) -> SharedList[_T]: ...
@overload
def once_as(
    name: str, build: Callable[_P, dict[_K, _T]], /, *args: _P.args, **kwargs: _P.kwargs
) -> SharedDict[_K, _T]: ...
@overload
def once_as(name: str, build: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T: ...
@public_in("onecopy")
def once_as(name: str, build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`once`, where `name` is the whole key within one job. Nothing is compared, and other jobs never meet.

    >>> first = once_as("numbers", list, range(2000))
    >>> len(once_as("numbers", list, range(5)))
    2000
    """
    from onecopy._once.build import build_named

    return build_named(name, build, args, kwargs, sys._getframe(1))
