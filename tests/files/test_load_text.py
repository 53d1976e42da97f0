"""load() on lines of text, and the encodings and compressions that all text formats have."""

import bz2
import gzip
import json
import lzma
import random
import re

import pyarrow as pa
import pytest

from helpers.text_files import small_windows

pytestmark = pytest.mark.filterwarnings("error::onecopy.errors.ReadingWarning")

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}
FILES = {  # each with the rows that it gives for a city
    "a.txt": ("{}\n", lambda city: [city]),
    "a.csv": ("n,city\n1,{}\n", lambda city: [{"n": 1, "city": city}]),
    "a.json": ('["{}"]', lambda city: [city]),
    "a.jsonl": ('1\n"{}"\n', lambda city: [1, city]),
}


def test_lines_of_text(read):
    assert read("007\r\n b\x0c\u2028c \r\n\r\n".encode("utf-16"), "a.txt") == ["007", " b\x0c\u2028c "]
    with pytest.warns(UserWarning, match="line 2 is blank"):
        assert read("a\n\nb", "a.txt") == ["a", "b"]
    assert read("a\n\nb\n", "a.txt", blank_lines=True) == ["a", "", "b"]
    assert read("a\n\nb\n", "a.en", format="txt", blank_lines=False) == ["a", "b"]


@pytest.mark.parametrize("seed", range(10))
def test_lines_are_the_same_however_the_text_is_cut(read, seed):
    chance = random.Random(seed)
    text = "".join(chance.choices(["é", "😀", "a" * 90, " " * 90, "\r", "\n", "\r\n"], k=2000)) + "z"
    lines = re.split("\r\n?|\n", text)
    with small_windows(chance.randrange(16, 100)):
        assert read(text, "a.txt", blank_lines=True) == lines
        assert read(text, "b.txt", blank_lines=False) == [line for line in lines if line.strip()]


@pytest.mark.parametrize("name", FILES)
def test_a_legacy_encoding_is_never_assumed_silently(read, name):
    pattern, rows = FILES[name]
    with pytest.warns(UserWarning, match="Windows-1252 was assumed.*encoding="):
        assert read(pattern.format("Besançon").encode("cp1252"), name) == rows("Besançon")
    polish = pattern.format("Łódź").encode("cp1250")
    with pytest.warns(UserWarning, match="encoding="):
        read(polish, name)
    assert read(polish, name, encoding="cp1250") == rows("Łódź")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    ("city", "encoding"), [("Москва", "cp1251"), ("東京都", "shift_jis"), ("北京", "gbk")]
)
def test_other_scripts_need_their_encoding(read, name, city, encoding):
    pattern, rows = FILES[name]
    with pytest.raises(ValueError, match=r"line \d: .*encoding="):
        read(pattern.format(city).encode(encoding), name)
    assert read(pattern.format(city).encode(encoding), name, encoding=encoding) == rows(city)


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_needs_no_option(read, name, encoding):
    pattern, rows = FILES[name]
    assert read(pattern.format("Lodź😀").encode(encoding), name) == rows("Lodź😀")


def test_an_accent_far_into_a_windows_file(read):
    with pytest.warns(UserWarning, match="encoding="):
        rows = read(("plain\n" * 1_000_000 + "„groß“").encode("cp1252"), "a.txt")
    assert (len(rows), rows[-1]) == (1_000_001, "„groß“")
    with pytest.raises(ValueError, match=r"line 100002: .*encoding="):
        read(("é\n" + "plain\n" * 100_000).encode() + b"caf\xe9", "a.txt")


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_compressed_files(read, extension):
    compress = COMPRESSORS[extension]
    for name, (pattern, rows) in FILES.items():
        assert read(compress(pattern.format("Łódź").encode()), f"{name}.{extension}") == rows("Łódź")
    lines = [{"id": i, "text": f"line {i}"} for i in range(50_000)]
    part = compress("".join(json.dumps(line) + "\n" for line in lines).encode())
    assert read(2 * part, f"pasted.jsonl.{extension}") == 2 * lines
    assert read(part, "no_extension", format="jsonl") == lines
    for content in part[:-9], part[: len(part) // 2], part + part[:40]:
        with pytest.raises(ValueError, match=rf"cut\.jsonl\.{extension}: .*damaged or cut short"):
            read(content, f"cut.jsonl.{extension}")


@pytest.mark.parametrize("extension", ["bz2", "xz"])
def test_no_stream_of_several_is_lost(read, extension):
    stream = COMPRESSORS[extension](b"1\n" * 100)
    assert read(stream + bytes(4) + stream + bytes(1 << 17), f"a.jsonl.{extension}") == [1] * 200
    for damaged in b"?" + stream[1:], stream[:20] + b"?" + stream[21:], stream[:-3]:
        with pytest.raises(ValueError, match="damaged or cut short"):
            read(stream + damaged, f"a.jsonl.{extension}")
