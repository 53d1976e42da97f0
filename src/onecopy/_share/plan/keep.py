"""The `keep=` argument of share()."""

from collections.abc import Iterable, Sequence

from onecopy._util.messages import type_text
from onecopy.errors import ArgumentError


class Keep:
    """The names in `keep=`, such as `cache` or `dataset.cache`. Each matches any path that ends with it."""

    def __init__(self, names: str | Iterable[str], must_match: bool = True) -> None:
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
        self._unmatched = set(self._names if must_match else ())
        self._seen_names: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._names)

    def matches(self, path: Sequence[str]) -> bool:
        self._seen_names.add(path[-1])
        found = [
            name for name, parts in self._names.items() if name == path[-1] or path[-len(parts) :] == parts
        ]
        self._unmatched.difference_update(found)
        return bool(found)

    def note_class(self, cls: type) -> None:
        """Count the class's own attributes as matched. They never move, so naming one is no mistake."""
        self._unmatched -= {
            name for name in self._unmatched if hasattr(cls, name) and name not in self._seen_names
        }

    def check_all_matched(self) -> None:
        if not self._unmatched:
            return
        from difflib import get_close_matches

        name = min(self._unmatched)
        close = get_close_matches(name.rpartition(".")[2], self._seen_names, 1)
        hint = f"Did you mean {close[0]!r}?" if close else "Name an attribute that is set before share()."
        raise ArgumentError(
            f"keep= names {name!r}, but no such attribute was found. {hint} Nothing was changed."
        )
