"""Finds the globals, closure variables and class attributes that a dataset's own code reads.

It reads bytecode and runs nothing. A miss costs memory and never a value: what is not found stays as it is.
"""

import enum
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable
from functools import partial
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from onecopy._format.pytypes.attributes import attributes_of, dict_of
from onecopy._share.plan import user_code
from onecopy._share.plan.members import ATOMS, Variable, can_open, is_small_atom
from onecopy._share.plan.user_code import is_special, is_users, module_name
from onecopy._util.bytecode import imports_in, names_in, uses_in
from onecopy._util.rng_state import is_generator_type

_GLOBAL, _IN_CLOSURE, _ON_CLASS = "a global", "a variable of a closure", "a class attribute"
_SCRIPTS = ("__main__", "__mp_main__")


class Reads(NamedTuple):
    """Which code leads to which variables. It refers to no variable's value."""

    variables: list[Variable]
    code: dict[int, Any]  # the functions and classes that were read, by id
    users: dict[int, set[int]]  # for the id of a value, the ids of the code and values that lead to it

    def covers(self, value: Any) -> bool:
        """Whether it is a function whose variables were read."""
        return type(value) is FunctionType and id(value) in self.code and is_users(value)

    def readers_of(self, variable: Variable) -> list[Any]:
        """The functions and classes that read it, themselves or through others."""
        found, pending = {variable.key}, [variable.key]
        while pending:
            new = self.users.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return [self.code[key] for key in found if key in self.code]


class CodeReader:
    """Call `add` with each part of a dataset, and `take` for the variables that its code reads."""

    def __init__(self, holders: Container[int]) -> None:
        """`holders` has the ids of the dataset's own objects, whose attributes are judged anyway."""
        self._holders = holders
        self.reads = Reads([], {}, defaultdict(set))
        self._pending: deque[tuple[Any, bool]] = deque()  # code, and whether a class may yet be called
        self._found: list[tuple[Variable, Any]] = []
        self._known: set[tuple[str, int]] = set()
        self._modules: set[int] = set()
        self._names: set[str] = set()  # all that the code so far has named
        # What counts as read once some code names it: a set-up method, or a global of a module that is held.
        self._waiting: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)

    def add(self, value: Any, user: int | None = None) -> None:
        """Note a value that may be code or have methods. `user` is the id of what leads to it."""
        self._link(user, value)
        cls = type(value)
        if issubclass(cls, ModuleType):
            self._add_module(value)
        elif cls is FunctionType or issubclass(cls, type):
            self._enter(value, may_be_called=True)
        else:
            self.add_class(cls, id(value))
            for inner in user_code.wrapped_by(value):
                if id(value) not in self.reads.users.get(id(inner), ()):
                    self.add(inner, id(value))
            if callable(value) and "__wrapped__" in dict_of(value):  # pickle sends it by name, as a function
                self.reads.code[id(value)] = value

    def add_class(self, cls: type, user: int | None) -> None:
        """Note the class of instances that exist already, so that its constructors have run."""
        self._link(user, cls)
        self._enter(cls, may_be_called=False)

    def take(self) -> list[tuple[Variable, Any]]:
        """The variables that are new since the last call, each with its value."""
        while self._pending:
            code, may_be_called = self._pending.popleft()
            if type(code) is FunctionType:
                self._read_function(code)
            else:
                self._read_class(code, may_be_called)
        found, self._found = self._found, []
        return found

    def _link(self, user: int | None, value: Any) -> None:
        if user is not None:
            self.reads.users[id(value)].add(user)

    def _enter(self, code: Any, may_be_called: bool) -> None:
        if id(code) not in self.reads.code:
            self.reads.code[id(code)] = code
            self._pending.append((code, may_be_called))

    def _when_named(self, name: str, read: Callable[[], None]) -> None:
        if name in self._names:
            read()
        else:
            self._waiting[name].append(read)

    def _add_module(self, module: ModuleType) -> None:
        if is_users(module) and id(module) not in self._modules:
            self._modules.add(id(module))
            for name in [name for name in dict_of(module) if not is_special(name)]:
                self._when_named(name, partial(self._read_global, id(module), dict_of(module), name, ()))

    def _read_class(self, cls: type, may_be_called: bool) -> None:
        bases = list(filter(is_users, cls.__mro__))
        setup = user_code.setup_methods(cls) if bases and not may_be_called else set()
        for base in bases:
            for name, value in list(vars(base).items()):
                read = partial(self._read_attribute, id(cls), base, name, ())
                if name in setup:
                    if not is_special(name):
                        self._when_named(name, read)
                elif user_code.is_method(value) or not (is_special(name) or issubclass(cls, enum.Enum)):
                    read()

    def _read_function(self, function: FunctionType) -> None:
        user, code = id(function), function.__code__
        for inner in user_code.wrapped_by(function):
            self.add(inner, user)
        if not is_users(function):
            return
        cells, module = user_code.cells_by_name(function), module_name(function)
        scope = getattr(code, "co_qualname", function.__qualname__).rpartition("<locals>.")
        for use in uses_in(code):
            if use.is_global:
                self._read_global(user, function.__globals__, use.name, use.attributes)
            elif use.name in cells and use.name != "__class__":
                variable = Variable(scope[0] + scope[1] + use.name, _IN_CLOSURE, module)
                self._read(user, variable, cells[use.name], use.attributes)
        for imported in _imported_by(function):
            for name in sorted(names_in(code)):
                self._read_global(user, dict_of(imported), name, ())
        new = names_in(code) - self._names
        self._names |= new
        for name in sorted(new & self._waiting.keys()):
            for read in self._waiting.pop(name):
                read()

    def _read_global(self, user: int, names: dict[str, Any], name: str, attributes: tuple[str, ...]) -> None:
        if name in names and not is_special(name):
            module = str(names.get("__name__", _SCRIPTS[0]))
            path = name if module in _SCRIPTS else f"{module}.{name}"
            self._read(user, Variable(path, _GLOBAL, module), names[name], attributes)

    def _read_attribute(self, user: int, cls: type, name: str, attributes: tuple[str, ...]) -> None:
        variable = Variable(f"{cls.__name__}.{name}", _ON_CLASS, module_name(cls))
        self._read(user, variable, vars(cls)[name], attributes)

    def _read(self, user: int, variable: Variable, value: Any, attributes: tuple[str, ...]) -> None:
        """Follow `cfg.data.rows` as far as plain attributes go, so that the rest of `cfg` is left alone."""
        cls = type(value)
        if attributes and cls not in ATOMS and id(value) not in self._holders:
            name, rest = attributes[0], attributes[1:]
            if issubclass(cls, ModuleType):
                if is_users(value):
                    self._read_global(user, dict_of(value), name, rest)
                return
            if issubclass(cls, type):
                owner = next((base for base in value.__mro__ if name in vars(base)), object)
                if is_users(owner) and not issubclass(value, enum.Enum):
                    self._read_attribute(user, owner, name, rest)
                    if not issubclass(type(vars(owner)[name]), classmethod):
                        return
            elif (cls is FunctionType or can_open(cls)) and name in (own := attributes_of(value)):
                self._read(user, variable._replace(path=f"{variable.path}.{name}"), own[name], rest)
                return
        if is_small_atom(value):
            return
        self.add(value, user)
        if _may_hold_data(value) and (variable.path, id(value)) not in self._known:
            self._known.add((variable.path, id(value)))
            self.reads.variables.append(variable._replace(key=id(value)))
            self._found.append((self.reads.variables[-1], value))


def _imported_by(function: FunctionType) -> Iterable[ModuleType]:
    """The user's modules that a function imports in its body, as far as they are loaded."""
    package = function.__globals__.get("__package__")
    for name in imports_in(function.__code__):
        for full in dict.fromkeys([name, f"{package}.{name}".rstrip(".")]):
            if issubclass(type(sys.modules.get(full)), ModuleType) and is_users(sys.modules[full]):
                yield sys.modules[full]


def _may_hold_data(value: Any) -> bool:
    cls = type(value)
    if cls is FunctionType:
        return is_users(value) and not all(map(is_small_atom, user_code.defaults_of(value)))
    if cls is BuiltinMethodType:
        return issubclass(type(value.__self__), (list, tuple, dict, set, frozenset))
    if cls is MethodType:  # `random.choice` is a method of the generator that each worker seeds
        return not is_generator_type(type(value.__self__))
    return not issubclass(cls, (type, ModuleType, MemberDescriptorType, *user_code.DESCRIPTORS))
