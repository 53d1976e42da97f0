"""`onecopy pack` and `onecopy info`."""

import argparse
import os
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from onecopy._files.api import load, save
from onecopy._files.formats import FORMATS
from onecopy._files.options import Options
from onecopy._files.readers.native import foreign_names, open_store
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.pytypes.shared_object import Collection
from onecopy._format.wire.tags import MAGIC_BYTES
from onecopy._util.messages import item_step, printable, size_text, type_text
from onecopy._util.optional import require
from onecopy.errors import ArgumentError

_MOST_MEMBERS = 12


def add_commands(commands: Any) -> None:
    about = "Convert data files to one that onecopy.load() maps at once. The options are load()'s."
    parser = commands.add_parser("pack", help=about, description=about)
    parser.set_defaults(run=pack)
    parser.add_argument("inputs", nargs="+", metavar="IN", help="several, or a folder's, are joined in order")
    parser.add_argument("output", metavar="OUT")
    parser.add_argument("--dtype", help="such as float32, torch.bfloat16 or, for CSV, str")
    parser.add_argument("--format", choices=FORMATS)
    parser.add_argument("--encoding")
    parser.add_argument("--sep", type=lambda text: "\t" if text == r"\t" else text)
    parser.add_argument(
        "--quote", default="auto", type=lambda text: None if text == "none" else text, help="or none"
    )
    parser.add_argument("--decimal")
    parser.add_argument("--header", type=int, metavar="LINE")
    parser.add_argument("--names", type=lambda text: text.split(","), metavar="A,B,C")
    parser.add_argument("--blank-lines", action=argparse.BooleanOptionalAction, help="keep them, in text")
    parser.add_argument("--trust", action="store_true", help="allow a file that can run code")

    about = "Describe a file that onecopy saved. It runs no code from the file."
    parser = commands.add_parser("info", help=about, description=about)
    parser.set_defaults(run=info)
    parser.add_argument("file")
    parser.add_argument("--verify", action="store_true", help="read it all, and check its checksum")


def _dtype(name: str | None) -> Any:
    if name is not None and name.startswith("torch."):
        return getattr(require("torch", f"The dtype {printable(name)}"), name.removeprefix("torch."), name)
    return {"str": str, "int": int, "float": float, "bool": bool}.get(str(name), name)


def pack(options: argparse.Namespace) -> int:
    # `onecopy pack *.jsonl` with OUT forgotten must not overwrite the last of them.
    if os.path.isfile(options.output) and os.path.getsize(options.output):
        with open(options.output, "rb") as file:
            if file.read(len(MAGIC_BYTES)) != MAGIC_BYTES:
                raise ArgumentError(
                    f"{printable(options.output)} exists, and is not a file that onecopy saved. "
                    "Name another OUT, or remove it first."
                )
    given = {name: getattr(options, name) for name in Options._fields} | {"dtype": _dtype(options.dtype)}
    data = load(options.inputs if len(options.inputs) > 1 else options.inputs[0], **given)
    save(data, options.output)
    print(f"{printable(options.output)}: {_summary(data)}, {size_text(os.path.getsize(options.output))}")
    return 0


def _summary(value: Any) -> str:
    if isinstance(value, (SharedList, list, tuple, Mapping)):
        kind = value._type().__name__ if isinstance(value, Collection) else type_text(value)
        noun = "item" if len(value) == 1 else "items"
        return f"{kind} of {len(value):,} {noun}"
    if hasattr(value, "shape"):
        return f"{type_text(value)} of shape {tuple(value.shape)}, {printable(str(value.dtype))}"
    return type_text(value)


def info(options: argparse.Namespace) -> int:
    if not os.path.isfile(options.file):
        raise ArgumentError(f"{printable(options.file)} is not a file.")
    store = open_store(options.file, untrusted=True, verify=options.verify)
    size = size_text(os.path.getsize(options.file))
    print(f"{printable(options.file)}: onecopy format {store.version}, {size}")
    if names := foreign_names(store):
        print(f"Needs trust=True, because it names: {', '.join(names)}")
    else:
        try:
            _print_contents(store.root())
        except ModuleNotFoundError as error:
            print(f"Its contents need {error.name}.", file=sys.stderr)
    print("The checksum matches." if options.verify else "Add --verify to check all its bytes.")
    return 0


def _print_contents(root: Any) -> None:
    print(f"Holds: {_summary(root)}")
    members: Iterable[tuple[Any, Any]] = ()
    if isinstance(root, Mapping):
        members = root.items()
    elif isinstance(root, SharedList):
        members = enumerate(root[:1])
    for key, value in islice(members, _MOST_MEMBERS):
        print(f"  {item_step(key)}: {_summary(value)}")
