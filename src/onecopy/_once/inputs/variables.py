"""The variables of modules that a piece of code reads, in terms by which any process can find its own."""

import builtins
import dis
import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from onecopy._once.inputs.fingerprint import Absent, Fingerprint, follow_attributes, module_name
from onecopy._once.inputs.libraries import is_library, package_of
from onecopy._util.bytecode import uses_in

_SCALARS = (bool, int, float, str, type(None))


class Variable(NamedTuple):
    """A global with the attributes that are read from it. Without any `names`, it is the whole module."""

    module: str
    # Which of the namespaces of that name that the fingerprint has met, or None for the one in `sys.modules`.
    # They differ for the main script of a spawned child, and for functions that cloudpickle has sent.
    namespace: int | None
    names: tuple[str, ...]

    def value(self, fingerprint: Fingerprint) -> object:
        if self.namespace is None:
            if (module := sys.modules.get(self.module)) is None:
                return Absent(self.module, ())
            return follow_attributes(module, self.names)
        namespace = fingerprint.namespaces[self.module][self.namespace]
        if not self.names:
            return {
                name: value.__name__ if isinstance(value, ModuleType) else value
                for name, value in namespace.items()
                if not name.startswith("__")
            }
        return (
            follow_attributes(namespace[self.names[0]], self.names[1:]) if self.names[0] in namespace else ...
        )

    def load(self, fingerprint: Fingerprint) -> None:
        """Import what the builder had imported on the way to the value."""
        tried = set()
        with suppress(Exception):
            while type(absent := self.value(fingerprint)) is Absent and absent not in tried:
                tried.add(absent)
                module = importlib.import_module(absent.module)
                if absent.attributes and not hasattr(module, absent.attributes[0]):
                    importlib.import_module(f"{absent.module}.{absent.attributes[0]}")


def read_by(code: CodeType, namespace: dict[str, Any], fingerprint: Fingerprint) -> Iterator[Variable]:
    """The variables that `code` may read when it runs with these globals."""
    module = module_name(namespace.get("__name__"))
    if is_library(module):
        for name in code.co_names:
            if not name.startswith("_") and type(namespace.get(name, ...)) in _SCALARS:
                yield Variable(module, None, (name,))
        if package_of(module) == "pandas":
            yield Variable("pandas._config.config", None, ("_global_config",))  # Probe.NOTED_CALLS
        return
    uses = uses_in(code)
    alike = fingerprint.namespaces.get(module, ())
    number = next((number for number, other in enumerate(alike) if other is namespace), None)
    # Any other namespace is one that the build made, as for `eval`.
    if number is not None or getattr(sys.modules.get(module), "__dict__", None) is namespace:
        for use in uses:
            if use.is_global and use.name != "__name__":
                is_added_builtin = use.name not in namespace and not callable(
                    vars(builtins).get(use.name, id)
                )
                owner = ("builtins", None) if is_added_builtin else (module, number)
                yield Variable(*owner, (use.name, *use.attributes))
        if number is None and (own := getattr(code, "co_qualname", code.co_name).split(".")[0]) in namespace:
            yield Variable(module, None, (own,))  # a callback, which no digested value has led to
        looks_up_modules = any(use[1:] == ("sys", ("modules",)) for use in uses)
        if any(use.name == "globals" for use in uses) or (looks_up_modules and "__name__" in code.co_names):
            yield Variable(module, number, ())
        if looks_up_modules:
            named = (text for text in code.co_consts if type(text) is str and text in sys.modules)
            yield from (Variable(text, None, ()) for text in named)
    for alias, imported in _imports_in(code, namespace.get("__package__")):
        for use in uses:
            if use.name == alias:
                yield imported._replace(names=imported.names + use.attributes)


def _imports_in(code: CodeType, package: str | None) -> Iterator[tuple[str, Variable]]:
    """Each variable that an `import` statement in `code` assigns, with what it is given."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    module, members, is_importing = "", None, False
    names: tuple[str, ...] = ()
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[at - 2].argval, steps[at - 1].argval
            module, names, is_importing = step.argval.partition(".")[0], (), True
            if members:
                with suppress(ImportError):  # the statement will fail too
                    module = resolve_name("." * level + step.argval, package)
        elif step.opname == "IMPORT_FROM":
            names, is_importing = (step.argval,) if members else (*names, step.argval), True
        elif is_importing and step.opname.startswith("STORE_"):
            alias = step.argval[0] if isinstance(step.argval, tuple) else step.argval
            yield alias, Variable(module, None, names)
            is_importing = False
