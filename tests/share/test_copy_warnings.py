"""Plain share() says so, once, wherever fresh copies may change a result."""

import gc
import random
import re
import sys
import warnings
from collections import defaultdict

import numpy as np
import pytest

import onecopy
from helpers.exact_data import COUNT, Holder, Rotating, Sample, indexed, queries, tree
from helpers.optional import optional
from helpers.processes import run_script, sent
from onecopy import share
from onecopy.errors import CopyWarning, ReadOnlyError

torch, pd, sparse, nx = map(optional, ["torch", "pandas", "scipy.sparse", "networkx"])


def warnings_of(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        work()
    return [str(each.message) for each in caught if each.category is CopyWarning]


def test_the_first_lost_edit_is_said_once_with_its_path_and_line():
    data = share(Rotating())
    line = test_the_first_lost_edit_is_said_once_with_its_path_and_line.__code__.co_firstlineno + 1
    (message,) = warnings_of(lambda: [data[0], data[0]])
    assert "dataset.queries was edited" in message
    assert f"add exact=True to share() at {__file__}:{line}." in message
    assert not warnings_of(lambda: [data[i] for i in range(3000)])


def with_a_part_twice():
    return [{"first": (part := Sample(i, [])), "again": part} for i in range(100)]


EDITS = {
    "inner list": (queries, "rows[0]['neg'].reverse()"),
    "held record": (queries, "held = rows[0]; held['id'] = 1"),
    "held for a while": (queries, "held = rows[0]; rows[1], rows[2], rows[3]; held['id'] = 1"),
    "held common part": (with_a_part_twice, "held = rows[0]['again']; rows[1], rows[2], rows[3]; held.x = 1"),
    "small array": (queries, "rows[0]['box'][0] = 9"),
    "mapped array": (lambda: [np.zeros(20_000) for _ in range(40)], "rows[0][9000] = 1"),
    "tensor": (lambda: [{"x": torch.zeros(2)} for _ in range(40)], "rows[0]['x'].add_(1)"),
    "instance": (lambda: [Sample(i, []) for i in range(40)], "rows[0].label = 5"),
    "missing key": (lambda: defaultdict(list, {i: [i] for i in range(40)}), "rows[-1].append(1)"),
    "after a long loop": (lambda: queries(5000), "list(rows); rows[7]['id'] = 1"),
    "while many others are held": (
        lambda: queries(5000),
        "first = [rows[i] for i in range(2000)]\nfor row in [rows[i] for i in range(2000, 5000)]: row.clear()"
        "\n[rows[i % 5000] for i in range(20_000)]",
    ),
    "in a later loop": (
        lambda: queries(5000),
        "[rows[i] for i in range(5000)]\nfor i in range(999): rows[i].clear()",
    ),
}


@pytest.mark.parametrize(("make", "edit"), EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("exact", [None, False])
def test_any_kind_of_edit_is_said_unless_copies_are_meant(make, edit, exact):
    names = {"rows": share(make(), exact=exact)}
    assert len(warnings_of(lambda: exec(f"{edit}\nrows[1], rows[2]", names))) == (exact is None)


def test_records_whose_parts_refer_to_each_other_are_not_kept_for_watching():
    rows = share(with_a_part_twice())
    gc.collect()
    before = sys.getrefcount(Sample)
    assert sum(len(row) for row in rows) == 200
    assert sys.getrefcount(Sample) - before <= 3


def test_a_default_that_is_only_read_or_is_the_programs_own_is_no_lost_edit():
    common = []
    lists, commons = (share(defaultdict(factory, {0: [0]})) for factory in (list, lambda: common))
    assert not warnings_of(lambda: (lists[1], lists[2], lists[0], commons[1].append(1), commons[0]))


@pytest.mark.parametrize("make", [make for name, (make, _) in EDITS.items() if name != "missing key"])
def test_reading_is_not_taken_for_an_edit(make):
    rows = share(make())
    assert not warnings_of(lambda: [repr(row) for row in rows[:40]] + list(rows[:40]) + [rows[0]])


@pytest.mark.parametrize(
    ("make", "read", "edit"),
    [
        (lambda: pd.DataFrame({"a": [1.0]}), "x['a'].sum(), x.iloc[0]", "x['b'] = 1"),
        (lambda: pd.DataFrame({"a": np.ones(20_000), "s": "s"}), "x.to_numpy(), x.loc[1]", "x['a'] *= 2"),
        (lambda: pd.Series([1.0]), "x.iloc[0], x.mean()", "x.name = 'a'"),
        (lambda: sparse.csr_matrix(np.eye(2)), "x.sum()", "x.data *= 2"),
        (lambda: nx.path_graph(3), "list(x.edges)", "x.add_edge(0, 2)"),
    ],
)
def test_a_cache_that_a_librarys_object_fills_is_no_edit(make, read, edit):
    names = {"rows": share([make() for _ in range(40)])}
    assert not warnings_of(lambda: exec(f"x = rows[0]; {read}; rows[1], rows[2]", names))
    assert warnings_of(lambda: exec(f"x = rows[0]; {edit}; rows[1], rows[2]", names))


def test_an_edit_is_said_before_the_data_is_sent_and_in_the_receiver():
    rows = share(queries())
    rows[0]["id"] = 1
    assert len(warnings_of(lambda: sent(rows))) == 1
    received = sent(share(Rotating()))[1]
    assert "dataset.queries" in warnings_of(lambda: [received[0], received[0]])[0]


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_an_edit_that_no_read_follows_is_said_when_the_data_is_freed(in_a_cycle):
    gc.collect()
    holders = [share(Holder(rows=queries()))]
    holders[0].itself = holders[0] if in_a_cycle else None
    holders[0].rows[0]["id"] = 1
    (message,) = warnings_of(lambda: (holders.clear(), gc.collect()))
    assert "dataset.rows was edited" in message


@pytest.mark.guards("Patch.EXIT_WARNING")
@pytest.mark.parametrize(("edit", "count"), [("row['id'] = 1", 1), ("row['id']", 0)])
def test_edits_that_follow_a_long_read_are_said_at_exit(tmp_path, edit, count):
    script = f"""
        import warnings, onecopy
        from helpers.exact_data import queries
        warnings.showwarning = lambda message, *_: print(message)
        rows = onecopy.share(queries(5000))
        for row in [rows[i] for i in range(5000)]:
            {edit}
    """
    assert run_script(tmp_path, script).count("the edit is lost") == count


def test_an_edit_to_a_nodes_list_is_said():
    data = share(Holder(root=tree(count=3000)))
    assert "dataset.root" in warnings_of(lambda: (data.root.tags.append(1), data.root.tags))[0]


def test_forked_workers_say_it_once_between_them(tmp_path):
    script = """
        import os, warnings, onecopy
        from helpers.exact_data import Rotating
        warnings.showwarning = lambda message, *_: os.write(1, b"warned\\n")
        data = onecopy.share(Rotating())
        for _ in range(3):
            if os.fork() == 0:
                data[0], data[0], os._exit(0)
            os.wait()
    """
    assert run_script(tmp_path, script) == "warned\n"


def test_load_and_once_name_their_own_remedies(tmp_path):
    (tmp_path / "a.json").write_text("[[1], [2]]")
    loaded, built = onecopy.load(tmp_path / "a.json"), onecopy.once(queries)
    assert "add exact=True to load()" in warnings_of(lambda: (loaded[0].clear(), loaded[0]))[0]
    assert "end the build of once()" in warnings_of(lambda: (built[0].clear(), built[0]))[0]
    loaded, built = (
        onecopy.load(tmp_path / "a.json", exact=False),
        share(onecopy.once(queries, 2000), exact=False),
    )
    assert not warnings_of(lambda: (loaded[0].clear(), loaded[0], built[0].clear(), built[0]))


def with_generator():
    rng = random.Random(0)
    return Holder(rng=rng, crops=[{"id": i, "rng": rng} for i in range(COUNT)])


def test_a_copy_of_the_holders_object_is_said():
    (message,) = warnings_of(lambda: share(with_generator()))
    assert 'dataset.crops[0]["rng"] is the same object as dataset.rng' in message
    assert not warnings_of(lambda: share(with_generator(), exact=False))
    assert not warnings_of(lambda: share(with_generator(), keep=["rng"]))


def test_a_reference_that_is_cut_off_is_said():
    labels, matrix = np.zeros(20_000), np.zeros((2000, 10))
    first, second = warnings_of(lambda: share(Holder(labels=labels, train=matrix[:1500])))
    assert re.match(r"dataset\.labels moves, but .* still has the original", first)
    assert re.match(r"dataset\.train moves, but .* on the same memory", second)
    assert not warnings_of(lambda: share(Holder(labels=labels), exact=False))


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, lambda: torch.Generator()])
def test_any_generator_in_a_record_is_said(make):
    (message,) = warnings_of(lambda: share([{"rng": make()} for _ in range(40)]))
    assert "draws the same numbers again" in message


@pytest.mark.parametrize("name", ["rows", "volume", "config"])
def test_what_records_have_in_common_with_outside_code_is_said(name):
    def records(part):
        return [(i, {"x": part[i : i + 2] if name == "volume" else part}) for i in range(COUNT)]

    rows, volume, config = queries(), np.zeros(20_000), {"scale": 1}
    data = Holder(rows=rows[:1200] if name == "rows" else records(volume if name == "volume" else config))
    with pytest.warns(CopyWarning, match=rf"dataset\.rows moves, .* in common with the variable `{name}`"):
        share(data)


def test_a_variable_is_named_and_nothing_changes_where_warnings_are_errors():
    rows = queries()
    data = Holder(rows=rows)
    with warnings.catch_warnings(), pytest.raises(CopyWarning, match="the variable `rows` of test_"):
        warnings.simplefilter("error")
        share(data)
    assert data.rows is rows


def test_no_reference_is_cut_off_from_data_that_only_its_holder_has():
    rows = queries()
    assert not warnings_of(lambda: share(rows))
    assert not warnings_of(lambda: share(indexed()))
    assert not warnings_of(
        lambda: share(Holder(x=np.zeros(40_000).reshape(2, -1), y=torch.zeros(40_000)[1:]))
    )


def test_joining_a_long_list_with_a_plain_one_is_said():
    data = share(Holder(rows=queries(20_000)))
    assert "dataset.rows with a plain list" in warnings_of(lambda: data.rows + [1])[0]  # noqa: RUF005


def test_errors_name_the_attribute_and_offer_exact(monkeypatch):
    monkeypatch.setenv("ONECOPY_STRICT", "1")
    data = share(Holder(other=queries(), buckets={"a": queries(), "b": queries()}, root=tree(count=3000)))
    for edit, path, name in [
        (lambda: random.shuffle(data.buckets["b"][1:]), 'dataset.buckets["b"]', "b"),
        (lambda: data.other[0].clear(), "dataset.other", "other"),
        (lambda: setattr(data.root.children[0], "value", 1), "dataset.root", "root"),
    ]:
        with pytest.raises(ReadOnlyError, match=f'{re.escape(path)}.*exact=True.*keep=\\["{name}"\\]'):
            edit()


@pytest.mark.parametrize("is_sent", [False, True])
def test_windows_that_miss_a_write_to_their_volume_are_said(is_sent):
    def make():
        volume = np.zeros(20_000)
        return Holder(volume=volume, windows=[volume[i : i + 9] for i in range(COUNT)], y=np.zeros(20_000))

    data = share(make())
    data.y += 1
    assert not warnings_of(lambda: data.windows[0])
    data.volume += 1
    data = sent(data)[1] if is_sent else data
    assert "dataset.windows has a view" in warnings_of(lambda: data.windows[0])[0]


@pytest.mark.parametrize(("mode", "exact", "count"), [("r+", None, 1), ("r+", False, 0), ("r", None, 0)])
def test_sending_a_writable_memmap_is_said(tmp_path, mode, exact, count):
    (tmp_path / "frames").write_bytes(bytes(100_000))
    data = share(Holder(frames=np.memmap(tmp_path / "frames", mode=mode)), exact=exact)
    assert len(warnings_of(lambda: (sent(data), sent(data)))) == count


def test_the_error_for_an_unpicklable_value_names_the_attribute_and_offers_exact():
    with pytest.raises(TypeError, match=r'exact=True.*keep=\["rows"\]'):
        share(Holder(rows=[{"items": iter(())} if i else {"fn": lambda: 1} for i in range(COUNT)]))
