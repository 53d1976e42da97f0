"""The options of load(), and the formats to which each applies."""

import codecs
from collections.abc import Mapping, Sequence
from string import punctuation
from typing import Any, NamedTuple

from onecopy._files.formats import FORMATS, OBJECT_FORMATS, TABLE_FORMATS, TEXT_FORMATS
from onecopy._util.messages import printable
from onecopy.errors import ArgumentError

_FORMATS_OF_OPTION = {
    "dtype": (*OBJECT_FORMATS, *TABLE_FORMATS),
    "encoding": (*TEXT_FORMATS, "pickle"),
    "blank_lines": ("txt", *TABLE_FORMATS),
    **dict.fromkeys(("sep", "quote", "decimal", "header", "names"), TABLE_FORMATS),
}


class Options(NamedTuple):
    """The keyword arguments of one call of load(). An option that has its default was not given."""

    dtype: Any = None
    trust: bool = False
    format: str | None = None
    encoding: str | None = None
    sep: str | None = None
    decimal: str | None = None
    header: int | None = None
    names: Sequence[str] | None = None
    blank_lines: bool | None = None
    quote: str | None = "auto"

    @property
    def quotation_mark(self) -> str | None:
        return '"' if self.quote == "auto" else self.quote

    def check(self) -> None:
        def require(is_fine: bool, name: str, rule: str) -> None:
            if getattr(self, name) is not None and not is_fine:
                raise ArgumentError(
                    f"{name}={printable(repr(getattr(self, name)))} will not do: it must be {rule}."
                )

        sep, quote, names = self.sep, self.quotation_mark, self.names
        require(isinstance(self.trust, bool), "trust", "True or False")
        require(isinstance(self.blank_lines, bool), "blank_lines", "True, to keep them, or False")
        require(self.format in FORMATS, "format", f"one of {', '.join(FORMATS)}")
        require(_is_encoding(self.encoding), "encoding", 'the name of a text encoding, such as "utf-8"')
        is_mark = isinstance(quote, str) and len(quote) == 1 and quote in punctuation.replace(",", "")
        require(is_mark, "quote", 'one mark of punctuation other than a comma, None or "auto"')
        is_text = isinstance(sep, str) and sep.encode(errors="replace").decode() == sep != ""
        require(is_text and not {*str(sep)} & {quote, "\r", "\n"}, "sep", "text with no line end or quote")
        require(self.decimal in (".", ","), "decimal", '"." or ","')
        require(type(self.header) is int and self.header > 0, "header", "a line's number, counted from 1")
        is_list = isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names)
        are_distinct = is_list and names is not None and 0 < len(set(names)) == len(names)
        require(are_distinct, "names", "a list of different strings")

    def check_for(self, format: str, path: str) -> None:
        """Raise if an option was given that has no meaning for this format."""
        for name, formats in _FORMATS_OF_OPTION.items():
            is_given = self.quote != "auto" if name == "quote" else getattr(self, name) is not None
            if is_given and format not in formats:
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
