"""Finds calls in a watched job's script, to point at a cause and to know what the job does already."""

import ast
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from onecopy._doctor.watch.history import History
from onecopy._util.messages import printable

_LONGEST_SCRIPT = 1 << 20


class Call(NamedTuple):
    """One call in a script."""

    place: str  # the file, the line's number and its text
    is_exact: bool  # whether it passes `exact=` anything but False or None


def _calls_in(source: bytes) -> list[tuple[int, str, bool]]:
    """The line, the callee as in `torch.load(`, and `is_exact`, of each call in a script."""
    with warnings.catch_warnings(), suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        warnings.simplefilter("ignore")
        calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
        return sorted((call.lineno, ast.unparse(call.func) + "(", _is_exact(call)) for call in calls)
    return []


def _is_exact(call: ast.Call) -> bool:
    return any(
        each.arg == "exact" and ast.unparse(each.value) not in ("False", "None") for each in call.keywords
    )


def calls_like(history: History, pattern: str) -> Iterator[Call]:
    """The calls in the job's script whose callee ends with `pattern`."""
    processes = history.peak.usage.processes if history.samples else ()
    inner = [word for process in processes if process.role == "main" for word in process.command.split()]
    for argument in *history.arguments, *inner:
        path, source = os.path.join(history.folder, argument), b""
        if argument.endswith(".py") and os.path.isfile(path):
            with suppress(OSError), open(path, "rb") as file:
                source = file.read(_LONGEST_SCRIPT)
        for number, called, is_exact in _calls_in(source):
            if re.search(rf"(?:{pattern})$", called):
                line = source.splitlines()[number - 1].decode(errors="replace").strip()
                yield Call(printable(f"{argument}, line {number}: {line[:120]}"), is_exact)


def find_call(history: History, pattern: str) -> str:
    """The place of the first such call, or ""."""
    return next((call.place for call in calls_like(history, pattern)), "")
