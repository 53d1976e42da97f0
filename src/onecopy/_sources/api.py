"""once(), load() and save(). Their work is in modules that a worker never has to import."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from onecopy._codec.shared_dict import SharedDict
from onecopy._codec.shared_list import SharedList
from onecopy._sharing.api import IS_SPAWNED

if not IS_SPAWNED:
    import onecopy._sources.building
    import onecopy._sources.loading  # noqa: F401

_P = ParamSpec("_P")
_T = TypeVar("_T")
_K = TypeVar("_K")
_Path = str | bytes | os.PathLike[str]


@overload
def once(build: Callable[_P, list[_T]], /, *args: _P.args, **kwargs: _P.kwargs) -> SharedList[_T]: ...
@overload
def once(build: Callable[_P, dict[_K, _T]], /, *args: _P.args, **kwargs: _P.kwargs) -> SharedDict[_K, _T]: ...
@overload
def once(build: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T: ...
def once(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`share(build(*args, **kwargs))`, with `build` run by one process per machine.

    The others wait, and attach to its memory. So does any later process with the same request, for as long
    as one of them holds the result. It needs no process group and no barrier.

    >>> def squares(count):
    ...     return [number * number for number in range(count)]
    >>> once(squares, 1000)[-1]
    998001
    """
    from onecopy._sources.building import build_once

    return build_once(build, args, kwargs, sys._getframe(1))


def load(
    path_or_paths: _Path | Iterable[_Path],
    *,
    dtype: Any = None,
    trust: bool = False,
    format: str | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    names: Sequence[str] | None = None,
    blank_lines: bool | None = None,
) -> Any:
    """Stream a file into shared memory, once per machine. Several files are joined in order.

    It reads JSON, JSON Lines, CSV, TSV, text, .npy, .npz, Parquet, safetensors, .pt and what `save` wrote.
    `dtype` converts arrays on the way, and a torch dtype gives tensors. `trust` allows files that name
    arbitrary classes, and so can run code. The other options settle what a file leaves open, and an error
    names the one that is needed.

    >>> _ = open("labels.csv", "w").write("id,label\\n007,3\\n")
    >>> load("labels.csv")[0]
    {'id': '007', 'label': 3}
    """
    from onecopy._sources.loading import load_files
    from onecopy._sources.options import Options

    options = Options(dtype, trust, format, encoding, sep, decimal, header, names, blank_lines)
    return load_files(path_or_paths, options)


def save(obj: Any, path: _Path) -> None:
    """Write `obj`, shared or not, in a form that `load` maps at once. An earlier file stays whole until then.

    >>> save({"labels": [3, 1, 4]}, "labels.onecopy")
    >>> load("labels.onecopy")["labels"][2]
    4
    """
    from onecopy._sources.saving import save_file

    save_file(obj, os.fsdecode(path))
