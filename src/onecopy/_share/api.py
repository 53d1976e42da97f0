"""The public share() and unshare(). They import their work on first use, so a worker never loads it."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar, overload

from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.lazy.shared_set import SharedSet
from onecopy._util.public_names import public_in

_T = TypeVar("_T")
_K = TypeVar("_K")


@overload
def share(obj: list[_T], *, keep: str | Iterable[str] = (), exact: bool | None = None) -> SharedList[_T]: ...
@overload
def share(
    obj: dict[_K, _T], *, keep: str | Iterable[str] = (), exact: bool | None = None
) -> SharedDict[_K, _T]: ...
@overload
def share(obj: _T, *, keep: str | Iterable[str] = (), exact: bool | None = None) -> _T: ...
@public_in("onecopy")
def share(obj: Any, *, keep: str | Iterable[str] = (), exact: bool | None = None) -> Any:
    """Move the bulk of `obj` to shared memory, where every process reads one copy.

    A dataset or any other instance has its large attributes swapped in place, and is returned. For a list,
    dict, array or tensor, its shared form is returned. `keep` names attributes to leave private. If this
    raises, nothing has changed.

    With `exact=True` the data behaves as the original did: edits stick in the process that makes them, and
    other references to what moves follow it. Otherwise collections are read-only, and each read gives a
    fresh copy. That warns where it may change a result, unless `exact=False` says that copies are meant.

    >>> rows = share([{"id": 1, "tags": ["a"]}, {"id": 2, "tags": []}], exact=True)
    >>> rows[0]["tags"].append("b")
    >>> rows[0]
    {'id': 1, 'tags': ['a', 'b']}
    """
    from onecopy._share.share import share_object

    return share_object(obj, keep, exact, sys._getframe(1))


@overload
def unshare(obj: SharedSet[_T]) -> set[_T]: ...
@overload
def unshare(obj: SharedList[_T]) -> list[_T]: ...
@overload
def unshare(obj: SharedDict[_K, _T]) -> dict[_K, _T]: ...
@overload
def unshare(obj: _T) -> _T: ...
@public_in("onecopy")
def unshare(obj: Any) -> Any:
    """An equivalent of `obj` in which all that `share` moved is plain and private again.

    `obj` stays as it is. Datasets and containers that lead to shared data are copied, and everything else
    in the result is the same object as in `obj`.

    >>> unshare(share({"labels": [3, 1, 4]}))
    {'labels': [3, 1, 4]}
    """
    from onecopy._share.unshare import unshare_object

    return unshare_object(obj)
