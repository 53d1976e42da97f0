"""Records of classes that pickle cannot name work in the process that shares them and in its forks."""

import enum
import multiprocessing
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from helpers.processes import run_script, sent
from onecopy import SharedList, save, share, unshare
from onecopy.errors import UnstorableError

pytestmark = pytest.mark.parametrize("exact", [False, True])


class Corpus:
    Row = namedtuple("ClipRow", "path seconds")


def local_records():
    @dataclass
    class Clip:
        number: int
        split: object

    split = enum.Enum("Split", "train test")
    return Clip, split, [Clip(i, split.test) for i in range(2000)]


def test_a_namedtuple_declared_in_a_class(exact):
    rows = share([Corpus.Row(f"{i}.wav", i / 10) for i in range(2000)], exact=exact)
    assert type(rows) is SharedList
    assert type(rows[7]) is type(unshare(rows)[7]) is Corpus.Row
    assert rows[7].path == "7.wav"


def test_a_local_class_in_a_forked_worker(exact):
    cls, split, rows = local_records()
    data = SimpleNamespace(rows=rows, numbers=list(range(2000)))
    del rows
    share(data, exact=exact)
    assert type(data.rows) is SharedList
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    worker = context.Process(target=lambda: queue.put(data.rows[5] == cls(5, split.test)))
    worker.start()
    assert queue.get()
    worker.join()
    assert sent(data.numbers)[1][-1] == 1999


def test_nodes_of_a_local_class(exact):
    class Link:
        def __init__(self, following):
            self.following = following

    head = None
    for _ in range(3000):
        head = Link(head)
    head = share(head, exact=exact)
    assert type(head.following) is not Link
    assert type(unshare(head).following) is head.following.__class__ is Link


def test_sending_fails_as_pickle_does(exact, tmp_path):
    script = f"""
        import collections, onecopy
        from helpers.processes import sent
        Row = collections.namedtuple("ClipRow", "path")
        try:
            sent(onecopy.share([Row("a")], exact={exact}))
        except Exception as error:
            print(type(error).__name__, "ClipRow" in str(error))
    """
    assert run_script(tmp_path, script) == "PicklingError True\n"


def test_saving_is_refused(exact, tmp_path):
    rows = share(local_records()[2], exact=exact)
    with pytest.raises(UnstorableError, match="defined at the top of a module"):
        save(rows, tmp_path / "rows.onecopy")
