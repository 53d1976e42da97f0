"""Digests values and code, so that processes in which they are the same get the same digest.

Pickle will not do: its bytes depend on which equal strings are one object, and on the order of sets. When in
doubt, two values get different digests, which costs a second build and never gives a wrong result.
A function's digest leaves out its globals. The recorder adds those of the functions that run.
"""

import copyreg
import functools
import gc
import io
import os
import random
import re
import sys
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MappingProxyType, MethodDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.lazy.node import handle_of
from onecopy._format.pytypes.attributes import attributes_of, dict_of
from onecopy._format.pytypes.shared_object import NodeBase, SharedObject
from onecopy._format.read.source import Source
from onecopy._format.wire.ndarray import extent, is_plain, lowest_address
from onecopy._once.guards import call_watch
from onecopy._once.inputs.libraries import is_library, package_of
from onecopy._os.file_stamps import stamp_from
from onecopy._share.arrays import memmaps
from onecopy._share.arrays.array_types import is_tensor_type
from onecopy._share.arrays.dense import as_dense
from onecopy._shm.backends.base import writable_size
from onecopy._shm.dirty_pages import WrittenPages
from onecopy._shm.memory_map import mapping_at
from onecopy._shm.segment import Segment
from onecopy._util.bytecode import body_of, uses_in
from onecopy._util.digests import sha256
from onecopy._util.messages import type_text
from onecopy._util.optional import derives_from
from onecopy._util.signals import is_from_signal_handler

_PLAIN = frozenset({str, bytes, float, bool, complex, type(None)})
_WRITE_ONLY_METHODS = frozenset({"append", "add", "extend"})  # as in `calls.append(1)`
# Locks, threads and loggers hold no data, and so count by their class alone.
_CONTROL_MODULES = (
    "_thread",
    "threading",
    "multiprocessing.synchronize",
    "multiprocessing.context",
    "logging",
)
_DICT_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_LONGEST_PATH = 4096
_USERS_RESOLVER = re.compile(r"\$\{\s*(?!oc\.|hydra:|now:)[\w.-]+\s*:")
_MISSING = object()
_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE
_SEALED_TYPE = 1 << 7 | 1 << 8  # Py_TPFLAGS_DISALLOW_INSTANTIATION and Py_TPFLAGS_IMMUTABLETYPE
_FOUND_BY_NAME = type, FunctionType, ModuleType
_MEMOIZED = type(functools.cache(id))


class Incomparable(Exception):
    """A value has no digest. The message is its type."""


class Absent(NamedTuple):
    """Stands for attributes that a module does not have, or not yet."""

    module: str
    attributes: tuple[str, ...]


class _BoundFunction:
    """A method's function with its `owner`. Only the attributes that it reads from the owner are digested."""

    def __init__(self, function: FunctionType, owner: object) -> None:
        self.function, self.owner = function, owner


@functools.cache
def _recorded_ids() -> set[int]:
    """The objects whose use the recorder sees for itself. Found late, as `np.random` is slow to import."""
    generators = (getattr(method, "__self__", os.environ) for method in (random.seed, np.random.rand))
    return set(map(id, (os.environ, os.environb, sys.modules, *generators)))


def module_name(name: object) -> str:
    """The name that a module has in every process. A spawned child calls the main script otherwise."""
    return str(name).replace("__mp_main__", "__main__")


def name_of(obj: Any) -> str:
    module = module_name(getattr(obj, "__module__", ""))
    return f"{module}.{getattr(obj, '__qualname__', None) or type(obj).__qualname__}"


class Fingerprint:
    """Digests the values of one call, and notes the paths, code and packages that they lead to."""

    def __init__(self, reads_memos: bool = True) -> None:
        self.with_memos: set[object] = set()  # the places of the values that lead to an `lru_cache`
        self.texts: set[str] = set()  # the strings, which may name files
        self.packages: set[str] = set()
        self.namespaces: dict[str, list[dict[str, Any]]] = {}  # the functions' globals, by module name
        # Lambdas, local functions and local classes, by the place of their value and their number in it.
        self.unnamed: dict[object, object] = {}
        self.objects: dict[object, object] = {}  # the same for all others, which a result may hold too
        self._unnamed: list[object] = []
        # By id: the number of each object that has been met, and the object, so that its id is not reused.
        self._seen: dict[object, tuple[int, object]] = {}
        self._reads_memos, self._place = reads_memos, _MISSING

    def digest_of(self, value: object, place: object = None) -> str:
        """The digest of `value`. `place` says where it was found, in terms that hold in every process."""
        self._place = place
        try:
            return self._digest(value)
        except (Incomparable, MemoryError):
            raise
        except Exception as error:  # an object's own code has failed, or another thread has changed it
            if is_from_signal_handler(error):
                raise
            raise Incomparable(type_text(value)) from None
        finally:
            self.unnamed.update(((place, number), code) for number, code in enumerate(self._unnamed))
            met = (each for each in self._seen.values() if not isinstance(each[1], _FOUND_BY_NAME))
            self.objects.update((((place, number),), obj) for number, obj in met)
            self._seen, self._unnamed = {}, []

    def _digest(self, value: object) -> str:
        digest = sha256()
        pending = [value]
        while pending:
            label, parts = self._describe(pending.pop())
            parts = list(parts)
            digest.update(f"{len(label)} {len(parts)} {label}".encode(errors="surrogatepass"))
            pending += reversed(parts)
        return str(digest.hexdigest())

    def _describe(self, value: Any) -> tuple[str, Iterable[object]]:
        """A label for `value` itself, and the parts that are to be digested after it."""
        cls = type(value)
        if (cls is str or cls is bytes) and len(value) < _LONGEST_PATH:
            text = os.fsdecode(value)
            self.texts.add(os.path.expanduser(text) if text.startswith("~/") else text)
        if cls in _PLAIN or cls is int:
            return hex(value) if cls is int else repr(value), ()
        if cls is FunctionType and value.__globals__ is vars(call_watch):  # only the builder has the wrapper
            return self._describe(value.__wrapped__)
        if cls is tuple:
            return "tuple", value
        if cls is CodeType:
            return _digest_of_code(value), ()
        if cls is set or cls is frozenset:
            return cls.__name__, self._sorted_digests(value)
        if id(value) in _recorded_ids() or value is sys.stdout or value is sys.stderr:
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

    def _sorted_digests(self, items: Iterable[object]) -> list[int]:
        """The digests of a set's items. Each is made on its own, so that their order makes no difference."""
        seen, unnamed = self._seen, self._unnamed
        digests = []
        for item in list(items):
            if type(item) not in _PLAIN and type(item) is not int:
                self._seen, self._unnamed = dict(seen), []
            digests.append(int(self._digest(item), 16))
        self._seen, self._unnamed = seen, unnamed
        return sorted(digests)

    def _describe_code(self, value: Any) -> tuple[str, Iterable[object]] | None:
        cls = type(value)
        if issubclass(cls, ModuleType):
            self.packages.add(package_of(value.__name__))
            members = {} if is_library(value.__name__) else vars(value).copy()
            return module_name(value.__name__), [
                (name, member.__name__ if isinstance(member, ModuleType) else member)
                for name, member in members.items()
                if not name.startswith("__")
            ]
        if cls is MethodType:
            if _is_users_function(value.__func__):
                return "method", [_BoundFunction(value.__func__, value.__self__)]
            return "method", [value.__func__, value.__self__]
        if cls is _BoundFunction:
            return name_of(value.function), self._function_parts(value.function, value.owner)
        if cls is classmethod or cls is staticmethod:
            return cls.__name__, [value.__func__]
        if cls is functools.partial:
            return "partial", (value.func, value.args, value.keywords)
        if cls is _MEMOIZED and not is_library(value.__module__):
            self.with_memos.add(self._place)
            return "memoized", [value.__wrapped__, *(_memo_of(value) if self._reads_memos else ())]
        if cls is not FunctionType and not issubclass(cls, type):
            return None
        name = name_of(value)
        self.packages.add(package_of(value.__module__))
        if "<" in name:  # as in <lambda> and <locals>
            self._unnamed.append(value)
        elif is_library(value.__module__) and not _is_users_function(value) and _is_at_its_name(value):
            return name, [dict_of(sys.modules.get(package_of(value.__module__))).get("__version__")]
        return name, self._function_parts(value) if cls is FunctionType else _class_parts(value)

    def _function_parts(self, function: FunctionType, owner: object = _MISSING) -> list[object]:
        """A function's code, defaults and attributes, and what it reads from its closure and its `owner`."""
        alike = self.namespaces.setdefault(module_name(function.__globals__.get("__name__")), [])
        if not any(namespace is function.__globals__ for namespace in alike):
            alike.append(function.__globals__)
        code = function.__code__
        known = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                known[name] = cell.cell_contents
        parts: list[object] = [code, function.__defaults__, function.__kwdefaults__, *vars(function).items()]
        if owner is not _MISSING:
            if code.co_argcount and "__class__" not in known:
                known[code.co_varnames[0]] = owner
            else:  # `*args` or `super()` hides what is read
                parts += [owner]
        for use in uses_in(code) if known else ():
            if not use.is_global and use.name in known and use.name != "__class__":
                parts.append(follow_attributes(known[use.name], use.attributes))
        return parts

    def _describe_data(self, value: Any) -> tuple[str, Iterable[object]] | None:
        cls = type(value)
        if issubclass(cls, SharedObject):
            return "collection", [*value._handle().arguments, value._revision()]
        if cls is Segment:
            return value.name, [sha256(value.buffer).digest()] if writable_size(value.name) else ()
        if issubclass(cls, NodeBase):
            return "node", handle_of(value).arguments
        if issubclass(cls, Source):
            return "source", [value.segment or bytes(value.buffer), *value.referenced]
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
        if issubclass(cls, os.PathLike) and package_of(cls.__module__) == "pathlib":
            return "path", [os.fspath(value)]
        if issubclass(cls, io.IOBase) and (value.closed or not value.readable()):
            return "output", ()
        if issubclass(cls, io.IOBase) and isinstance(getattr(value, "name", None), str):
            with suppress(OSError):  # a pipe, or a file that is being iterated
                return "file", (value.name, value.tell(), tuple(stamp_from(os.fstat(value.fileno()))))
        if cls.__module__ == "multiprocessing.sharedctypes" or hasattr(cls, "_b_base_"):
            return "ctypes", [bytes(value.get_obj() if hasattr(cls, "get_obj") else value)]
        if issubclass(cls, threading.local):
            return name_of(cls), [vars(value)]
        if derives_from(cls, "queue", "Queue"):
            return name_of(cls), [list(value.queue)]
        if cls.__module__ == "multiprocessing.shared_memory":
            return name_of(cls), [np.frombuffer(getattr(value, "shm", value).buf, np.uint8)]
        if cls.__module__ in _CONTROL_MODULES:
            return name_of(cls), [value.is_set()] if cls.__name__ == "Event" else ()
        if package_of(cls.__module__) == "multiprocessing":  # a queue, a pipe, a pool or a manager's proxy
            raise Incomparable(type_text(value))
        if _is_config(value):
            return name_of(cls), _config_parts(value)
        if cls is weakref.ref:
            return cls.__name__, [value()]
        if cls in (MappingProxyType, *_DICT_VIEWS):
            return cls.__name__, value.items() if cls is MappingProxyType else value
        self.packages.add(package_of(cls.__module__))
        if callable(value) and _may_have_hidden_state(cls):  # perhaps a compiled function
            module, name = (str(getattr(value, part, "")) for part in ("__module__", "__name__"))
            self.packages.add(package_of(module))
            if not is_library(module) and dict_of(sys.modules.get(module)).get(name) is value:
                return f"{module}.{name}", _settings_of_compiled(module)
        # `__getstate__` may leave out what the build reads. A library's own attributes are often caches.
        attributes = [] if is_library(cls.__module__) else [cls, attributes_of(value)]
        if attributes and not any(map(_may_have_hidden_state, cls.__mro__[:-1])):
            return "instance", attributes
        try:
            reduce = copyreg.dispatch_table.get(cls)
            reduced = reduce(value) if reduce else value.__reduce_ex__(4)
            if isinstance(reduced, str):
                return name_of(value) + reduced, [getattr(value, "__wrapped__", None), *attributes]
            # The function, its arguments and the state, and then the iterators of list items and dict items.
            return "reduced", [*reduced[:3], *(list(items or ()) for items in reduced[3:5]), *attributes]
        except Exception:
            if not any(map(_may_have_hidden_state, cls.__mro__[:-1])):
                return "instance", [cls, attributes_of(value)]
            raise Incomparable(type_text(value)) from None


def state_of(value: object) -> str:
    """A digest that shows whether a build has changed `value`. To fill an `lru_cache` is no change."""
    try:
        return Fingerprint(reads_memos=False).digest_of(value)
    except Incomparable:
        return ""


@functools.lru_cache(maxsize=4096)
def _digest_of_code(code: CodeType) -> str:
    return Fingerprint().digest_of((repr(body_of(code)), code.co_consts))


def _is_users_function(value: object) -> bool:
    return type(value) is FunctionType and not is_library(value.__globals__.get("__name__"))


def _is_at_its_name(value: Any) -> bool:
    """False for a class that a library made at run time, as `make_dataclass` does, and for a wrapper."""
    if isinstance(value, type):
        return not value.__flags__ & _HEAP_TYPE or value.__module__ not in ("types", "abc")
    return not _is_users_function(vars(value).get("__wrapped__"))


def _may_have_hidden_state(cls: type) -> bool:
    """Whether the class is compiled, so that its attributes do not show all that an instance holds."""
    if cls.__flags__ & (_HEAP_TYPE | _SEALED_TYPE) != _HEAP_TYPE:
        return True
    is_made_in_c = "__new__" in vars(cls) and type(vars(cls)["__new__"]) is not staticmethod
    return is_made_in_c or MethodDescriptorType in map(type, vars(cls).values())


def _settings_of_compiled(module: str) -> list[object]:
    """The simple globals of an extension module. The recorder cannot see which of them its code reads."""
    members = dict_of(sys.modules.get(module))
    if not str(members.get("__file__")).endswith(".so") or is_library(module):
        return []
    return [item for item in members.items() if type(item[1]) in (*_PLAIN, int) and item[0][:2] != "__"]


def _memo_of(function: Any) -> list[object]:
    """The arguments and results that `lru_cache` has stored. It offers no call for them."""
    own = function.__wrapped__, vars(function)
    held = (part for part in gc.get_referents(function) if not any(part is other for other in own))
    return [list(part) if type(part) is dict and function.cache_info().maxsize else part for part in held]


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
                return whole, configs.to_container(config)[key]
        return config[key]
    except Exception as error:  # it is missing or broken, which matters only if the build reads it
        return type(error)


def follow_attributes(value: object, attributes: tuple[str, ...]) -> object:
    """The part of `value` that a chain of attributes reads. Only a config's own code runs."""
    for at, name in enumerate(attributes):
        if isinstance(value, ModuleType):
            if name == "__dict__":
                break
            if name not in vars(value):
                return Absent(value.__name__, attributes[at:])
            value = vars(value)[name]
            continue
        if isinstance(value, type):
            member = next((vars(base)[name] for base in value.__mro__ if name in vars(base)), _MISSING)
            if member is _MISSING or hasattr(type(member), "__get__") or name.startswith("__"):
                break
            value = member
            continue
        inherited = next((vars(base)[name] for base in type(value).__mro__ if name in vars(base)), _MISSING)
        if inherited is _MISSING and _is_config(value) and isinstance(value, Mapping) and name in list(value):
            value = _setting(value, name)
            continue
        if name in _WRITE_ONLY_METHODS and type(value) in (list, set):
            return None
        function = inherited.fget if type(inherited) is property else inherited
        if type(inherited) is not property and name in (own := attributes_of(value)):
            value = own[name]
        elif type(function) is FunctionType and (function is not inherited or _is_users_function(function)):
            return _BoundFunction(function, value)
        elif inherited is _MISSING and not hasattr(type(value), "__getattr__") and attributes_of(value):
            return ...  # it has no such attribute yet
        else:
            break
    return value


def _class_parts(cls: type) -> list[object]:
    parts: list[object] = [type(cls), cls.__bases__, *_settings_of_compiled(str(cls.__module__))]
    members = vars(cls).copy()
    # A class that is written in Rust has its members in another order in each process.
    for name in sorted(members) if _may_have_hidden_state(cls) else members:
        member = members[name]
        if isinstance(member, (staticmethod, classmethod)):
            member = member.__func__
        elif isinstance(member, (property, functools.cached_property)):
            member = member.fget if isinstance(member, property) else member.func
        is_bookkeeping = (name.startswith("_") and name.endswith("_")) or name == "_abc_impl"
        if type(member) is FunctionType and name != "__annotate_func__":
            parts += [name, member]
        elif not is_bookkeeping:
            is_compiled = hasattr(type(member), "__get__") and not dict_of(member)
            parts += [name, None if is_compiled else member]
    return parts
