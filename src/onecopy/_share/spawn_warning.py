"""The warning that a spawned process builds a global again, although share() has moved it.

Pickle sends functions and classes by name. The new process imports their module, and so gets variables of
its own.
"""

import warnings
import weakref
from collections.abc import Iterable
from functools import partial
from multiprocessing.context import get_spawning_popen
from typing import Any

from onecopy._util.messages import printable, size_text, stack_level
from onecopy.errors import DuplicateWarning

_MOST_NAMED = 5
_STARTERS = ("multiprocessing", "concurrent", "torch")  # whose frames the warning passes over

sizes: dict[tuple[str, str], int] = {}  # of the variables that have moved, by module and path
# By the id of a function or class: a weak reference to it, and the moved variables that it reads.
readers: dict[int, tuple[weakref.ref[Any], set[tuple[str, str]]]] = {}


def note(module: str, path: str, size: int, code: Iterable[Any]) -> None:
    """Remember that these functions and classes read a variable that has moved."""
    sizes[module, path] = size
    for each in code:
        if id(each) not in readers and type(each).__weakrefoffset__:
            readers[id(each)] = weakref.ref(each, partial(readers.pop, id(each))), set()
        if id(each) in readers:
            readers[id(each)][1].add((module, path))


def warn_if_starting_a_process(code: Any, said: set[tuple[str, str]]) -> None:
    """`code` is one of the `readers`, and is being pickled. `said` has what its message has warned of."""
    new = sorted(readers[id(code)][1] - said, key=lambda key: (-sizes[key], key))
    if not new or get_spawning_popen() is None:
        return
    said.update(new)
    named = ", ".join(f"{printable(key[1])} (about {size_text(sizes[key])})" for key in new[:_MOST_NAMED])
    if len(new) > _MOST_NAMED:
        named += f" and {len(new) - _MOST_NAMED:,} more"
    warnings.warn(
        f"{printable(str(getattr(code, '__qualname__', 'A function')))} reads {named}, which share() moved. "
        "A process that starts by spawn or forkserver does not get such a variable: it imports "
        f"{printable(new[0][0])}, and has only the private copy that the import builds. Hold the data in an "
        'attribute of the dataset and build it under `if __name__ == "__main__":`, or build it with '
        "onecopy.once.",
        DuplicateWarning,
        stack_level(_STARTERS),
    )
