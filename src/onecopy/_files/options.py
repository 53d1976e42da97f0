"""The options of load(), and the formats to which each applies."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from onecopy._util.messages import printable
from onecopy.errors import ArgumentError

ARRAY_FORMATS = ("npy", "npz", "safetensors", "pt", "onecopy")
TABLE_FORMATS = ("csv", "tsv")
TEXT_FORMATS = ("json", "jsonl", "txt", *TABLE_FORMATS)
FORMATS = (*TEXT_FORMATS, "parquet", *ARRAY_FORMATS)

_FORMATS_OF_OPTION = {
    "dtype": (*ARRAY_FORMATS, *TABLE_FORMATS),
    "encoding": TEXT_FORMATS,
    "blank_lines": ("txt", *TABLE_FORMATS),
    **dict.fromkeys(("sep", "decimal", "header", "names"), TABLE_FORMATS),
}


class Options(NamedTuple):
    """The keyword arguments of one call of load(). None means that an option was not given."""

    dtype: Any = None
    trust: bool = False
    format: str | None = None
    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    header: int | None = None
    names: Sequence[str] | None = None
    blank_lines: bool | None = None

    def check(self) -> None:
        def require(is_fine: bool, name: str, rule: str) -> None:
            if getattr(self, name) is not None and not is_fine:
                raise ArgumentError(
                    f"{name}={printable(repr(getattr(self, name)))} will not do: it must be {rule}."
                )

        sep, names = self.sep, self.names
        require(isinstance(self.trust, bool), "trust", "True or False")
        require(isinstance(self.blank_lines, bool), "blank_lines", "True, to keep them, or False")
        require(self.format in FORMATS, "format", f"one of {', '.join(FORMATS)}")
        require(_is_encoding(self.encoding), "encoding", 'the name of a text encoding, such as "utf-8"')
        require(isinstance(sep, str) and len(sep) == 1 and sep not in '"\r\n', "sep", "one character")
        require(self.decimal in (".", ","), "decimal", '"." or ","')
        require(type(self.header) is int and self.header > 0, "header", "a line's number, counted from 1")
        is_list = isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names)
        are_distinct = is_list and names is not None and 0 < len(set(names)) == len(names)
        require(are_distinct, "names", "a list of different strings")

    def check_for(self, format: str, path: str) -> None:
        """Raise if an option was given that has no meaning for this format."""
        for name, formats in _FORMATS_OF_OPTION.items():
            if getattr(self, name) is not None and format not in formats:
                raise ArgumentError(
                    f"{name}= has no meaning for {printable(path)}, which is read as {format}. "
                    f"It applies to {', '.join(formats)}."
                )

    def identity(self) -> str:
        """Text that is the same in all processes that gave equivalent options, for the segment's key."""
        names = None if self.names is None else list(self.names)
        return ascii(self._replace(dtype=_dtype_identity(self.dtype), names=names))


def _dtype_identity(dtype: object) -> object:
    if isinstance(dtype, Mapping):
        return sorted((repr(name), _dtype_identity(value)) for name, value in dtype.items())
    if dtype is None or type(dtype).__module__ == "torch":
        return dtype
    import numpy as np

    try:
        return np.dtype(dtype)  # type: ignore[call-overload]
    except (TypeError, ValueError):
        raise ArgumentError(
            f"dtype={printable(repr(dtype))} will not do: it must be a NumPy or torch dtype, or a dict of "
            "names to dtypes."
        ) from None


def _is_encoding(name: object) -> bool:
    try:
        "".encode(codecs.lookup(name).name)  # type: ignore[arg-type]
    except (LookupError, TypeError, ValueError):
        return False
    return True
