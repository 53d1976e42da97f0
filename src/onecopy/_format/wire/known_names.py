"""Classes, functions and dtypes that the format names itself, so that reading them needs no pickle.

The names are part of the format. A file that is not trusted may call only these, and only as listed: a
free choice of arguments or state would let it run code, or loop without end.
"""

import re
import sys
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes.rebuilders import rebuild_subclass, rebuild_tensor
from onecopy._format.wire.tags import BY_NEW, HAS_ITEMS, HAS_PAIRS, STATE_FOR_SETSTATE, STATE_IS_ATTRIBUTES
from onecopy._util.optional import require
from onecopy.errors import DamagedError

# For each callable: the REDUCED flags that a call may have, and the type names of its arguments.
_CALLS = {
    "builtins.bytearray": (0, "bytes"),
    "builtins.complex": (0, "float"),
    "builtins.range": (0, "int"),
    "builtins.slice": (0, "int float str NoneType"),
    "collections.Counter": (0, "dict"),
    "collections.OrderedDict": (HAS_PAIRS | STATE_IS_ATTRIBUTES, ""),
    "collections.defaultdict": (HAS_PAIRS, "type NoneType"),
    "collections.deque": (HAS_ITEMS, "tuple int"),
    "datetime.date": (0, "bytes"),
    "datetime.datetime": (0, "bytes timezone"),
    "datetime.time": (0, "bytes timezone"),
    "datetime.timedelta": (0, "int"),
    "datetime.timezone": (0, "timedelta str"),
    "decimal.Decimal": (0, "str"),
    "pathlib.PosixPath": (0, "str"),
    "pathlib.PurePosixPath": (0, "str"),
    "pathlib.PureWindowsPath": (0, "str"),
    "types.SimpleNamespace": (STATE_IS_ATTRIBUTES, ""),
    "uuid.UUID": (BY_NEW | STATE_FOR_SETSTATE, ""),
    "numpy.scalar": (0, "dtype bytes"),
    "onecopy.dress_tensor": (0, "ndarray dict NoneType dtype _TensorMeta _ParameterMeta bool"),
}
_TORCH_DTYPES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 bfloat16 float16 float32 float64 complex32 "
    "complex64 complex128 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"
)
_OWN_FUNCTIONS = {"onecopy.dress_tensor": rebuild_tensor, "onecopy.dress_subclass": rebuild_subclass}
_NAMES = {
    *_CALLS,
    *(
        f"builtins.{name}"
        for name in ("bool", "bytes", "dict", "float", "int", "list", "set", "str", "tuple")
    ),
    *(f"torch.{name}" for name in (*_TORCH_DTYPES.split(), "Tensor", "Parameter")),
    *_OWN_FUNCTIONS,
}
_MODULES = {"torch.Parameter": "torch.nn"}
_DTYPE = "dtype:"


class _CallRule(NamedTuple):
    """How an untrusted file may call one of the `_CALLS`."""

    flags: int
    argument_kinds: set[str]


_call_rules: dict[int, _CallRule] = {}  # by the id of each callable that `named` has looked up


class Name(str):
    """A known name. The type tells it from a string constant, so that it is stored as KNOWN."""


def named(name: str) -> Any:
    """The class, function or dtype that a KNOWN constant names."""
    if name.startswith(_DTYPE):
        text = name.removeprefix(_DTYPE)
        return _dtype_from(import_module("json").loads(text) if text.startswith(("{", "[")) else text)
    if name not in _NAMES:
        raise DamagedError(
            f"The shared data is damaged: it names {name[:80]!r}, which onecopy does not know."
        )
    library, _, attribute = name.partition(".")
    if name == "numpy.scalar":
        found = np.float32().__reduce__()[0]  # its module differs between versions
    elif name in _OWN_FUNCTIONS:
        found = _OWN_FUNCTIONS[name]
    else:
        found = getattr(require(_MODULES.get(name, library), "This data"), attribute)
    if name in _CALLS:
        flags, argument_kinds = _CALLS[name]
        _call_rules[id(found)] = _CallRule(flags, set(argument_kinds.split()))
    return found


def name_of(obj: Any) -> Name | None:
    """The known name of a class, a function or a torch dtype. None if it has none."""
    for name, function in _OWN_FUNCTIONS.items():
        if obj is function:
            return Name(name)
    if type(obj) is getattr(sys.modules.get("torch"), "dtype", None):
        name = str(obj)
    else:
        library = str(getattr(obj, "__module__", "")).partition(".")[0]
        name = f"{library}.{getattr(obj, '__name__', '')}"
    return Name(name) if name in _NAMES and named(name) is obj else None


def check_call(make: object, arguments: tuple[Any, ...], flags: int) -> None:
    """Raise unless an untrusted file may make this call."""
    rule = _call_rules.get(id(make))
    if (
        rule is None
        or flags & ~rule.flags
        or any(_kind(part) not in rule.argument_kinds for part in arguments)
    ):
        raise DamagedError(
            "The shared data is damaged, or makes an object in a way that needs load(..., trust=True)."
        )


def _kind(argument: object) -> str:
    if isinstance(argument, np.dtype):
        return "objects" if argument.hasobject else "dtype"
    return type(argument).__name__


def name_of_dtype(dtype: np.dtype) -> Name | None:
    """The dtype's description as a name. None if that would lose something, such as metadata or titles."""
    try:
        described = _describe(dtype)
        if repr(_dtype_from(described)) != repr(dtype):
            return None
    except (TypeError, ValueError):
        return None
    return Name(
        _DTYPE + (described if isinstance(described, str) else import_module("json").dumps(described))
    )


def _describe(dtype: np.dtype) -> Any:
    """The dtype as JSON data: a code, [element, shape] for a subarray, or a dict for a structure."""
    if dtype.metadata is not None:
        raise ValueError
    if dtype.subdtype is not None:
        element, shape = dtype.subdtype
        return [_describe(element), list(shape)]
    if dtype.names is None or dtype.fields is None:
        return dtype.char if dtype.isbuiltin == 1 else dtype.str  # the letter tells long from long long
    fields = []
    for name in dtype.names:
        field_dtype, offset = dtype.fields[name][:2]
        fields.append([name, _describe(field_dtype), offset])
    return {"fields": fields, "size": dtype.itemsize, "aligned": dtype.isalignedstruct}


def _dtype_from(described: Any) -> Any:
    if isinstance(described, list):
        return np.dtype((_dtype_from(described[0]), tuple(described[1])))
    if isinstance(described, dict):
        fields = described["fields"]
        layout: Any = {
            "names": [name for name, _, _ in fields],
            "formats": [_dtype_from(kind) for _, kind, _ in fields],
            "offsets": [offset for _, _, offset in fields],
            "itemsize": described["size"],
        }
        return np.dtype(layout, align=bool(described["aligned"]))
    if not re.fullmatch(r"[<>|]?[?A-Za-z]\d*(\[\w+\])?", described):
        raise ValueError(f"{described[:40]!r} is not a dtype")
    return np.dtype(described)
