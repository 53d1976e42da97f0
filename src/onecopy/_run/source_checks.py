"""Reads the source of the user's code, where no check can run it.

It finds what could tell shared data from plain, and what a pool is going to be given.
"""

import ast
import linecache
import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType

import numpy as np

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_UNCHANGED_TYPES = {"int", "float", "str", "bytes", "bool", "complex", "ndarray", "Tensor", "DataFrame"}
# C functions that take only a real list, dict or set, by their own name or by that of their owner.
_DEMANDING = {"heapify", "heappush", "heappop", "heappushpop", "heapreplace"}
_DEMANDING_OWNERS = {"list", "dict", "set", "frozenset", "tuple", "pa", "pyarrow"}
_DEMANDING_OWNERS |= {"marshal", "orjson", "ujson", "rapidjson", "msgpack", "msgspec"}
TELLING_NAMES = {"type", *_DEMANDING, *_DEMANDING_OWNERS} - {"list", "dict", "set", "frozenset", "tuple"}
# The arguments of those calls, as text. A search is quickest for a pattern that starts with one word.
_TELLING_CALLS = [
    re.compile(rf"{word}(?<!\w{word}){rest}\s*\((?=((?:[^()]|\([^()]*\))*))")
    for word, rest in [("type", ""), ("heap", r"\w+"), *((owner, r"\.[\w.]+") for owner in _DEMANDING_OWNERS)]
]
# Calls whose result may be, or have, a view of what they were given.
_VIEWING = {"enumerate", "zip", "iter", "next", "reversed", "asarray", "from_numpy", "as_tensor", "get"}
_VIEWING |= {"reshape", "view", "ravel", "transpose", "squeeze", "swapaxes", "items", "values", "numpy"}
_ITERATING = {"enumerate", "zip", "reversed", "sorted", "tqdm", "items", "values"}
_IN_PLACE = "inplace", "overwrite"  # the starts of keywords
_WRITING = {"fill", "sort", "put", "resize", "partition", "copyto", "putmask", "place", "shuffle"}
_POOL_METHODS = {"apply", "apply_async", "map", "map_async", "starmap", "starmap_async", "submit"}
_POOL_METHODS |= {"imap", "imap_unordered"}


@lru_cache(maxsize=16)
def parsed(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings():  # they were shown when it was compiled
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError):  # a notebook's magics, or a file that has changed
        return ast.Module([], [])


def file_of(code: CodeType) -> ast.Module:
    """It is empty if there is no source."""
    if code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        return parsed(sys.orig_argv[sys.orig_argv.index("-c") + 1])
    return parsed("".join(linecache.getlines(code.co_filename)))


@lru_cache(maxsize=1024)
def _functions_by_line(file: ast.Module) -> dict[int, _Function]:
    functions = [node for node in ast.walk(file) if isinstance(node, _Function)]
    return {
        min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))): node for node in functions
    }


def tree_of(code: CodeType) -> ast.AST | None:
    file = file_of(code)
    return file if code.co_name == "<module>" else _functions_by_line(file).get(code.co_firstlineno)


def _name_of(function: ast.expr) -> str:
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _is_false(node: ast.expr | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is False


def _names_in(tree: ast.AST, context: type) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and type(node.ctx) is context}


def _assignments(tree: ast.AST) -> Iterator[tuple[set[str], ast.expr]]:
    """The variables that each statement sets, and the expression that they come from."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            yield set().union(*(_names_in(target, ast.Store) for target in node.targets)), node.value
        elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)) and node.value is not None:
            yield _names_in(node.target, ast.Store), node.value
        elif isinstance(node, (ast.For, ast.comprehension)):
            yield _names_in(node.target, ast.Store), node.iter


class Uses:
    """What one function does with some variables, and with those that it takes from them."""

    def __init__(self, tree: ast.AST, names: Iterable[str]) -> None:
        self._tree, self._names = tree, set(names)
        assignments, count = list(_assignments(tree)), 0
        while count < len(self._names):
            count = len(self._names)
            for targets, value in assignments:
                self._names |= targets if self._has(value) else set()

    @classmethod
    def of_all_inputs(cls, tree: ast.AST) -> "Uses":
        """Of a function's parameters, its globals and its closure."""
        own = _names_in(tree, ast.Store) - parameters_in(tree)
        called = {_name_of(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        return cls(tree, (_names_in(tree, ast.Load) - own - called) | parameters_in(tree))

    def _has(self, node: ast.AST) -> bool:
        """Whether an expression may be one of the values, or a part or a view of one."""
        if isinstance(node, (ast.Subscript, ast.Attribute, ast.Starred)):
            return self._has(node.value)
        if isinstance(node, (ast.Tuple, ast.List)):
            return any(map(self._has, node.elts))
        if isinstance(node, ast.Call):
            return _name_of(node.func) in _VIEWING and any(map(self._has, (node.func, *node.args)))
        return isinstance(node, ast.Name) and node.id in self._names

    def _calls(self) -> Iterator[ast.Call]:
        return (node for node in ast.walk(self._tree) if isinstance(node, ast.Call))

    def is_passed_on(self) -> bool:
        """Whether any call gets one of them."""
        given = (each for call in self._calls() for each in (*call.args, *(k.value for k in call.keywords)))
        return any(map(self._has, given))

    def first_write(self, after_line: int = 0) -> int | None:
        """The number of a line that may write to an array's elements."""
        lines = [node.lineno for node in ast.walk(self._tree) if self._is_write(node)]  # type: ignore[attr-defined]
        return min((line for line in lines if line >= after_line), default=None)

    def _is_write(self, node: ast.AST) -> bool:
        if isinstance(node, ast.AugAssign):
            return self._has(node.target)
        if isinstance(node, ast.Subscript):
            return type(node.ctx) is ast.Store and self._has(node.value)
        if not isinstance(node, ast.Call):
            return False
        name = _name_of(node.func)
        if name in _WRITING or (name.endswith("_") and not name.endswith("__")):
            return any(map(self._has, (node.func, *node.args[:1])))
        keywords = {keyword.arg or "": keyword.value for keyword in node.keywords}
        if any(word.startswith(_IN_PLACE) for word in keywords) or _is_false(keywords.get("copy")):
            return any(map(self._has, (node.func, *node.args)))
        inputs = 3 if name == "clip" else getattr(vars(np).get(name), "nin", len(node.args))
        return any(map(self._has, (*node.args[inputs:], keywords.get("out", ast.Pass()))))

    def first_need_of_a_builtin(self) -> int | None:
        """The number of a line that compares a value's `type`, or gives it to C code that would."""
        lines = [call.lineno for call in self._calls() if self._is_demanding(call)]
        for node in ast.walk(self._tree):
            sides = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            others = [side for side in sides if not self._is_type_call(side)]
            classes = {_name_of(each) for side in others for each in getattr(side, "elts", [side])}
            if len(others) < len(sides) and not (classes and classes <= _UNCHANGED_TYPES):
                lines.append(sides[0].lineno)
        return min(lines, default=None)

    def _is_type_call(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and _name_of(node.func) == "type" and any(map(self._has, node.args))

    def _is_demanding(self, call: ast.Call) -> bool:
        if _name_of(call.func) in _DEMANDING:
            return any(map(self._has, call.args[:1]))
        owner = call.func
        while isinstance(owner, ast.Attribute):
            owner = owner.value
        is_of_owner = owner is not call.func and _name_of(owner) in _DEMANDING_OWNERS
        return is_of_owner and _name_of(call.func) != "fromkeys" and any(map(self._has, call.args))


class NamedUses(Uses):
    """The uses of just those variables, of any attribute of one name, and of their slices."""

    def __init__(self, tree: ast.AST, names: set[str], attribute: str = "") -> None:
        self._tree, self._names, self._attribute = tree, names, attribute

    def _has(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Subscript):
            return isinstance(node.slice, ast.Slice) and self._has(node.value)
        if isinstance(node, ast.Attribute):
            return node.attr == self._attribute
        return isinstance(node, ast.Name) and node.id in self._names

    def first_loop(self) -> int | None:
        """The number of a line that loops over a whole value."""
        loops = (node.iter for node in ast.walk(self._tree) if isinstance(node, (ast.For, ast.comprehension)))
        return min((each.lineno for each in loops if self._is_whole(each)), default=None)

    def _is_whole(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and _name_of(node.func) in _ITERATING:
            return any(map(self._is_whole, (getattr(node.func, "value", node.func), *node.args)))
        return not isinstance(node, ast.Subscript) and self._has(node)


def arguments_of_telling_calls(source: str) -> set[str]:
    """The words in the calls that `first_need_of_a_builtin` looks at. Attributes keep their dot."""
    calls = (found for pattern in _TELLING_CALLS for found in pattern.findall(source))
    return set(re.findall(r"\.?\w+", " ".join(calls)))


def binds(tree: ast.AST, name: str) -> bool:
    """Whether a function has a variable of its own by that name."""
    is_global = any(isinstance(node, ast.Global) and name in node.names for node in ast.walk(tree))
    return not is_global and name in parameters_in(tree) | _names_in(tree, ast.Store)


def parameters_in(tree: ast.AST) -> set[str]:
    return {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}


@lru_cache(maxsize=16)
def pool_functions_in(file: ast.Module) -> set[tuple[str, ...]]:
    """What the file's calls of a pool's methods name as their function, such as `("self", "work")`."""
    calls = (node for node in ast.walk(file) if isinstance(node, ast.Call))
    pending = [
        function
        for call in calls
        if isinstance(call.func, ast.Attribute) and call.func.attr in _POOL_METHODS
        for function in (*call.args[:1], *(each.value for each in call.keywords if each.arg == "func"))
    ]
    found: set[tuple[str, ...]] = set()
    assignments = list(_assignments(file))
    while pending:
        node = pending.pop()
        attributes: list[str] = []
        if isinstance(node, ast.Call):  # a partial, or an instance that is made there
            pending += [node.func, *node.args[:1]]
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and (node.id, *attributes) not in found:
            found.add((node.id, *attributes))
            pending += [value for targets, value in assignments if node.id in targets and not attributes]
    return found


@lru_cache(maxsize=16)
def loop_lines_in(file: ast.Module) -> set[int]:
    return {node.lineno for node in ast.walk(file) if isinstance(node, (ast.For, ast.While))}
