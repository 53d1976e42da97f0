"""A file's text as UTF-8, whichever encoding it was saved in."""

import codecs
import json
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from onecopy._files.input_file import InputFile

_BLOCK = 1 << 18
_LEGACY = "windows-1252"
# What Western text does not have: the commonest letters of UTF-8, and whole words outside ASCII.
_NOT_WESTERN = re.compile(
    rb"[\x80-\xff](?:(?<=[\xc2-\xc5\xce-\xd1])[\x80-\xbf]|(?<=[\xe2-\xec])[\x80-\xbf]{2}|[\x80-\xff]{3})"
)
_ADVICE = 'Pass encoding=, such as "utf-8", "cp1252", "cp1250", "cp1251", "gbk" or "shift_jis".'


class Utf8Stream:
    """Reads UTF-8 as it lies, for the parsers to check, and any other encoding through its codec."""

    def __init__(self, file: InputFile, stream: BinaryIO) -> None:
        self._stream, self._ahead = stream, stream.read(4)
        self.encoding = file.encoding or file.options.encoding or json.detect_encoding(self._ahead)
        self._recoded: Iterator[bytes] | None = None
        if file.encoding or not codecs.lookup(self.encoding).name.startswith("utf-8"):
            self._recoded, self._ahead = _recoded(file, self._ahead, stream, self.encoding), b""
        self._ahead = self.read(4).removeprefix(codecs.BOM_UTF8) + self._ahead

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, and none only at the end."""
        if not self._ahead and self._recoded is None:
            return self._stream.read(size)
        while self._recoded and len(self._ahead) < min(size, 4) and (more := next(self._recoded, b"")):
            self._ahead += more
        part, self._ahead = self._ahead[:size], self._ahead[size:]
        return part


def _recoded(file: InputFile, start: bytes, stream: BinaryIO, encoding: str) -> Iterator[bytes]:
    errors = "surrogatepass" if file.format in ("json", "jsonl") else "strict"  # as in json.load
    decoder, line = codecs.getincrementaldecoder(encoding)(errors), 1
    try:
        while True:
            block, start = start + stream.read(_BLOCK), b""
            if text := decoder.decode(block, not block):
                line += text.count("\n")
                yield text.encode("utf-8", "surrogatepass")
            if not block:
                return
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        cause = f"the byte 0x{error.object[error.start]:02X} is not {encoding} text."
        raise file.error(f"{cause} {_ADVICE}", line) from None
    except UnicodeError as error:
        raise file.error(f"it is not {encoding} text ({error}). {_ADVICE}", line) from None


def assume_legacy(file: InputFile) -> None:
    """For a file that a parser found not to be UTF-8: choose Windows-1252 and warn, if it can be that."""
    with file.open() as stream:
        # From now on it is read through its codec, which finds the line of a fault.
        file.encoding = Utf8Stream(file, stream).encoding
    if file.encoding != "utf-8" or file.options.encoding:
        return
    with file.open() as stream:
        if not any(map(_NOT_WESTERN.search, iter(partial(stream.read, _BLOCK), b""))):
            file.encoding = _LEGACY
            file.warn(f"it is not UTF-8, so Windows-1252 was assumed, which garbles other text. {_ADVICE}")
