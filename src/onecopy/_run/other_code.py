"""Finds where the user's code, outside what a check runs, may need a part to be a real list, dict or set.

It goes by the part's own names, because nothing else ties that code to the data.
"""

import ast
import linecache
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from onecopy._hooks import Probe, callers, module_of
from onecopy._run.parts import Part
from onecopy._run.source_checks import NamedUses, arguments_of_telling_calls, binds, parsed
from onecopy._share.plan import variables
from onecopy._util.bytecode import is_user_module

# A constructor has run by the time of sharing, and the check runs the others.
_COVERED = "__init__", "__getitem__", "__getitems__", "__iter__"


def need_of_a_builtin(part: Part) -> tuple[str, int] | None:
    """The file and the line."""
    for path, tree, names, attribute in _places_to_read(part):
        for scope, is_outer in _scopes_in(tree):
            own = {name for name in names if is_outer or not binds(scope, name)}
            if line := NamedUses(scope, own, attribute).first_need_of_a_builtin():
                return path, line
    return None


def _places_to_read(part: Part) -> Iterator[tuple[str, ast.AST, set[str], str]]:
    """Some code, with the variables that have the part there, and the part's name as an attribute."""
    attribute = part.path.rpartition(".")[2] if "." in part.path else ""
    for found in _users_globals():
        names = {name for name, value in found.copy().items() if id(value) in part.keys}
        path = str(found.get("__file__"))
        if path.endswith(".py") and not _telling_arguments(path).isdisjoint([*names, f".{attribute}"]):
            yield path, _tree_of(path), names, attribute
    for frame in callers(Probe.RUN_CALLERS):
        if variables.is_function(frame) and is_user_module(module_of(frame)):
            code = frame.f_code
            names = {name for name, value in variables.variables_of(frame).items() if id(value) in part.keys}
            for node in ast.walk(_tree_of(code.co_filename)) if names else ():
                if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                    yield code.co_filename, node, names, ""


def _users_globals() -> Iterator[dict[str, Any]]:
    """Only of plain modules with a file, because to ask any other for an attribute may import something."""
    for name, module in sys.modules.copy().items():
        if type(module) is ModuleType and "__file__" in vars(module) and is_user_module(name):
            yield vars(module)


def _tree_of(path: str) -> ast.Module:
    return parsed("".join(linecache.getlines(path)))


@cache
def _telling_arguments(path: str) -> set[str]:
    """A search of the text comes first, because to parse a whole program would take seconds."""
    try:
        return arguments_of_telling_calls(Path(path).read_text(errors="replace"))
    except OSError:
        return set()


def _scopes_in(tree: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """Each statement of the body, and whether its variables are the body's own."""
    for node in getattr(tree, "body", ()):
        if isinstance(node, ast.ClassDef):
            yield from ((scope, False) for scope, _ in _scopes_in(node))
        elif not isinstance(node, ast.FunctionDef):
            yield node, True
        elif node.name not in _COVERED:
            yield node, False
