"""Digests values and code, so that processes in which they are the same get the same digest.

Pickle will not do: its bytes depend on which equal strings are one object, and on the order of sets. When in
doubt, two values get different digests, which costs a second copy and never gives a wrong one.
"""

import copyreg
import functools
import io
import os
import random
import re
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from onecopy._format.lazy.node import handle_of
from onecopy._format.pytypes.attributes import attributes_of
from onecopy._format.pytypes.kinds import library_of
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject
from onecopy._format.read.source import Source
from onecopy._format.wire.ndarray import extent, is_plain, lowest_address
from onecopy._share.arrays import memmaps
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.arrays.dense import as_dense
from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import mapping_at
from onecopy._shm.segment import Segment
from onecopy._util.bytecode import body_of, is_user_module, uses_in
from onecopy._util.digests import sha256
from onecopy._util.messages import type_text
from onecopy._util.optional import derives_from
from onecopy._util.rng_state import is_generator_type
from onecopy.errors import UnstorableError

_PLAIN = frozenset({str, bytes, float, bool, complex, type(None)})
_WRITE_ONLY_METHODS = frozenset({"append", "add", "extend"})  # as in `calls.append(1)`
# Their objects, such as locks and loggers, hold no data, and so count by their class alone.
_CONTROL_LIBRARIES = ("_thread", "threading", "multiprocessing", "logging")
_DICT_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_LONGEST_PATH = 4096
_USERS_RESOLVER = re.compile(r"\$\{\s*(?!oc\.|hydra:|now:)[\w.-]+\s*:")
_MISSING = object()
# Process-wide state is not digested. It differs between ranks, and the request covers it in other ways.
_PROCESS_STATE_IDS = set(map(id, (os.environ, sys.modules, sys.argv, sys.stdout, sys.stderr)))


class _BoundFunction:
    """A method's function with its `owner`. Only the attributes that it reads from the owner are digested."""

    def __init__(self, function: FunctionType, owner: object) -> None:
        self.function, self.owner = function, owner


@functools.cache
def _process_state_ids() -> set[int]:
    """Those above, and the global generators. They are added late, because `np.random` is slow to import."""
    generators = (getattr(method, "__self__", os.environ) for method in (random.seed, np.random.rand))
    return _PROCESS_STATE_IDS | set(map(id, generators))


def name_of(obj: Any) -> str:
    module = str(getattr(obj, "__module__", "")).replace("__mp_main__", "__main__")
    return f"{module}.{getattr(obj, '__qualname__', None) or type(obj).__qualname__}"


class Fingerprint:
    """Digests the parts of one request, and notes the paths, generators and unnamed code that they reach."""

    def __init__(self, build: object, skips_generators: bool = False) -> None:
        self.skips_generators = skips_generators
        self.given_paths: set[str] = set()  # strings in the arguments, which may name files
        self.other_paths: set[str] = set()  # the same, in the code and in what it reads
        self.unnamed: list[object] = []  # lambdas, local functions and local classes, in a fixed order
        self.generators: list[Any] = []  # random generators, in a fixed order
        self.named_values: dict[str, str] = {}  # simple values that the code reads, by name, for messages
        self.incomparable: str | None = None  # the type of a value that the code reads and that has no digest
        self._build = build
        # By id: the number of each object that has been met, and the object, so that its id is not reused.
        self._seen: dict[object, tuple[int, object]] = {}
        self._argument: str | None = None

    def digest_of(self, value: object, argument: str | None = None) -> str:
        """The digest of `value`. With `argument`, its name in errors, it must be comparable in full."""
        digest = sha256()
        pending = [(value, argument)]
        while pending:
            value, self._argument = pending.pop()
            label, parts = self._describe(value)
            parts = list(parts)
            digest.update(f"{len(label)} {len(parts)} {label}".encode(errors="surrogatepass"))
            is_code = isinstance(value, (FunctionType, _BoundFunction, type))
            pending += [(part, None if is_code else self._argument) for part in reversed(parts)]
        return str(digest.hexdigest())

    def _describe(self, value: Any) -> tuple[str, Iterable[object]]:
        """A label for `value` itself, and the parts that are to be digested after it."""
        cls = type(value)
        if cls is str and len(value) < _LONGEST_PATH:
            return self._describe_text(value), ()
        if cls is bytes and len(value) < _LONGEST_PATH:
            self._describe_text(os.fsdecode(value))
        if cls in _PLAIN or cls is int:
            return hex(value) if cls is int else repr(value), ()
        if cls is tuple:
            return "tuple", value
        if cls is CodeType:
            return repr(body_of(value)), value.co_consts
        if cls is set or cls is frozenset:
            return cls.__name__, self._sorted_digests(value)
        if id(value) in _process_state_ids():
            return "surroundings", ()
        key = (id(value.function), id(value.owner)) if cls is _BoundFunction else id(value)
        if key in self._seen:
            number, _ = self._seen[key]
            return f"again {number}", ()
        self._seen[key] = len(self._seen), value
        if cls is list:
            return "list", value
        if cls is dict:
            return "dict", value.items()
        return self._describe_code(value) or self._describe_data(value) or self._describe_instance(value)

    def mentions(self, obj: object) -> bool:
        """Whether anything digested so far leads to `obj`."""
        return id(obj) in self._seen

    def _describe_text(self, text: str) -> str:
        """The label of a string, with the value of any variable that it names. It is noted as a path."""
        meaning = os.environ.get(text) if text.isascii() and text.isidentifier() else None
        if text.startswith("~") or "$" in text:
            with suppress(ValueError):
                meaning = os.path.expanduser(os.path.expandvars(text))
        paths = self.given_paths if self._argument else self.other_paths
        paths.update([text, meaning] if meaning else [text])
        return repr(text if meaning is None else [text, meaning])

    def _sorted_digests(self, items: Iterable[object]) -> list[bytes]:
        """The digests of a set's items. Each is made on its own, so that their order makes no difference."""
        argument, seen, unnamed = self._argument, self._seen, self.unnamed
        digests = []
        for item in items:
            if type(item) not in _PLAIN and type(item) is not int:
                self._seen, self.unnamed = dict(seen), []
            digests.append(bytes.fromhex(self.digest_of(item, argument)))
        self._argument, self._seen, self.unnamed = argument, seen, unnamed
        return sorted(digests)

    def _describe_code(self, value: Any) -> tuple[str, Iterable[object]] | None:
        cls = type(value)
        if issubclass(cls, ModuleType):
            members = vars(value).items() if is_user_module(value.__name__) else ()
            settings = [
                (name, member)
                for name, member in members
                if name[:1] != "_" and not isinstance(member, ModuleType)
            ]
            return value.__name__.replace("__mp_main__", "__main__"), settings
        if cls is MethodType:
            is_followed = type(value.__func__) is FunctionType and is_user_module(value.__func__.__module__)
            if is_followed:
                return "method", [_BoundFunction(value.__func__, value.__self__)]
            return "method", [value.__func__, value.__self__]
        if cls is _BoundFunction:
            return name_of(value.function), self._function_parts(value.function, value.owner)
        if cls is functools.partial:
            return "partial", (value.func, value.args, value.keywords)
        if cls is not FunctionType and not issubclass(cls, type):
            return None
        name = name_of(value)
        is_unnamed = "<" in name  # as in <lambda> and <locals>
        if is_unnamed:
            self.unnamed.append(value)
        is_followed = is_unnamed or value is self._build or is_user_module(value.__module__)
        if cls is FunctionType:
            return name, self._function_parts(value) if is_followed or value.__closure__ else ()
        return name, _class_parts(value) if is_followed else ()

    def _function_parts(self, function: FunctionType, owner: object = _MISSING) -> list[object]:
        """A function's code and defaults, and what it reads from its closure, its globals and its `owner`."""
        code = function.__code__
        known = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                known[name] = cell.cell_contents
            except ValueError:  # not assigned yet
                continue
        parts: list[object] = [code, function.__defaults__, function.__kwdefaults__]
        if owner is not _MISSING:
            if code.co_argcount and "__class__" not in known:
                known[code.co_varnames[0]] = owner
            else:  # `*args` or `super()` hides what is read
                parts += [owner]
        reads_globals = function is self._build or is_user_module(function.__globals__.get("__name__"))
        known_globals = function.__globals__ if reads_globals else {}
        for use in uses_in(code):
            scope = known_globals if use.is_global else known
            if use.name in scope and use.name not in ("__name__", "__class__"):
                value = _follow_attributes(scope[use.name], use.attributes)
                parts.append(value)
                if type(value) in (str, int, float, bool):
                    self.named_values[".".join((use.name, *use.attributes))] = (
                        f"{value:x}" if type(value) is int else repr(value)[:200]
                    )
        return parts

    def _describe_data(self, value: Any) -> tuple[str, Iterable[object]] | None:
        cls = type(value)
        if issubclass(cls, SharedObject):
            return "collection", [*value._handle().arguments, value._revision()]
        if cls is Segment:
            return value.name, ()
        if issubclass(cls, NodeBase):
            return "node", handle_of(value).arguments
        if issubclass(cls, Source):
            return "source", [value.segment.name if value.segment else bytes(value.buffer), *value.referenced]
        if issubclass(cls, np.ndarray) and is_plain(value) and cls in (np.ndarray, np.memmap):
            return f"array {value.dtype!r} {value.shape}", self._array_contents(value)
        if is_tensor_type(cls) and not value.is_cpu and not value.is_meta:
            return str(value.device), [value.detach().cpu()]
        if (dense := as_dense(value)) is not None:
            return "dense", (dense.array, dense.state, *dense.details)
        return None

    @staticmethod
    def _array_contents(array: np.ndarray) -> tuple[object, ...]:
        """What stands for an array's elements: their place, if that says what they are, or else a digest."""
        low, first, high = extent(array)
        digest = sha256()
        if low < high and (mapping := mapping_at(low)) is not None:
            if mapping.shared:
                digest.update(f"{mapping.segment.name} {first - mapping.address}".encode())
            elif not WrittenPages(mapping).within(low - mapping.address, high - mapping.address):
                return mapping.segment.name, first - mapping.address + mapping.offset, array.strides
        elif (root := memmaps.root_of(array)) is not None and root.mode == "r" and root.filename:
            return os.fspath(root.filename), first - lowest_address(root) + root.offset, array.strides
        for part in np.nditer(
            array, ["external_loop", "buffered", "zerosize_ok"], order="C", buffersize=1 << 16
        ):
            digest.update(part.tobytes())  # type: ignore[attr-defined]
        return (digest.digest(),)

    def _describe_instance(self, value: Any) -> tuple[str, Iterable[object]]:
        cls = type(value)
        if issubclass(cls, os.PathLike) and library_of(cls) == "pathlib":
            return "path", [os.fspath(value)]
        if issubclass(cls, io.IOBase) and (value.closed or not value.readable()):
            return "output", ()
        if issubclass(cls, io.IOBase) and isinstance(getattr(value, "name", None), str):
            with suppress(OSError):  # a pipe, or a file that is being iterated
                return "file", (value.name, value.tell())
        if cls.__module__ == "multiprocessing.sharedctypes" or hasattr(cls, "_b_base_"):
            return "ctypes", [bytes(value.get_obj() if hasattr(cls, "get_obj") else value)]
        if issubclass(cls, threading.local):
            return name_of(cls), [vars(value)]
        if derives_from(cls, "queue", "Queue"):
            return name_of(cls), [list(value.queue)]
        if cls.__module__ == "multiprocessing.shared_memory":
            return name_of(cls), [np.frombuffer(getattr(value, "shm", value).buf, np.uint8)]
        if library_of(cls) in _CONTROL_LIBRARIES and "Proxy" not in cls.__name__:
            return name_of(cls), ()
        if _is_config(value):
            return name_of(cls), _config_parts(value)
        if cls is weakref.ref:
            return cls.__name__, [value()]
        if cls in (MappingProxyType, *_DICT_VIEWS):
            return cls.__name__, value.items() if cls is MappingProxyType else value
        if is_generator_type(cls):
            self.generators.append(value)
            if self.skips_generators:
                return "generator", ()
        try:
            reduce = copyreg.dispatch_table.get(cls)
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return name_of(value) + reduced, [getattr(value, "__wrapped__", None)]
            # The function, its arguments and the state, and then the iterators of list items and dict items.
            return "instance", [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]
        except Exception as error:
            if self._argument is None:
                may_have_state_in_c = any("__new__" in vars(base) for base in cls.__mro__[:-1])
                if not may_have_state_in_c and (attributes := attributes_of(value)):
                    return name_of(cls), [attributes]
                self.incomparable = type_text(value)
                return os.urandom(16).hex(), ()
            raise UnstorableError(
                "once() cannot tell whether two processes ask for the same data: "
                f"{self._argument} is or holds a {type_text(value)}, which cannot be compared ({error}). "
                "Pass what it is made from, such as a path, and make it inside the function."
            ) from None


def _is_config(value: object) -> bool:
    """Whether it is a Hydra config. Only its settings count, since its state has its rank's start time."""
    return derives_from(type(value), "omegaconf.basecontainer", "BaseContainer")


def _config_parts(config: Any) -> list[object]:
    keys = list(config) if isinstance(config, Mapping) else range(len(config))
    schema = sys.modules["omegaconf"].OmegaConf.get_type(config)
    return [schema, *((key, _setting(config, key)) for key in keys)]


def _setting(config: Any, key: object) -> object:
    """A config's value for `key`, with interpolations resolved, unless that could run a user's resolver."""
    configs = sys.modules["omegaconf"].OmegaConf
    try:
        if configs.is_interpolation(config, key):
            whole = repr(configs.to_container(config._get_root()))
            if _USERS_RESOLVER.search(whole):
                return whole, configs.to_container(config)[key], re.findall(r"oc\.env:\s*(\w+)", whole)
        return config[key]
    except Exception as error:  # it is missing or broken, which matters only if the build reads it
        return type(error)


def _follow_attributes(value: object, attributes: tuple[str, ...]) -> object:
    """The part of `value` that a chain of attributes reads. Only a config's own code runs."""
    for name in attributes:
        if isinstance(value, ModuleType):
            # A library's attributes may appear on first use, and so differ between processes.
            if not is_user_module(value.__name__) or name not in vars(value):
                return value.__name__, attributes
            value = vars(value)[name]
            continue
        if isinstance(value, type):
            return value
        inherited = next((vars(base)[name] for base in type(value).__mro__ if name in vars(base)), _MISSING)
        if inherited is _MISSING and _is_config(value) and isinstance(value, Mapping) and name in list(value):
            value = _setting(value, name)
            continue
        if name in _WRITE_ONLY_METHODS and type(value) in (list, set):
            return None
        function = inherited.fget if type(inherited) is property else inherited
        if type(inherited) is not property and name in (own := attributes_of(value)):
            value = own[name]
        elif type(function) is FunctionType and (
            function is not inherited or is_user_module(function.__module__)
        ):
            return _BoundFunction(function, value)
        elif inherited is _MISSING and not hasattr(type(value), "__getattr__") and attributes_of(value):
            return None  # it has no such attribute yet
        else:
            break
    return value


def _class_parts(cls: type) -> list[object]:
    parts: list[object] = [cls.__bases__]
    is_own = is_user_module(cls.__module__)
    for name, member in vars(cls).items():
        if isinstance(member, (staticmethod, classmethod)):
            member = member.__func__
        elif isinstance(member, (property, functools.cached_property)):
            member = member.fget if isinstance(member, property) else member.func
        if type(member) is FunctionType:
            parts += [name, member if is_own else member.__code__]
        elif not (name.startswith("_") and name.endswith("_")) and name != "_abc_impl":
            parts += [
                name,
                getattr(member, "__wrapped__", None) if hasattr(type(member), "__get__") else member,
            ]
    return parts
