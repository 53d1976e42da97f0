"""share() and unshare(). Their work is in modules that a worker, which only reads, never has to import."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar, overload

from onecopy._codec.shared_dict import SharedDict
from onecopy._codec.shared_list import SharedList

IS_SPAWNED = any(argument.startswith("from multiprocessing.") for argument in sys.orig_argv)

# Except in a spawned child, they are imported now. Objects made once the data is loaded fill gaps in
# its memory, and each keeps a block of that memory from going back to the system.
if not IS_SPAWNED:
    import onecopy._sharing.moving_in  # noqa: F401

_T = TypeVar("_T")
_K = TypeVar("_K")


@overload
def share(obj: list[_T], *, keep: str | Iterable[str] = ()) -> SharedList[_T]: ...
@overload
def share(obj: dict[_K, _T], *, keep: str | Iterable[str] = ()) -> SharedDict[_K, _T]: ...
@overload
def share(obj: _T, *, keep: str | Iterable[str] = ()) -> _T: ...
def share(obj: Any, *, keep: str | Iterable[str] = ()) -> Any:
    """Move the bulk of `obj` to shared memory, where every process reads one copy.

    A dataset or any other instance has its large attributes swapped in place, and is returned. A list,
    dict, array or tensor is left as it is, and its shared form is returned. `keep` names attributes to
    leave private and writable. If this raises, nothing has changed.

    >>> rows = share([{"id": 1, "tags": ["a"]}, {"id": 2, "tags": []}])
    >>> rows[0]["tags"].append("b")  # each read is a fresh copy
    >>> rows[0]
    {'id': 1, 'tags': ['a']}
    """
    from onecopy._sharing.moving_in import move_in

    return move_in(obj, keep, sys._getframe(1))


@overload
def unshare(obj: SharedList[_T]) -> list[_T]: ...
@overload
def unshare(obj: SharedDict[_K, _T]) -> dict[_K, _T]: ...
@overload
def unshare(obj: _T) -> _T: ...
def unshare(obj: Any) -> Any:
    """An equivalent of `obj` in which all that `share` moved is plain and private again.

    `obj` stays as it is. Datasets and containers that lead to shared data are copied, and everything else
    in the result is the same object as in `obj`.

    >>> unshare(share({"labels": [3, 1, 4]}))
    {'labels': [3, 1, 4]}
    """
    from onecopy._sharing.moving_out import move_out

    return move_out(obj)
