"""Calls a function once a module has been imported, and leaves no trace on it (Patch.IMPORT_HOOK)."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: dict[str, list[Callable[[str], None]]] = {}


def after_import(name: str, callback: Callable[[str], None]) -> None:
    """Call `callback(name)` when that module has run, or now if it has. An error in it is a warning."""
    if name in sys.modules:
        _call(callback, name)
        return
    _waiting.setdefault(name, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def warn(text: str) -> None:
    """Write a line that no warnings filter can turn into an error, if there is anywhere to write it."""
    try:  # noqa: SIM105  contextlib is slow to import
        sys.stderr.write(f"onecopy: warning: {text}\n")
    except (AttributeError, OSError, ValueError):
        pass


def _call(callback: Callable[[str], None], name: str) -> None:
    try:
        callback(name)
    except Exception as error:
        warn(f"{name} runs as it would without onecopy, because of {error!a}.")


class _Finder:
    """Finds a module through the other finders, and wraps its loader."""

    def __init__(self) -> None:
        self._searching: set[str] = set()  # another such finder may ask this one in turn

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Acts as a module's own loader, which it puts back before the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        if self._spec.loader is self:  # type: ignore[comparison-overlap]
            module.__loader__ = self._spec.loader = self._loader
        self._loader.exec_module(module)
        if self._spec.name in sys.modules:
            for callback in _waiting.pop(self._spec.name, ()):
                _call(callback, self._spec.name)


_finder = _Finder()
