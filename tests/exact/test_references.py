"""Under exact=True outside references follow what moves, and what cannot be rebuilt whole stays live."""

import datetime
import gc
import random
import sys
import threading
import weakref

import numpy as np
import pytest

import onecopy
from helpers.exact_data import (
    COUNT,
    AttributeDict,
    Forgetful,
    Holder,
    Sample,
    Tag,
    Window,
    indexed,
    ledger_size,
    queries,
    tree,
)
from helpers.memory import lies_in_a_segment, stored_bytes
from helpers.optional import optional
from helpers.processes import run_script, sent
from onecopy import SharedDict, SharedList, share, unshare
from onecopy.errors import ArgumentError, LeftPrivateWarning

torch, pd, nx = optional("torch"), optional("pandas"), optional("networkx")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Slotted:
    __slots__ = ("rows",)


def test_variables_cells_attributes_and_items_follow(monkeypatch):
    rows = queries()
    in_cell = rows
    monkeypatch.setitem(globals(), "ROWS", rows)
    cls, slotted, other, items = type("Config", (), {"rows": rows}), Slotted(), Holder(rows=rows), [rows]
    slotted.rows, nested = rows, {"pair": (1, (rows,))}
    assert cls.rows is not None  # the class caches this lookup
    data = share(Holder(rows=rows), exact=True)
    others = rows, (lambda: in_cell)(), globals()["ROWS"], cls.rows, slotted.rows, other.rows, items[0]
    assert type(data.rows) is SharedList
    assert all(each is data.rows for each in (*others, nested["pair"][1][0]))


def test_the_usual_script_frees_its_original(tmp_path):
    script = """
        import json, tracemalloc, warnings, onecopy
        warnings.simplefilter("error")
        class Data:
            def __init__(self, rows):
                self.rows = rows
        tracemalloc.start()
        rows = json.loads(json.dumps([{"id": i, "tags": [i]} for i in range(30_000)]))
        for row in rows:
            row["id"] += 1
        train, val = Data(rows[:25_000]), Data(rows[25_000:])
        before = tracemalloc.get_traced_memory()[0]
        onecopy.share(train, exact=True)
        rows[0]["id"] = row["id"] = "edited"
        print(train.rows[0]["id"], val.rows[-1]["id"], tracemalloc.get_traced_memory()[0] < before / 10)
    """
    assert run_script(tmp_path, script) == "edited edited True\n"


def test_the_argument_itself_follows():
    rows = queries()
    assert share(rows, exact=True) is rows
    assert type(rows) is SharedList


@pytest.mark.parametrize("in_constructor", [False, True])
@pytest.mark.parametrize("place", ["module", "class", "function", "behind much else"])
def test_a_distant_reference_to_an_argument_follows(place, in_constructor):
    class Data:
        def __init__(self, rows):
            self.rows = rows
            share(self, exact=True)

    def function():
        pass

    rows, near = queries(), Holder(others=[[] for _ in range(100_000)], inner=[[Holder()]])
    owners = {"module": random, "class": Data, "function": function}
    get_owner = lambda: owners.get(place) or near.inner[0][0]  # noqa: E731
    get_owner().distant = rows
    try:
        shared = Data(rows).rows if in_constructor else share(rows, exact=True)
        assert type(shared) is SharedList
        assert get_owner().distant is shared
    finally:
        del get_owner().distant


def test_a_variable_of_a_calling_function_follows_and_the_others_stay():
    def inner(data):
        share(data, exact=True)

    rows, other = queries(), Sample(1, [])
    gone = weakref.ref(other)
    inner(Holder(rows=rows))
    del other
    assert (type(rows), gone()) == (SharedList, None)


BLOCKERS = {
    "list_iterator": iter,
    "builtin_function_or_method": lambda rows: rows.append,
    "generator": lambda rows: (lambda kept: (yield kept))(rows),
    "function": lambda rows: lambda default=rows: default,
}


@pytest.mark.parametrize("kind", BLOCKERS)
def test_what_cannot_follow_stays_and_is_said(kind):
    data = Holder(rows=queries(), other=queries())
    blocker = BLOCKERS[kind](data.rows)
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.rows \(about .*refers to it"):
        share(data, exact=True)
    assert (type(data.rows), type(data.other), blocker is not None) == (list, SharedList, True)


def test_another_threads_variable_cannot_follow():
    data, started, done = Holder(rows=queries()), threading.Event(), threading.Event()

    def append():
        rows = data.rows
        started.set()
        done.wait()
        rows.append("late")

    thread = threading.Thread(target=append)
    thread.start()
    started.wait()
    try:
        with pytest.warns(LeftPrivateWarning, match="another thread"):
            share(data, exact=True)
    finally:
        done.set()
        thread.join()
    assert data.rows[-1] == "late"


@pytest.mark.parametrize("by_name", [False, True])
def test_a_constructor_may_share_its_own_arguments(by_name):
    class Data:
        def __init__(self, rows, labels):
            self.rows, self.labels = rows, labels
            share(self, exact=True)

    rows, labels = queries(), np.zeros(20_000)
    data = Data(rows=rows, labels=labels) if by_name else Data(rows, labels)
    assert (type(rows), data.rows is rows, data.labels is labels) == (SharedList, True, True)


def test_the_argument_stays_while_a_loop_runs_over_it():
    rows = queries()
    for _ in rows:
        with pytest.warns(LeftPrivateWarning, match="a loop over it"):
            share(rows, exact=True)
        break
    assert type(rows) is list


def test_a_class_attribute_that_follows_is_not_reported():
    cls = type("Data", (Holder,), {"ROWS": queries(9000)})
    assert share(cls(rows=cls.ROWS), exact=True).rows is cls.ROWS
    del cls.ROWS  # onecopy's tables of classes would keep it


def test_a_tensor_whose_storage_is_held_stays():
    data = Holder(x=torch.zeros(200_000, dtype=torch.uint8))
    storage = data.x.untyped_storage()
    with pytest.warns(LeftPrivateWarning, match="UntypedStorage"):
        share(data, exact=True)
    storage.fill_(1)
    assert data.x[0] == 1


@pytest.mark.guards("Probe.PANDAS_REFERENCES")
@pytest.mark.parametrize("written", ["frame", "inside", "outside"])
@pytest.mark.parametrize("way", ["exact", "fresh", "sent"])
def test_a_frame_and_its_slices_are_as_independent_as_pandas_made_them(written, way):
    def run(prepare):
        frame = pd.DataFrame({"a": np.arange(20_000.0), "b": np.zeros(20_000, np.int8)})
        data, outside = Holder(frame=frame, inside=frame.iloc[:15_000]), frame[["b"]]
        del frame
        tables = vars(prepare(data)) | {"outside": outside}
        tables[written].iloc[0, 0] = tables[written].iloc[0, -1] = 5
        return {name: table.iloc[0].tolist() for name, table in tables.items()}

    def prepare(data):
        share(data, exact=way != "fresh")
        assert lies_in_a_segment(data.frame["a"].to_numpy())
        return sent(data)[1] if way == "sent" else data

    if int(pd.__version__.partition(".")[0]) < 3:
        pytest.skip("before pandas 3 a slice is a view")
    assert run(prepare) == run(lambda data: data)


def test_a_frame_stays_while_an_outside_one_has_its_memory():
    data = Holder(frame=pd.DataFrame({"a": np.arange(20_000.0)}))
    train = data.frame.iloc[:15_000]
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.frame .*memory in common .*a pandas"):
        share(data, exact=True)
    assert np.shares_memory(train["a"].to_numpy(), data.frame["a"].to_numpy())


def test_an_array_that_overlaps_one_that_stays_is_said_too():
    whole = np.zeros(40_000)
    data, blocker = Holder(x=whole[:30_000]), whole.fill
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.x .*memory in common"):
        share(data, exact=True)
    blocker(1)
    assert data.x[0] == 1


def test_a_frame_that_is_alone_is_written_in_place():
    data = share(Holder(frame=pd.DataFrame({"a": np.arange(20_000.0)})), exact=True)
    values = data.frame["a"].to_numpy()
    data.frame.iloc[0, 0] = 5
    assert (values[0], lies_in_a_segment(values)) == (5, True)


def test_an_image_with_an_attribute_of_its_own_stays_live():
    from PIL import Image

    rows = [Image.new("L", (2, 2)) for _ in range(3)]
    rows[1].filename = "a.png"
    assert share(rows, exact=True)[1].filename == "a.png"


def test_garbage_that_refers_to_the_data_is_no_obstacle():
    data = Holder(rows=queries())
    cycle = [data.rows]
    cycle.append(cycle)
    del cycle
    assert type(share(data, exact=True).rows) is SharedList


def test_references_follow_under_a_tracer_and_after_a_freeze():
    rows, tracer = queries(), sys.gettrace()
    gc.freeze()
    sys.settrace(lambda *_: None)
    try:
        data = share(Holder(rows=rows), exact=True)
    finally:
        sys.settrace(tracer)
        gc.unfreeze()
    assert rows is data.rows
    assert type(rows) is SharedList


def test_objects_in_common_with_the_holder_or_outside_code_stay_one_object():
    rng, config = random.Random(0), {"scale": [1]}
    rows = [{"rng": rng, "config": config, "scale": config["scale"]} for _ in range(COUNT)]
    first = rows[0]
    data = share(Holder(rows=rows, rng=rng), exact=True)
    assert type(data.rows) is SharedList
    assert data.rows[0] is first
    assert len({row["rng"].random() for row in data.rows}) == COUNT
    config["scale"][0] = 2
    assert (data.rows[9]["config"] is config, data.rows[9]["scale"]) == (True, [2])
    received = sent(data)[1]
    assert received.rows[9]["rng"] is received.rng is not rng


def test_records_lead_to_the_very_collections_and_arrays_of_their_holder():
    def make():
        data = Holder(rows=[], names=dict.fromkeys(range(COUNT), "name"), mean=np.zeros(10_000))
        data.rows += [{"all": data.rows, "names": data.names, "mean": data.mean} for _ in range(COUNT)]
        return data

    data = share(make(), exact=True)
    data.names[-1] = "added"
    for each in (data, sent(data)[1], unshare(data)):
        row = each.rows[5]
        assert (row["all"] is each.rows, row["names"] is each.names, row["mean"] is each.mean) == (True,) * 3
        assert row["names"][-1] == "added"


def test_a_large_inner_list_and_a_node_that_are_held_follow():
    table, root = {"annotations": queries(), "images": queries()}, tree(count=3000)
    annotations, leaf = table["annotations"], root.children[0].children[0]
    share(table, exact=True)
    data = share(Holder(root=root), exact=True)
    assert (type(table), type(annotations)) == (SharedDict, SharedList)
    assert table["annotations"] is annotations
    assert data.root.children[0].children[0] is leaf
    assert type(leaf) is not leaf.__class__


def test_writes_to_an_outside_array_or_its_views_reach_the_dataset():
    labels, matrix = np.zeros(20_000), np.zeros((2000, 10))
    tail = matrix[1500:]
    data = share(Holder(labels=labels, rows=list(matrix[:1800])), exact=True)
    labels[3], matrix[0, 0], tail[0, 0] = 1, 2, 3
    assert (data.labels[3], data.rows[0][0], data.rows[1500][0]) == (1, 2, 3)
    assert type(data.rows) is SharedList
    assert lies_in_a_segment(labels)


def test_windows_follow_with_the_series_under_them():
    series = np.zeros(20_000)
    data = share(Holder(windows=np.lib.stride_tricks.sliding_window_view(series, 100)), exact=True)
    series[50] = 1
    assert data.windows[0, 50] == data.windows[50, 0] == 1
    assert lies_in_a_segment(series)


@pytest.mark.guards("Probe.TENSOR_USE_COUNT")
def test_tensors_follow_with_their_views_and_the_array_under_them():
    array, whole = np.zeros(20_000), torch.zeros(40_000)
    rest = whole[30_000:]
    data = share(Holder(x=torch.from_numpy(array), y=whole[:35_000]), exact=True)
    array[0], whole[0], rest[0] = 1, 2, 3
    assert (data.x[0], data.y[0], data.y[30_000]) == (1, 2, 3)
    assert lies_in_a_segment(data.x)
    assert lies_in_a_segment(data.y)


@pytest.mark.parametrize(
    "buffer", [lambda: bytearray(200_000), lambda: memoryview(np.zeros(200_000, np.uint8))]
)
def test_an_array_on_an_outside_buffer_stays(buffer):
    buffer = buffer()
    data = Holder(x=np.frombuffer(buffer, np.uint8))
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.x .*memory in common"):
        share(data, exact=True)
    buffer[0] = 1
    assert data.x[0] == 1


def test_a_frame_follows_and_keeps_its_dtypes():
    frame = pd.DataFrame({"x": np.arange(50_000.0), "tags": pd.Series([[1]] * 50_000, dtype=object)})
    dtypes = frame.dtypes
    data = share(Holder(frame=frame), exact=True)
    assert data.frame is frame
    assert frame.dtypes.equals(dtypes)
    assert lies_in_a_segment(frame["x"].to_numpy())


def test_a_graph_can_still_be_edited():
    graph = nx.path_graph(3000)
    assert len(graph.edges) == 2999
    share(graph, exact=True)
    graph.add_edge(0, 2000, weight=1)
    graph[0][1]["weight"] = 5
    gc.collect()
    assert (type(graph._adj), graph[1][0], nx.shortest_path_length(graph, 0, 2001)) == (
        SharedDict,
        {"weight": 5},
        2,
    )


def with_a_number_for_a_name():
    vars(holder := Holder())[0] = "zero"
    return holder


class Closing:
    def __del__(self):
        pass


class DropsItsLock:
    def __init__(self):
        self.locks = [threading.Lock()]

    def __getstate__(self):
        return {}


@pytest.mark.parametrize(
    "make",
    [
        threading.Lock,
        lambda: lambda: 1,
        lambda: iter([1]),
        with_a_number_for_a_name,
        Closing,
        DropsItsLock,
        random.Random,
    ],
)
def test_what_cannot_be_rebuilt_whole_stays_live(make):
    rows = [{"id": i, "part": make() if i < 3 else None} for i in range(COUNT)]
    address = id(rows[1]["part"])
    share(rows, exact=True)
    assert (type(rows), id(rows[1]["part"]), ledger_size(rows) <= 1) == (SharedList, address, True)


def test_a_hook_still_drops_its_live_part_for_a_worker():
    rows = share([DropsItsLock(), *range(COUNT)], exact=True)
    assert vars(sent(rows)[1][0]) == {}


def test_instances_are_stored_past_their_own_code():
    def make():
        table, tag = AttributeDict(), Tag("a")
        table["x"], tag.note = 1, [2]
        return [Forgetful("kept"), table, Window([1, 2], 2), tag]

    rows = share([make() for _ in range(3)], exact=True)
    forgetful, table, window, tag = rows[1]
    assert (forgetful.notes, table, window.maxlen, tag, tag.note) == ("kept", {"x": 2}, 2, "<a>", [2])
    assert list(map(type, rows[1])) == list(map(type, make()))
    assert rows._handle().origin.referenced == []


def test_a_set_keeps_its_order():
    def make():
        rng = random.Random(0)
        return [{rng.randrange(1000) for _ in range(size % 20)} for size in range(200)]

    assert list(map(list, share(make(), exact=True))) == list(map(list, make()))


def test_a_weak_reference_an_identity_key_and_a_time_zone_keep_their_objects():
    class Zone(datetime.tzinfo):
        pass

    zone, rows = Zone(), [Sample(i, []) for i in range(3)]
    weak, keys = weakref.ref(rows[1]), {Holder(): i for i in range(50)}
    rows.append(datetime.datetime(2020, 1, 1, tzinfo=zone))
    share(rows, exact=True)
    share(keys, exact=True)
    assert (weak() is rows[1], rows[3].tzinfo is zone) == (True, True)
    assert [keys[key] for key in keys] == list(range(50))


def test_many_live_records_are_said():
    data = Holder(
        generators=[random.Random(i) for i in range(COUNT)], rows=[[random.Random()] for _ in range(COUNT)]
    )
    with pytest.warns(LeftPrivateWarning) as caught:
        share(data, exact=True)
    assert "random.Random cannot be rebuilt whole" in str(caught[0].message)
    assert "1,500 random.Random objects in the records" in str(caught[0].message)
    assert (type(data.generators), type(data.rows)) == (list, SharedList)


def test_an_array_of_objects_stays_an_ndarray():
    data = Holder(paths=np.array([f"image number {i}" for i in range(50_000)], object))
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.paths .*make it a list"):
        assert type(share(data, exact=True).paths) is np.ndarray


def test_images_and_graphs_are_stored_and_their_edits_seen():
    from PIL import Image
    from torch_geometric.data import Data

    rows = share([[Image.new("L", (4, 4)), Data(x=torch.zeros(2), tags=[1])] for _ in range(9)], exact=True)
    pixels = rows[1][0].load()
    rows[2][1].tags.append(2)
    rows[3][1].y = 5
    assert [row[1].num_nodes for row in rows] == [2] * 9
    gc.collect()
    assert ledger_size(rows) <= 12
    pixels[0, 0] = 9
    del pixels
    gc.collect()
    assert (rows[1][0].getpixel((0, 0)), rows[2][1].tags, rows[3][1].y) == (9, [1, 2], 5)
    assert rows._handle().origin.referenced == []


def build_windows():
    volume = np.arange(20_000.0)
    return Holder(volume=volume, windows=[volume[i : i + 3] for i in range(COUNT)], **vars(indexed()))


def test_a_result_of_once_switches_without_copying_and_alone():
    data, twin = (onecopy.once_as("windows", build_windows) for _ in range(2))
    rows, tail, size = data.rows, data.rows[5:], stored_bytes()
    data.volume[0] = 50
    share(Holder(data=data, tail=tail), exact=True)
    share(twin, exact=True)
    assert stored_bytes() < size + 10_000
    data.volume += 1
    rows[5]["id"] = "edited"
    gc.collect()
    assert (data.by_id[5]["id"], tail[0]["id"], data.windows[0].tolist()) == ("edited", "edited", [51, 2, 3])
    assert (twin.by_id[5]["id"], twin.windows[0].tolist()) == (5, [0, 1, 2])


def test_slices_and_joins_that_were_taken_before_a_switch_follow_it():
    rows, other = share(queries(), exact=False), share(queries(), exact=False)
    tail, both, other_tail = rows[5:], rows + other, other[5:]
    share(rows, exact=True)
    rows[5]["id"] = both[COUNT + 5]["id"] = "edited"
    gc.collect()
    assert (tail[0]["id"], both[5]["id"], other_tail[0]["id"]) == ("edited",) * 3


def test_a_build_may_share_exactly():
    def build():
        return share(indexed(), exact=True)

    data, twin = (onecopy.once_as("exact", build) for _ in range(2))
    data.rows[0]["id"] = "edited"
    assert (data.by_id[0]["id"], twin.by_id[0]["id"]) == ("edited", 0)


def test_once_sees_the_edits_of_an_exact_argument():
    def first_ids(rows):
        return [rows[0]["id"]] * COUNT

    rows = share(queries(), exact=True)
    before = onecopy.once(first_ids, rows)
    rows[0]["id"] = 5
    assert (before[0], onecopy.once(first_ids, rows)[0]) == (0, 5)


@pytest.mark.parametrize("name", ["a.jsonl", "a.onecopy"])
def test_each_exact_load_has_edits_of_its_own_and_no_file_changes(tmp_path, name):
    (tmp_path / "a.jsonl").write_text('{"tags": []}\n' * 3)
    onecopy.save([{"tags": []} for _ in range(3)], tmp_path / "a.onecopy")
    content = (tmp_path / name).read_bytes()
    rows, both = onecopy.load(tmp_path / name, exact=True), onecopy.load([tmp_path / name] * 2, exact=True)
    rows[0]["tags"].append(1)
    both[3]["tags"].append(2)
    both.reverse()
    assert [row["tags"] for row in rows + both] == [[1], [], [], [], [], [2], [], [], []]
    assert (tmp_path / name).read_bytes() == content


def test_the_arrays_of_an_exact_load_keep_their_writes(tmp_path):
    np.savez(tmp_path / "a.npz", small=np.zeros(2), large=np.zeros(100_000))
    arrays = onecopy.load(tmp_path / "a.npz", exact=True)
    arrays["small"] += 1
    arrays["large"][5] = 2
    gc.collect()
    assert (sent(arrays)[1]["small"][0], sent(arrays)[1]["large"][5]) == (1, 2)


def test_an_exact_load_keeps_what_the_values_of_a_torch_file_have_in_common(tmp_path):
    whole, tied, tags = torch.zeros(3_000_000), torch.zeros(3_000_000), [1]
    rows = [{"tags": tags, "window": whole[i : i + 2]} for i in range(COUNT)]
    content = {"whole": whole, "train": whole[:2_000_000], "a": tied, "b": tied, "rows": rows}
    torch.save(content, tmp_path / "a.pt")
    fresh, data = onecopy.load(tmp_path / "a.pt"), onecopy.load(tmp_path / "a.pt", exact=True)
    data["whole"] += 1
    data["a"] += 2
    data["rows"][0]["tags"].append(3)
    gc.collect()
    assert (data["train"][9], data["rows"][9]["window"][0], data["b"][9]) == (1, 1, 2)
    assert (data["rows"][9]["tags"], fresh["whole"][9]) == ([1, 3], 0)


def test_exact_takes_only_a_flag():
    with pytest.raises(ArgumentError, match="True, False or None"):
        share([], exact="no")
