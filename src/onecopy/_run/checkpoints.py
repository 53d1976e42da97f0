"""Gives `torch.save` real lists and dicts. `torch.load` refuses by default what a shared one pickles to."""

from collections import OrderedDict
from typing import Any

from onecopy._format.lazy.stores import COLLECTIONS
from onecopy._share.unshare import unshare_object

_CONTAINERS = dict, OrderedDict, list, tuple


def before_save(args: list[Any], kwargs: dict[str, Any]) -> None:
    owner: Any
    owner, key = (args, 0) if args else (kwargs, "obj")
    if (args or key in kwargs) and _has_a_collection(owner[key]):
        owner[key] = unshare_object(owner[key])


def _has_a_collection(obj: object) -> bool:
    """It looks into no other object, since `torch.load` refuses those by default anyway."""
    pending: list[Any] = [[obj]]
    seen: set[int] = set()
    while pending:
        container = pending.pop()
        for value in container.values() if isinstance(container, dict) else container:
            if type(value) in COLLECTIONS:
                return True
            if type(value) in _CONTAINERS and id(value) not in seen:
                seen.add(id(value))
                pending.append(value)
    return False
