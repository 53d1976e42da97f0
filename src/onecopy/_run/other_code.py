"""Finds where the user's code, outside what a check runs, may need a part to be a real list, dict or set.

It goes by the part's own names, because nothing else ties that code to the data.
"""

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any

from onecopy._hooks import Probe, callers, module_of
from onecopy._run.parts import Part
from onecopy._run.source_checks import NamedUses, binds, parsed
from onecopy._share.plan import variables
from onecopy._util.bytecode import is_user_module

# A constructor has run by the time of sharing, and the check runs the others.
_COVERED = "__init__", "__getitem__", "__getitems__", "__iter__"
_LARGEST_PROGRAM = 500  # files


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
    for found in islice(_users_globals(), _LARGEST_PROGRAM):
        names = {name for name, value in found.copy().items() if id(value) in part.keys}
        if tree := _tree_that_may_use(path := str(found.get("__file__")), names | {attribute}):
            yield path, tree, names, attribute
    for frame in callers(Probe.RUN_CALLERS):
        if variables.is_function(frame) and is_user_module(module_of(frame)):
            code = frame.f_code
            names = {name for name, value in variables.variables_of(frame).items() if id(value) in part.keys}
            for node in ast.walk(_tree_that_may_use(code.co_filename, names) or ast.Pass()):
                if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                    yield code.co_filename, node, names, ""


def _users_globals() -> Iterator[dict[str, Any]]:
    """Only of plain modules with a file, because to ask any other for an attribute may import something."""
    for name, module in sys.modules.copy().items():
        if type(module) is ModuleType and "__file__" in vars(module) and is_user_module(name):
            yield vars(module)


def _tree_that_may_use(path: str, names: set[str]) -> ast.Module | None:
    """A search of the text comes first, because to parse a whole program would take seconds."""
    words = "|".join(filter(str.isidentifier, names))
    text = "".join(linecache.getlines(path)) if words and path.endswith(".py") else ""
    return parsed(text) if re.search(rf"\(\s*(?:[\w.]+\.)?(?:{words})\b", text) else None


def _scopes_in(tree: ast.AST) -> Iterator[tuple[ast.AST, bool]]:
    """Each statement of the body, and whether its variables are the body's own."""
    for node in getattr(tree, "body", ()):
        if isinstance(node, ast.ClassDef):
            yield from ((scope, False) for scope, _ in _scopes_in(node))
        elif not isinstance(node, ast.FunctionDef):
            yield node, True
        elif node.name not in _COVERED:
            yield node, False
