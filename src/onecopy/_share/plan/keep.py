"""The `keep=` argument of share()."""

from collections.abc import Iterable, Sequence

from onecopy._util.messages import type_text
from onecopy.errors import ArgumentError


class Keep:
    """Names such as `cache` or `dataset.cache`. Each matches wherever a path ends with it."""

    def __init__(self, names: str | Iterable[str]) -> None:
        if isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        self._names: dict[str, list[str]] = {}
        for name in names:
            if not isinstance(name, str):
                raise ArgumentError(
                    f"keep= takes the names of attributes, and got a value of type {type_text(name)}. "
                    'Write keep=["cache"] rather than keep=[dataset.cache].'
                )
            self._names[name] = name.split(".")
        self._unmatched = set(self._names)
        self._met: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._names)

    def matches(self, path: Sequence[str]) -> bool:
        self._met.add(path[-1])
        found = [
            name for name, parts in self._names.items() if name == path[-1] or path[-len(parts) :] == parts
        ]
        self._unmatched.difference_update(found)
        return bool(found)

    def note_class(self, cls: type) -> None:
        """A class's own attributes are never moved, so naming one is no mistake."""
        self._unmatched -= {name for name in self._unmatched if hasattr(cls, name) and name not in self._met}

    def check_all_matched(self) -> None:
        for name in sorted(self._unmatched):
            from difflib import get_close_matches

            close = get_close_matches(name.rpartition(".")[2], self._met, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "Name an attribute that is set before share()."
            raise ArgumentError(
                f"keep= names {name!r}, but no such attribute was found. {hint} Nothing was changed."
            )
