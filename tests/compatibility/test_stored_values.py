"""What users stored with any release opens whole. `stored/VERSION` has what that release wrote."""

import pickle
import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from inspect import isfunction
from pathlib import Path

import pytest
import stored_values as values

import onecopy
from onecopy._format.wire import file_header
from onecopy._format.wire.tags import VERSION

STORED = Path(__file__).parent / "stored"


def check_usage(now):
    (process,) = now.processes
    assert (process.role, process.command.split()[:2]) == ("main", ["python", "stored_values.py"])
    assert 0 < process.private <= process.pss <= process.rss == now.rss
    assert now.as_dict()["total"] == now.total > 0
    assert "in 1 process;" in str(now)


def check_ring(ring):
    assert (type(ring), ring.capacity, ring.max_bytes) == (onecopy.Ring, 3, 1 << 20)
    ring.append({"step": 5})
    assert list(ring) == [{"step": 3}, {"step": 4}, {"step": 5}]


def check_caches(caches):
    assert [(type(cache), cache.max_bytes) for cache in caches] == [(onecopy.Cache, n << 20) for n in (1, 2)]
    caches[1]["key"] = 7
    assert onecopy.Cache(2 << 20, name="stored")["key"] == 7


def check_cached_dataset(dataset):
    assert [repr(dataset[index]) for index in (1, 1, 2)] == ["4.0", "4.0", "9.0"]
    assert (len(dataset), dataset.cache.hits) == (3, 1)


def check_shared_frame(table):
    assert table.to_dict("list") == values.frame().to_dict("list")
    assert table["id"].dtype == "i2"


check_unpickled_frame = check_shared_frame


def check_views(views):
    assert list(map(list, views)) == [["a", "b"], [1, [2]], [("a", 1), ("b", [2])]]


def check_collections(collections):
    rows, table, snapshot, cells, locks = collections
    assert (rows, table, snapshot) == ([1, "a"], {"a": 1}, [{"step": step} for step in (2, 3, 4)])
    assert cells.tolist() == list(map(str, range(40)))
    with locks[4]:
        assert len(locks) == 5


def check_core_names(names):
    assert names == values.core_names()


def check_optional_names(names):
    assert names == values.optional_names()


def check_result_types(types):
    assert types == values.result_types()


def check_methods(methods):
    assert methods == values.methods()


def check_loading_function(function):
    assert (function.func, function.keywords) == (onecopy.load, {"dtype": "float32"})


def check_errors(errors):
    assert list(map(type, errors)) == list(map(type, values.errors()))
    assert str(errors[1]).startswith("capacity=0 will not do")
    assert errors[2].filename == "/no/such/file.json"


def check_remote_error(error):
    assert isinstance(error, KeyError)
    assert isinstance(error, onecopy.OneCopyError)
    assert "no such sample" in str(error)


def check_weak_link(link):
    assert (link().number, link().rest.number) == (39, 38)


def check_lost(lost):
    with pytest.raises(FileNotFoundError, match="This shared data is gone"):
        len(lost)


def check_loader(stored):
    loader, context = stored
    assert (repr(loader.multiprocessing_context), repr(context)) == (
        "onecopy.context('fork')",
        "onecopy.context()",
    )
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]


def check_graph_loader(loader):
    assert (len(loader.dataset), type(loader)) == (4, onecopy.pyg.DataLoader)
    batch = next(iter(loader))
    assert (batch.edge_index.tolist(), batch.x_ptr.tolist()) == ([[0, 3], [2, 5]], [0, 3, 6])


def check_audit(result):
    assert [(each.path, each.fix) for each in result.findings] == [
        ('dataset["paths"]', "dataset = onecopy.share(dataset)")
    ]
    assert result.data["spawn", "now"] > result.data["spawn", "shared"]
    assert repr(result).startswith("With 8 workers:")


def check_network(graph):
    editable = onecopy.unshare(graph)
    assert "_onecopy_frozen" in vars(graph)
    assert list(editable.edges) == [(number, number + 1) for number in range(values.ROWS - 1)]


def check_nodes(node):
    for number in reversed(range(40)):
        assert isinstance(node, values.Chain)
        assert node.number == number
        node = node.rest
    assert node is None


def check_classes(stored):
    assert list(stored["samples"]) == values.classes()["samples"]
    check_nodes(stored["chain"])


def opened(path):
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else onecopy.load(path, trust=True)


def check(path):
    globals()[f"check_{path.stem}"](opened(path))


def check_names_are_public(content):
    assert not re.findall(rb"onecopy(?:\.\w+)*\._\w*", content)


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*")), ids=lambda path: str(path.relative_to(STORED)))
def test_what_a_release_stored_opens(path):
    check(path)


def test_an_old_pickle_opens_in_a_program_that_has_not_imported_onecopy():
    script = "import pickle, sys; print(list(pickle.load(sys.stdin.buffer)))"
    pickled = (STORED / "0.1.0" / "ring.pickle").read_bytes()
    done = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True, check=True)
    assert done.stdout == b"[{'step': 2}, {'step': 3}, {'step': 4}]\n"


@pytest.mark.parametrize("make", values.PICKLED[1:], ids=lambda make: make.__name__)
@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])  # torch.save uses 2
def test_what_this_release_pickles_names_only_public_paths(tmp_path, make, protocol):
    (path := tmp_path / f"{make.__name__}.pickle").write_bytes(pickle.dumps(make(), protocol))
    check_names_are_public(path.read_bytes())
    check(path)


def test_so_does_a_pickled_usage():
    now = onecopy.usage()
    # A command line may name anything.
    now = replace(now, processes=tuple(replace(process, command="") for process in now.processes))
    check_names_are_public(pickled := pickle.dumps(now))
    assert pickle.loads(pickled) == now


@pytest.mark.parametrize("make", values.SAVED, ids=lambda make: make.__name__)
def test_so_does_a_saved_file(tmp_path, make):
    onecopy.save(make(), path := tmp_path / f"{make.__name__}.onecopy")
    check_names_are_public(path.read_bytes())
    check(path)


@pytest.mark.parametrize("old", sorted(STORED.glob("*/*.onecopy")), ids=lambda path: path.stem)
def test_and_an_old_file_that_is_saved_again(tmp_path, old):
    onecopy.save(opened(old), path := tmp_path / old.name)
    check_names_are_public(path.read_bytes())
    check(path)


@pytest.mark.parametrize("name", sorted(onecopy.types._MODULES))
def test_each_public_type_and_its_methods_pickle_by_public_names(name):
    public = getattr(onecopy.types, name)
    methods = [each for key, each in vars(public).items() if isfunction(each) and not key.startswith("_")]
    check_names_are_public(pickled := pickle.dumps([public, *methods]))
    assert pickle.loads(pickled) == [public, *methods]


def test_the_old_modules_can_be_inspected_like_any_other():
    import onecopy._errors

    assert onecopy._errors.LeftPrivateWarning is onecopy.errors.LeftPrivateWarning
    assert find_spec("onecopy._sources.api").name == "onecopy._sources.api"
    assert not hasattr(sys.modules["onecopy._sources.api"], "share")


def test_an_unpickled_view_runs_backwards_too():
    views = pickle.loads(pickle.dumps(values.views()))
    assert [list(reversed(view)) for view in views] == [["b", "a"], [[2], 1], [("b", [2]), ("a", 1)]]


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_each_format_version_has_a_pinned_file_that_opens(version):
    path = STORED / f"format-{version}.onecopy"
    assert path.read_bytes()[8:12] == version.to_bytes(4, "little")
    assert onecopy.load(path)["rows"][39]["id"] == 39


def test_a_reader_of_a_later_format_still_opens_this_one(monkeypatch):
    monkeypatch.setattr(file_header, "VERSION", VERSION + 2)
    assert onecopy.load(STORED / "format-1.onecopy")["rows"][39]["id"] == 39
