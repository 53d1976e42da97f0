"""The public load() and save(). They import the modules that do the work late, so a worker never has to."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from onecopy._util.public_names import public_in

_Path = str | bytes | os.PathLike[str]


@public_in("onecopy")
def load(
    path_or_paths: _Path | Iterable[_Path],
    *,
    dtype: Any = None,
    trust: bool = False,
    format: str | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    quote: str | None = "auto",
    decimal: str | None = None,
    header: int | None = None,
    names: Sequence[str] | None = None,
    blank_lines: bool | None = None,
    exact: bool | None = None,
) -> Any:
    """Stream a file into shared memory, once per machine. Several files, or a folder's, are joined.

    It reads JSON, JSON Lines, CSV, TSV, text, Parquet, Arrow, .npy, .npz, HDF5, safetensors, .pt, pickles and
    what `save` wrote. `dtype` converts arrays on the way, and a torch dtype gives tensors. `trust` allows
    files that name arbitrary classes, and so can run code. The other options settle what a file leaves open,
    and a message names the one that is needed. `exact` is as for `share`: True makes edits stick.

    >>> _ = open("labels.csv", "w").write("id,label\\n007,3\\n")
    >>> load("labels.csv")[0]
    {'id': '007', 'label': 3}
    """
    from onecopy._files.load import load_files
    from onecopy._files.options import Options

    options = Options(dtype, trust, format, encoding, sep, decimal, header, names, blank_lines, quote)
    return load_files(path_or_paths, options, exact, sys._getframe(1))


@public_in("onecopy")
def save(obj: Any, path: _Path) -> None:
    """Write `obj`, shared or not, in a form that `load` maps at once. An earlier file stays whole until then.

    >>> save({"labels": [3, 1, 4]}, "labels.onecopy")
    >>> load("labels.onecopy")["labels"][2]
    4
    """
    from onecopy._files.save import save_file

    save_file(obj, os.fsdecode(path))
