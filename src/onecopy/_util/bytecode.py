"""Reads a function's bytecode, to find what it does and which values from outside it uses."""

import dis
import os
import sys
from collections.abc import Iterator
from functools import cache, lru_cache
from types import CodeType
from typing import NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_STARRED_PARAMETERS = 0x04 | 0x08  # CO_VARARGS and CO_VARKEYWORDS, as in `inspect`, which is slow to import
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


class Use(NamedTuple):
    """A variable that code reads, with the attributes that it then reads from it.

    `cfg.data.root` is the name "cfg" with the attributes ("data", "root").
    """

    is_global: bool
    name: str
    attributes: tuple[str, ...]


_GETATTR_FUNCTIONS = (Use(True, "getattr", ()), Use(True, "hasattr", ()))


def body_of(code: CodeType) -> tuple[object, ...]:
    """The fields of `code` that decide what it does, apart from its constants. Its position is left out."""
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    signature = *counts, code.co_flags & _STARRED_PARAMETERS, code.co_varnames, code.co_freevars
    return code.co_code, getattr(code, "co_exceptiontable", b""), code.co_names, *signature


@lru_cache(maxsize=1024)
def uses_in(code: CodeType) -> tuple[Use, ...]:
    """The distinct uses in `code` and in the functions nested in it, in order."""
    return tuple(dict.fromkeys(_uses_in(code)))


def _uses_in(code: CodeType) -> Iterator[Use]:
    current = previous = None
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    for at, step in enumerate(steps):
        # `getattr(cfg, "root")` counts as `cfg.root`.
        is_text = step.opname == "LOAD_CONST" and type(step.argval) is str
        is_attribute_name = is_text and previous in _GETATTR_FUNCTIONS
        if is_attribute_name:  # only if the constant is the whole name, and not the start of an f-string
            later = next(other for other in steps[at:] if other.opname != "LOAD_CONST")
            is_attribute_name = later.opname.startswith(("CALL", "PRECALL"))
        if current is not None and (step.opname in _ATTRIBUTE_LOADS or is_attribute_name):
            if is_attribute_name:
                previous = None
            current = current._replace(attributes=(*current.attributes, step.argval))
            continue
        if current is not None and step.opname != "STORE_ATTR":
            yield current
        current, previous = None, current
        if step.opname in _GLOBAL_LOADS:
            current = Use(True, step.argval, ())
        elif "LOAD_FAST" in step.opname or (step.opname.startswith("LOAD") and "DEREF" in step.opname):
            *earlier, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
            yield from (Use(False, name, ()) for name in earlier)
            current = Use(False, last, ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from (use for use in uses_in(constant) if use.is_global or use.name in constant.co_freevars)


@cache
def is_user_module(module_name: str | None) -> bool:
    """Whether a module is code that the user may be editing, and not an installed library."""
    library = str(module_name).partition(".")[0]
    if library in ("__main__", "__mp_main__"):
        return True
    path = str(getattr(sys.modules.get(str(module_name)), "__file__", ""))
    if library in ("onecopy", "_onecopy_startup") or "-packages" + os.sep in path:
        return False
    is_standard = not path or path.startswith(os.path.dirname(os.__file__) + os.sep)
    return not (library in sys.stdlib_module_names and is_standard)


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> frozenset[str]:
    """Every global, attribute and module that `code` and the functions nested in it name."""
    nested = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*nested)


@lru_cache(maxsize=1024)
def imports_in(code: CodeType) -> tuple[str, ...]:
    """The modules that `code` and the functions nested in it import. Relative names lack their dots."""
    found = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found += imports_in(constant)
    return tuple(found)
