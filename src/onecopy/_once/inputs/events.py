"""What each audit event, and each call of a few known functions, says about a build's inputs."""

import os
import random
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from types import CodeType, FrameType, ModuleType
from typing import Any

import numpy as np

from onecopy._once.inputs.libraries import is_library
from onecopy._once.inputs.record import ENVIRONMENT, GENERATOR, PROCESS, VARIABLE
from onecopy._once.inputs.variables import Variable
from onecopy._util.bytecode import names_in

Note = tuple[Any, ...]  # the name of one of the recorder's `note_` methods, and its arguments
_Notes = Callable[..., Iterator[Note]]

_UNSEEDED = "doubt", "it draws from an unseeded generator"
_COMMAND_LINE = "variable", Variable("sys", None, ("argv",))


def _always(*notes: Note) -> _Notes:
    return lambda *arguments: iter(notes)


def _file(action: str, path: Any) -> Iterator[Note]:
    if isinstance(path, (str, bytes, os.PathLike)) and "\0" not in (text := os.fsdecode(path)):
        yield "file", action, text


def _open(path: Any, mode: object, flags: int) -> Iterator[Note]:
    if flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
        yield from _file("read", path)
        yield from _file("open", path)
    if flags & os.O_ACCMODE != os.O_RDONLY and flags & os.O_TMPFILE != os.O_TMPFILE:
        yield from _file("append" if flags & os.O_APPEND else "write", path)


def _list(path: Any) -> Iterator[Note]:
    return _file("list", os.readlink(f"/proc/self/fd/{path}") if type(path) is int else path or ".")


def _make_folder(path: Any, *rest: object) -> Iterator[Note]:
    return _file("look" if os.path.exists(path) else "write", path)


def _connect_to_database(path: Any) -> Iterator[Note]:
    name = os.fsdecode(path)
    if name.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        name = unquote(urlsplit(name).path)
    yield "file", "read", name
    yield "file", "name", f"{name}-wal"


# A new program may read any of what it inherits.
_new_program = _always(("doubt", "it starts a child process"), ("state", ENVIRONMENT))

EVENTS: dict[str, _Notes] = {
    "open": _open,
    "sqlite3.connect": _connect_to_database,
    "pickle.find_class": lambda module, name: iter(
        [("variable", Variable(module, None, (*name.split("."),)))]
    ),
    "os.mkdir": _make_folder,
    "os.remove": lambda path, *rest: _file("write", path),
    "os.chdir": lambda path: iter([("move", os.getpid())]),
    "builtins.input": _always(("obstacle", "it asks for input")),
    "sys.setprofile": _always(("obstacle", "it starts a profiler, which hides what it reads")),
    **dict.fromkeys(("os.listdir", "os.scandir"), _list),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink"), lambda old, new, *rest: _file("write", new)),
    **dict.fromkeys(("os.fork", "os.forkpty"), _always(("fork",))),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"), _new_program),
    **dict.fromkeys(
        ("socket.connect", "socket.bind", "socket.sendto"), _always(("doubt", "it uses a socket"))
    ),
    **dict.fromkeys(("ctypes.dlopen", "ctypes.dlsym"), _always(("doubt", "it uses ctypes"))),
    # The recorder raises these itself.
    **dict.fromkeys(("os.stat", "os.access"), lambda path: _file("look", path)),
    **dict.fromkeys(("os.lstat", "os.readlink"), lambda path: _file("look_at_link", path)),
    "numpy.random.seed": lambda seed: iter([("seed", "numpy"), *([_UNSEEDED] if seed is None else [])]),
    "onecopy.once_as": _always(("doubt", "it calls once_as()")),
    "numpy.random.get_state": _always(("state", GENERATOR + "numpy")),
}


def unaudited_calls() -> list[tuple[ModuleType, str, Note]]:
    """The compiled functions that the recorder wraps, each with what to assume of an unseen call."""
    return [
        *((os, name, ("doubt", f"it calls {name}()")) for name in ("stat", "lstat", "readlink", "access")),
        *((np.random, name, ("state", GENERATOR + "numpy")) for name in ("seed", "get_state")),
    ]


def doubts_of(code: CodeType) -> Iterator[Note]:
    """A doubt if the user's code names a way of reading that nothing reports."""
    for names in {"from_file"}, {"scandir", "stat"}, {"getmtime"}, {"st_mtime"}:
        if names <= names_in(code):
            yield "doubt", f"it uses {min(names)}"


def _is_global_generator(frame: FrameType) -> bool:
    return frame.f_locals["self"] is getattr(random.seed, "__self__", None)


def _seed(frame: FrameType) -> Iterator[Note]:
    if frame.f_locals.get("a") is None:
        yield _UNSEEDED
    if _is_global_generator(frame):
        yield "seed", "random"


def _get_state(frame: FrameType) -> Iterator[Note]:
    if _is_global_generator(frame):
        yield "state", GENERATOR + "random"


def _is_called_by_user(frame: FrameType) -> bool:
    return frame.f_back is not None and not is_library(frame.f_back.f_globals.get("__name__"))


def _ask_for_process(frame: FrameType) -> Iterator[Note]:
    if _is_called_by_user(frame):
        yield "state", PROCESS


def _import_module(frame: FrameType) -> Iterator[Note]:
    with suppress(ImportError):
        if _is_called_by_user(frame):
            yield (
                "variable",
                Variable(resolve_name(frame.f_locals["name"], frame.f_locals["package"]), None, ()),
            )


def _reads(parameter: str, action: str = "read") -> _Notes:
    return lambda frame: _file(action, frame.f_locals.get(parameter))


# By module and function. Each is given the frame of the call. Probe.NOTED_CALLS
CALLS: dict[tuple[str, str], _Notes] = {
    ("os", "__getitem__"): lambda frame: iter([("state", VARIABLE + os.fsdecode(frame.f_locals["key"]))]),
    ("os", "__iter__"): _always(("state", ENVIRONMENT)),
    ("os", "__len__"): _always(("state", ENVIRONMENT)),
    ("os", "__repr__"): _always(("state", ENVIRONMENT)),
    ("argparse", "parse_known_args"): _always(_COMMAND_LINE),
    ("importlib", "import_module"): _import_module,
    ("threading", "start"): lambda frame: iter([("thread", frame.f_locals["self"])]),
    ("multiprocessing.spawn", "get_preparation_data"): lambda frame: iter([*_new_program(), _COMMAND_LINE]),
    ("multiprocessing.process", "current_process"): _ask_for_process,
    ("torch.utils.data._utils.worker", "get_worker_info"): _ask_for_process,
    ("torch.cuda", "current_device"): _ask_for_process,
    ("random", "seed"): _seed,
    ("random", "getstate"): _get_state,
    ("random", "getrandbits"): _always(_UNSEEDED),  # SystemRandom's, which also seeds NumPy's generators
    ("random", "random"): _always(_UNSEEDED),
    ("torch.random", "seed"): _always(_UNSEEDED),
    ("torch.random", "manual_seed"): _always(("seed", "torch")),
    ("torch.random", "get_rng_state"): _always(("state", GENERATOR + "torch")),
    ("torch.random", "initial_seed"): _always(("state", GENERATOR + "torch")),
    ("pathlib", "stat"): _reads("self", "look"),  # Python 3.10 has kept the original `os.stat`
    ("h5py._hl.files", "make_fid"): _reads("name"),
    ("pyarrow.parquet.core", "read_table"): _reads("source"),
    ("torchvision.io.image", "read_file"): _reads("path"),
}

# What these read does not reach the result. A module counts by its variables, however it was imported.
SKIPPED_CALLS = {
    ("importlib._bootstrap", "_find_and_load"),
    ("_frozen_importlib", "_find_and_load"),
    ("onecopy._share.share", "share_object"),
    ("tempfile", "_get_default_tempdir"),
    ("tempfile", "rng"),
    ("multiprocessing.synchronize", "__init__"),  # draws a name for a lock, in code that joblib replaces
    ("logging", "handle"),
    ("urllib.request", "getproxies_environment"),
}
SKIPPED_MODULES = re.compile(r"linecache$|onecopy\._shm\.|onecopy\._os\.(?!file_stamps)")
