"""`--once`: finds the class or function that a name stands for, and wraps it (Patch.ROUTED_CALLS)."""

import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from types import CodeType, FrameType
from typing import Any

from _onecopy_startup.import_hook import after_import, warn
from _onecopy_startup.patches import hooks

_SCRIPTS = "__main__", "__mp_main__"

uncalled: set[str] = set()  # the names that no call has gone through
_unrouted: set[str] = set()


def route(name: str) -> None:
    """Wrap it when its module has been imported, or when the script has defined it."""
    uncalled.add(name)
    _unrouted.add(name)
    parts = name.split(".")
    for length in range(1, len(parts)):
        if (module := ".".join(parts[:length])) not in _SCRIPTS:
            after_import(module, partial(_route_in_module, name))
    if not _route_in_script(name, vars(sys.modules["__main__"])):
        sys.addaudithook(partial(_watch_script, name))


def _route_in_module(name: str, module: str) -> None:
    path = name.removeprefix(f"{module}.").split(".")
    if len(path) == 1:
        getattr(sys.modules[module], path[0], None)  # a package may import its names on demand
    if not _wrap(name, sys.modules[module], path) and len(path) == 1 and name in _unrouted:
        warn(f"--once {name} does nothing, because {module} has no {path[0]}.")


def _route_in_script(name: str, variables: dict[str, Any]) -> bool:
    file = os.path.basename(str(variables.get("__file__")))
    for module in "__main__", file.removesuffix(".py"), getattr(variables.get("__spec__"), "name", ""):
        if module and name.startswith(f"{module}."):
            return _wrap(name, variables, name.removeprefix(f"{module}.").split("."))
    return False


def _watch_script(name: str, event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. No import runs a script, so its top level is traced until it has defined the name."""
    if event != "exec" or name not in _unrouted or type(code := arguments[0]) is not CodeType:
        return
    stem = os.path.basename(code.co_filename).removesuffix(".py")
    is_named = stem in name.split(".")[:-1] or name.startswith("__main__.")
    if is_named and not set(name.split(".")[1:]).isdisjoint(code.co_names) and sys.gettrace() is None:
        sys.settrace(_on_first_call)


def _on_first_call(frame: FrameType, event: str, argument: object) -> Any:
    is_script = frame.f_globals.get("__name__") in _SCRIPTS and frame.f_code.co_name == "<module>"
    sys.settrace(_on_later_call if is_script else None)
    return _on_line if is_script else None


def _on_later_call(frame: FrameType, event: str, argument: object) -> None:
    return None


def _on_line(frame: FrameType, event: str, argument: object) -> Any:
    was_routed = [_route_in_script(name, frame.f_globals) for name in sorted(_unrouted)]
    awaited = {part for name in _unrouted for part in name.split(".")[1:]} & set(frame.f_code.co_names)
    if (event == "return" or (any(was_routed) and not awaited)) and sys.gettrace() is _on_later_call:
        sys.settrace(None)
    return _on_line


def _wrap(name: str, owner: Any, path: list[str]) -> bool:
    """Wrap what `path` leads to from a module, or from a script's variables. Returns whether it is there."""
    for step in path[:-1]:
        owner = owner.get(step) if type(owner) is dict else getattr(owner, "__dict__", {}).get(step)
    members = owner if type(owner) is dict else getattr(owner, "__dict__", {})
    if name not in _unrouted or (found := members.get(path[-1])) is None:
        return False
    _unrouted.discard(name)
    put = members.__setitem__ if type(members) is dict else partial(setattr, owner)
    try:
        if isinstance(found, type):
            found.__init__ = _routed_constructor(name, found)  # type: ignore[misc]
        elif isinstance(found, (staticmethod, classmethod)):
            put(path[-1], type(found)(_routed_function(name, found.__func__)))
        elif callable(found):
            put(path[-1], _routed_function(name, found))
        else:
            warn(f"--once {name} does nothing, because that is neither a class nor a function.")
    except TypeError:
        warn(f"--once {name} does nothing, because that class is compiled. Name a function that calls it.")
    return True


def _routed_function(name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(stock)
    def routed(*args: Any, **kwargs: Any) -> Any:
        uncalled.discard(name)
        if hooks() is None:
            return stock(*args, **kwargs)
        return hooks().call_once(name, stock, None, args, kwargs)

    return routed


def _routed_constructor(name: str, cls: Any) -> Callable[..., None]:
    """An `__init__`, so that the class stays a class. A subclass's instances are built as usual."""
    own = vars(cls).get("__init__")

    @wraps(cls.__init__)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        stock = partial(own, self) if own else super(cls, self).__init__
        if own is None and cls.__mro__[1].__init__ is object.__init__ and type(self) is cls:
            return  # `__new__` has taken the arguments
        if type(self) is not cls or hooks() is None:
            stock(*args, **kwargs)
        else:
            uncalled.discard(name)
            hooks().call_once(name, stock, self, args, kwargs)

    return __init__
