"""load() on files that are rewritten through a shared mapping, which their dates may not show."""

import mmap
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from helpers.memory import held
from helpers.processes import environment, run_python
from onecopy import load
from onecopy._files.readers import txt
from onecopy._os import file_stamps
from onecopy.errors import BadFileError

WRITER = """
import mmap, sys
with open(sys.argv[1], "r+b") as file:
    view = mmap.mmap(file.fileno(), 0)
for word in sys.stdin:
    view[:3] = word[:3].encode()
    print(flush=True)
"""
RANK = """
import sys, onecopy
from helpers.memory import held
rows = onecopy.load(sys.argv[1])
print(rows[0], *(entry.split()[2] for entry in held() if entry.startswith("fd ") and "result" in entry))
"""


@pytest.fixture(params=["temp folder", "tmpfs"])
def folder(request, tmp_path):
    if request.param == "temp folder":
        yield tmp_path
        return
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        yield Path(name)


@pytest.fixture
def words(folder):
    (folder / "words.txt").write_text("ant\n" * 5000)
    return folder / "words.txt"


@contextmanager
def mapped(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[0]  # on tmpfs, a read makes the page writable without a new date
        yield view


def results():
    return {entry.split()[2] for entry in held() if entry.startswith("fd ") and "result" in entry}


@pytest.mark.parametrize(
    ("name", "text"), [("a.txt", "1\n"), ("a.json", "[1]"), ("a.jsonl", "[1]\n"), ("a.csv", "x,y\n1,2\n")]
)
def test_each_write_gives_a_new_result(folder, name, text):
    (path := folder / name).write_text(text)
    kept = []
    with mapped(path) as view:
        for digit in "789":
            view[text.index("1")] = ord(digit)
            kept.append(load(path))
    assert [digit in str(rows[0]) for digit, rows in zip("789", kept, strict=True)] == [True] * 3


def test_the_last_of_several_arrays(folder):
    paths = [folder / "first.npy", folder / "last.npy"]
    for path in paths:
        np.save(path, np.zeros(200_000))
    last, kept = np.load(paths[1], mmap_mode="r+"), []
    for value in 4, 5, 6:
        last[-1] = value
        kept.append(load(paths))
    assert [array[-1] for array in kept] == [4, 5, 6]


def test_a_mapping_that_was_clean_at_the_first_load(words):
    with mapped(words) as view:
        before = load(words)
        view[:3] = b"bee"
        assert (before[0], load(words)[0]) == ("ant", "bee")


def test_a_mapping_that_comes_and_goes_between_loads(words):
    before = load(words)
    with mapped(words) as view:
        view[:3] = b"bee"
    assert (before[0], load(words)[0]) == ("ant", "bee")


def test_a_writer_in_another_process(words):
    command, kept = [sys.executable, "-c", WRITER, words], []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()
    ) as writer:
        for word in b"bee\n", b"cat\n":
            os.write(writer.stdin.fileno(), word)
            writer.stdout.readline()
            kept.append(load(words))
        writer.communicate(b"dog\n")
    assert [rows[0] for rows in (*kept, load(words))] == ["bee", "cat", "dog"]


def test_ranks_share_a_file_that_is_mapped_for_writing(words):
    with mapped(words) as view:
        view[:3] = b"bee"
        rows = load(words)
        first, *theirs = run_python("-c", RANK, words).split()
    assert first == rows[0] == "bee"
    assert len(results()) == 1
    assert set(theirs) == results()


@pytest.mark.parametrize("word", [b"cat", b"\xff\xff\xff"], ids=["readable", "unreadable"])
def test_a_write_during_the_read(words, monkeypatch, word):
    def read_after_write(*args, read=txt.write_rows):
        view[:3] = word
        return read(*args)

    monkeypatch.setattr(txt, "write_rows", read_after_write)
    with mapped(words) as view:
        view[:3] = b"bee"
        with pytest.raises(BadFileError, match="changed while it was being read"):
            load(words, encoding="utf-8")


def test_a_page_that_is_dirtied_just_before_the_stamp(words):
    with mapped(words) as view:
        version = file_stamps.version_of(str(words))
        view[:3] = b"bee"
        version = version._replace(stamp=file_stamps.stamp_of(str(words)))
        file_stamps.prepare_to_read({str(words): version})
        view[:3] = b"cat"
        assert file_stamps.version_of(str(words)) != version


def test_only_regular_files_have_a_version(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    versions = {str(tmp_path / name): None for name in ("pipe", "missing", ".")}
    assert {path: file_stamps.version_of(path) for path in versions} == versions
    file_stamps.prepare_to_read(versions)


def test_a_file_system_without_extents(words, monkeypatch):
    monkeypatch.setattr(file_stamps, "_FS_IOC_FIEMAP", 0)  # no such request, as on NFS
    kept = []
    with mapped(words) as view:
        for word in b"bee", b"cat":
            view[:3] = word
            kept.append(load(words))
    assert [rows[0] for rows in kept] == ["bee", "cat"]
