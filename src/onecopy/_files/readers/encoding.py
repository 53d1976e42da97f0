"""A file's text, in blocks or lines, whichever common encoding it was saved in."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain

from onecopy._files.input_file import InputFile

_BLOCK = 1 << 18
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_WESTERN = "windows-1252"
# Sequences that are common in UTF-8 and nonsense in Windows-1252.
_UTF8_LETTER = re.compile(
    rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|[\xe2-\xec][\x80-\xbf]{2}|\xf0\x9f[\x80-\xbf]{2}"
)
_OTHER_SCRIPT = re.compile(rb"[\x80-\xff]{4}")
_IN_A_WORD = re.compile(rb"[A-Za-z0-9 ][\x80-\xff]|[\x80-\xff][A-Za-z0-9 ]")
_ADVICE = 'Pass encoding=, such as "utf-8", "cp1252", "cp1251", "gbk" or "shift_jis".'


def _encoding_by_start(start: bytes) -> str | None:
    """The encoding that a file's first bytes show, if they show one."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    # Without a mark, the zero bytes of ASCII characters give UTF-16 and UTF-32 away.
    zeros = "".join("x" if byte else "0" for byte in start[:4])
    if zeros in ("x000", "000x"):
        return "utf-32-le" if zeros == "x000" else "utf-32-be"
    if zeros[:2] in ("x0", "0x"):
        return "utf-16-le" if zeros[:2] == "x0" else "utf-16-be"
    return None


class _Decoder:
    """Decodes a file block by block, and guesses its encoding if none is known.

    The guess stays open while all is ASCII. The first block with more decides, and the rest must agree.
    """

    def __init__(self, file: InputFile, start: bytes) -> None:
        self._file = file
        self._line = 1
        self._is_guessed = False
        self._choose(file.options.encoding or _encoding_by_start(start))

    def _choose(self, encoding: str | None) -> None:
        self._encoding = encoding
        # json.load lets lone surrogates pass too.
        errors = "surrogatepass" if self._file.format in ("json", "jsonl") else "strict"
        self._decoder = codecs.getincrementaldecoder(encoding or "utf-8")(errors)

    def decode(self, block: bytes) -> str:
        try:
            text = self._decode(block)
        except UnicodeDecodeError as error:
            encoding = error.encoding.replace("charmap", "latin-1")
            line = self._line + error.object[: error.start].decode(encoding, "replace").count("\n")
            raise self._file.error(
                f"the byte 0x{error.object[error.start]:02X} is not {self._encoding or 'utf-8'} text. "
                f"{_ADVICE}",
                line,
            ) from None
        except UnicodeError as error:
            raise self._file.error(
                f"it is not {self._encoding} text ({error}). {_ADVICE}", self._line
            ) from None
        if (at := text.find("\0")) >= 0 and not self._file.options.encoding:
            raise self._file.error(
                "it has a zero byte, so it is not text in a common encoding. Pass format= or encoding=.",
                self._line + text.count("\n", 0, at),
            )
        self._line += text.count("\n")
        return text

    def _decode(self, block: bytes) -> str:
        if self._encoding is None:
            pending, _ = self._decoder.getstate()
            data = pending + block
            try:
                text = self._decoder.decode(block, not block)
            except UnicodeDecodeError:
                if self._file.format == "json" and not _IN_A_WORD.search(data):
                    raise  # a stray byte, which json.load refuses too
                self._choose(_WESTERN)
                self._is_guessed, block = True, data
            else:
                if not text.isascii():
                    self._encoding = "utf-8"
                return text
        if self._is_guessed and not block.isascii():
            for pattern, cause in (
                (_UTF8_LETTER, "it mixes UTF-8 with"),
                (_OTHER_SCRIPT, "it is neither UTF-8 nor"),
            ):
                if found := pattern.search(block):
                    line = self._line + block.count(b"\n", 0, found.start())
                    raise self._file.error(
                        f"{cause} Windows-1252, or is in another encoding. {_ADVICE}", line
                    )
        return self._decoder.decode(block, not block)


def blocks(file: InputFile) -> Iterator[str]:
    """The file's text in blocks, none of which is empty. A byte order mark is left out."""
    with file.open() as stream:
        block = stream.read(_BLOCK)
        decoder = _Decoder(file, block)
        text = decoder.decode(block).removeprefix("\ufeff")
        while True:
            if text:
                yield text
            if not block:
                break
            block = stream.read(_BLOCK)
            text = decoder.decode(block)  # the empty block at the end flushes the decoder


def line_batches(file: InputFile, keep_ends: bool = False) -> Iterator[list[str]]:
    """The file's lines, in lists. A line ends at LF, CRLF or CR, and nowhere else."""
    unfinished: list[str] = []
    for block in chain(blocks(file), [""]):
        # A final CR may be the first half of CRLF.
        end = max(block.rfind("\n"), block.rfind("\r", 0, -1)) + 1
        if end or not block:
            text = "".join([*unfinished, block[:end]])
            unfinished.clear()
            if keep_ends:
                yield list(io.StringIO(text, newline=""))
            elif text:
                if "\r" in text:
                    text = text.replace("\r\n", "\n").replace("\r", "\n")
                yield text.removesuffix("\n").split("\n")
        unfinished.append(block[end:])
