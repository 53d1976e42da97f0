"""Classes, functions and dtypes that the format names itself, so that reading them needs no pickle.

The names are part of the format. A file that is not trusted may call only these, and only as listed: a
free choice of arguments or state would let it run code, or loop without end.
"""

import re
import sys
from importlib import import_module
from typing import Any

import numpy as np

from onecopy._format.pytypes.rebuilders import rebuild_subclass, rebuild_tensor
from onecopy._format.wire.tags import BY_NEW, HAS_ITEMS, HAS_PAIRS, STATE_FOR_SETSTATE, STATE_IS_ATTRIBUTES
from onecopy._util.optional import require
from onecopy.errors import DamagedError

# For each: the flags that a call may have, and its arguments' types.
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

_allowed: dict[int, tuple[int, set[str]]] = {}  # by the id of each maker that has been looked up


class Name(str):
    """A constant that is stored as a name of this module's."""


def named(name: str) -> Any:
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
        _allowed[id(found)] = _CALLS[name][0], set(_CALLS[name][1].split())
    return found


def name_of(obj: Any) -> Name | None:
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
    allowed_flags, kinds = _allowed.get(id(make), (-1, set()))
    if allowed_flags < 0 or flags & ~allowed_flags or not all(_kind(part) in kinds for part in arguments):
        raise DamagedError(
            "The shared data is damaged, or makes an object in a way that needs load(..., trust=True)."
        )


def _kind(argument: object) -> str:
    if isinstance(argument, np.dtype):
        return "objects" if argument.hasobject else "dtype"
    return type(argument).__name__


def name_of_dtype(dtype: np.dtype) -> Name | None:
    """None for one that has more to it than a description gives back, such as metadata or titles."""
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
    if dtype.metadata is not None:
        raise ValueError
    if dtype.subdtype is not None:
        return [_describe(dtype.subdtype[0]), list(dtype.subdtype[1])]
    if dtype.names is None or dtype.fields is None:
        return dtype.char if dtype.isbuiltin == 1 else dtype.str  # the letter tells long from long long
    fields = [[name, _describe(dtype.fields[name][0]), dtype.fields[name][1]] for name in dtype.names]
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
