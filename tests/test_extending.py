"""register(), the warning about what is left, and ONECOPY_STRICT."""

import array
import copy
import pickle
import warnings
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

import kinds_of_node as n
import numpy as np
import pytest
from kinds_of_record import Holder, Point, Sample, Tags
from support import MIB, assert_same, optional, records, run_script, sent

from onecopy import OneCopyError, SharedList, register, share, unshare

torch = optional("torch")


class Hidden:
    """Holds its data where no walk can reach it, as a class written in C does."""

    def __init__(self, vectors, names, metric):
        self.contents = lambda: (vectors, names, metric)


class Broken:
    pass


def test_a_registered_class_is_shared_sent_and_unshared():
    register(Hidden, lambda hidden: (Hidden, hidden.contents()))
    contents = np.arange(MIB), records(2000), "cosine"
    holder = share(Holder(index=(Hidden(*contents),)))
    length, arrived = sent(holder)
    assert length < 1024 and type(arrived.index[0].contents()[1]) is SharedList
    assert_same(unshare(holder).index[0].contents(), contents)


def test_a_wrong_registration_is_named():
    with pytest.raises(OneCopyError, match="a class and a function"):
        register(Broken(), len)
    register(Broken, lambda _: [1])
    with pytest.raises(OneCopyError, match=r"Broken returned a list.*\(rebuild, parts\)"):
        share(Holder(part=Broken()))


def test_a_librarys_adapter_loads_only_when_it_is_used(tmp_path):
    script = """
        import sys, onecopy, scipy.sparse
        onecopy.share(scipy.sparse.eye(9))
        loaded = [name.rpartition(".")[2] for name in sorted(sys.modules) if ".adapters." in name]
        print(loaded, "pandas" in sys.modules)
    """
    assert run_script(tmp_path, script) == "['by_pickle', 'scipy'] False\n"


class WithTable(Holder):
    table = [str(i) for i in range(50_000)]  # noqa: RUF012


def test_one_warning_names_all_that_is_left():
    captured = records(10_000)
    holder = WithTable(
        rows=records(2000),
        words={str(i) for i in range(100_000)},
        helper=Holder(corpus="x" * 5 * MIB, queue=deque(records(10_000))),
        tags=Tags(records(10_000)),
        numbers=array.array("d", bytes(3 * MIB)),
        lookup=lambda i: captured[i],
        kept=set(range(100_000)),
        small={1},
    )
    with pytest.warns(UserWarning) as caught:
        share(holder, keep="kept")
    (warning,) = caught
    lines = {line.split()[0]: line for line in str(warning.message).splitlines()[1:-1]}
    names = ["helper.corpus", "helper.queue", "lookup", "numbers", "table", "tags", "words"]
    assert sorted(lines) == [f"dataset.{name}" for name in names] and warning.filename == __file__
    assert "5.0 MiB" in lines["dataset.helper.corpus"] and "no shared set" in lines["dataset.words"]
    assert 6 < float(lines["dataset.words"].split()[2]) < 12 and type(holder.rows) is SharedList


def test_many_small_objects_that_cannot_be_nodes_are_reported():
    def grow(depth):
        return SimpleNamespace(children=[grow(depth - 1) for _ in range(4 * bool(depth))])

    with pytest.warns(UserWarning, match=r"dataset\.tree .*many small objects"):
        share(Holder(tree=grow(7)))


def test_no_warning_for_what_is_meant_to_stay():
    holder = Holder(rows=records(2000), cache=[None] * MIB, shared=torch.zeros(MIB).share_memory_())
    holder.lookup = lambda i: holder.rows[i]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert type(share(holder).rows) is SharedList


class TestStrict:
    @pytest.fixture(autouse=True)
    def strict(self, monkeypatch):
        monkeypatch.setenv("ONECOPY_STRICT", "1")

    @staticmethod
    def record():
        parts = [Point([1], {2}), OrderedDict(a=1), defaultdict(list, a=[1])]
        return {"cls": np.zeros(3), "box": [1.0], "by": Sample("a"), "parts": parts}

    @pytest.mark.parametrize(
        "edit",
        [
            *("r['cls'] = 1", "del r['box']", "r.pop('box')", "r['box'].append(1)", "r['box'][0] += 1"),
            *(
                "r['by'].name = 'b'",
                "r['by'].parts.append(1)",
                "r['parts'][0].y.add(1)",
                "r['parts'][2]['a'].clear()",
            ),
        ],
    )
    def test_edits_raise(self, edit):
        with pytest.raises(OneCopyError, match="would not stick"):
            exec(edit, {"r": share([self.record()])[0]})

    def test_arrays_and_a_nodes_lists_too(self):
        with pytest.raises(ValueError, match="read-only"):
            share([self.record()])[0]["cls"][:] = 1
        with pytest.raises(OneCopyError, match="would not stick"):
            share(n.tree(n.Plain, 3)).children.pop()

    def test_copies_are_ordinary(self):
        shared = share([self.record()])
        for ordinary in (copy.deepcopy(shared[0]), pickle.loads(pickle.dumps(shared[0])), unshare(shared)[0]):
            assert_same(ordinary, self.record())
        for shallow in (shared[0].copy(), copy.copy(shared[0])):
            shallow["new"] = 1
        assert share(records(3)) == records(3) and share(n.tree(n.Stateful, 3)).restored

    def test_collation_works(self):
        batch = torch.utils.data.default_collate(list(share(records(3))))
        assert batch["id"].tolist() == [0, 1, 2] and len(batch["box"]) == 3
