"""verify(): what it finds, what it lets pass, and that it leaves the caller as it was."""

import collections
import dataclasses
import datetime
import decimal
import enum
import io
import itertools
import multiprocessing
import os
import pathlib
import pickle
import random
import signal
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
import scipy.sparse

import onecopy
from helpers.optional import optional
from helpers.processes import environment, run_script
from onecopy._verify.trial import Trial
from onecopy.errors import ArgumentError

torch = optional("torch")
Image = optional("PIL.Image")

SCRIPTS = pathlib.Path(__file__).with_name("scripts")
ROWS = 2000
NAN = float("nan")


class Rows:
    """A map-style dataset that is large enough to move. `read` makes a sample of a record."""

    def __init__(self, read=lambda row: row, rows=None):
        self.rows = rows or [
            {"id": number, "neg": [number, number + 1, number + 2]} for number in range(ROWS)
        ]
        self.read = read

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.read(self.rows[index])


class TwoFaced(Rows):
    """Gives `plain()` until it is shared, and then `shared()`."""

    def __init__(self, plain, shared):
        super().__init__(rows=[0.5] * ROWS)
        self.makers = plain, shared

    def __getitem__(self, index):
        return self.makers[type(self.rows) is not list]()


def rotate(row):
    row["neg"].append(row["neg"].pop(0))
    return row


def fresh(dataset, samples=3):
    return onecopy.verify(dataset, exact=False, samples=samples)


def found(result):
    assert result.verdict == "different", result
    assert not result
    assert not result.too_random
    return result.path, result.plain, result.shared


@dataclasses.dataclass(frozen=True)
class Box:
    corner: object


class Slotted:
    __slots__ = ("set", "unset")

    def __init__(self, value):
        self.set = value


class Tree:
    def __init__(self, parent, depth):
        self.parent, self.depth = parent, depth
        self.children = [Tree(self, depth - 1) for _ in range(3 if depth else 0)]


class Color(enum.Enum):
    RED = 1
    BLUE = 2


Pair = collections.namedtuple("Pair", "first second")


def cycle(value):
    looped = [value]
    looped.append(looped)
    return looped


def nested(value, depth):
    for _ in range(depth):
        value = [value]
    return value


def changed(values, index, value):
    values[index] = value
    return values


def test_agreement_is_true_and_silent(capfd):
    result = onecopy.verify(Rows(lambda row: print("reading") or row), exact=False)
    assert result
    assert isinstance(result, onecopy.types.Verification)
    assert (result.verdict, result.too_random, result.path) == ("same", False, None)
    assert str(result) == repr(result) == "The plain and the shared dataset agree in 400 reads."
    assert capfd.readouterr() == ("", "")
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_lost_edit_is_printed_with_its_path(capsys):
    dataset = Rows(rotate)
    result = fresh(dataset)
    assert found(result) == ('dataset[0]["neg"][0]', "2", "1")
    assert capsys.readouterr().out == f"{result}\n"
    assert 'dataset[0]["neg"][0], in read 2 of pass 1:\n  plain:  2\n  shared: 1\n' in str(result)
    assert type(dataset.rows) is list
    assert dataset.rows == Rows().rows


def test_by_default_edits_stick():
    assert onecopy.verify(Rows(rotate), samples=5)


def test_the_last_index_is_read():
    result = fresh(Rows(lambda row: rotate(row) if row["id"] == ROWS - 1 else row), samples=2)
    assert found(result)[0] == f'dataset[{ROWS - 1}]["neg"][0]'


def test_an_edit_that_shows_only_in_the_second_pass():
    def count(row):
        row["id"] += 1
        return row["id"] > 2

    assert "dataset[0], in read 1 of pass 2" in str(fresh(Rows(count), samples=1))


def test_another_length():
    class Shrinks(Rows):
        def __len__(self):
            return 9 if type(self.rows) is list else 2

    assert found(fresh(Shrinks())) == ("len(dataset)", "9", "2")


def test_batched_reads():
    class Batched(Rows):
        def __getitems__(self, indices):
            return [rotate(self.rows[index])["neg"][0] for index in indices]

    assert found(fresh(Batched(), 2)) == (f"dataset.__getitems__([0, {ROWS - 1}])[0]", "2", "1")


@pytest.mark.parametrize(
    "make",
    [
        lambda: Rows().rows,
        lambda: tuple(Rows().rows),
        lambda: {f"key {number}": [number] for number in range(ROWS)},
        lambda: {Box(number): [number] for number in range(ROWS)},
        lambda: {"images": Rows().rows, "names": ["a"] * ROWS},
        lambda: np.arange(40_000).reshape(-1, 4),
        lambda: np.array([[number] for number in range(ROWS)] + [None], object),
        lambda: pd.DataFrame({"a": np.arange(9000), "b": pd.Series([[1]] * 9000, dtype=object)}),
    ],
    ids=["list", "tuple", "dict", "instance_keys", "dict_of_lists", "array", "object_array", "frame"],
)
def test_bare_data(make):
    result = fresh(make())
    assert result
    assert not result.notes


class Buckets:
    def __init__(self, shuffles):
        self.buckets, self.shuffles = [list(range(9)) for _ in range(ROWS)], shuffles

    def __iter__(self):
        for bucket in self.buckets:
            if self.shuffles:
                random.shuffle(bucket)
        return itertools.cycle(self.buckets)


def test_an_endless_iterable():
    assert "agree in 6 reads" in str(fresh(Buckets(shuffles=False)))
    assert found(fresh(Buckets(shuffles=True)))[0].startswith("list(dataset)[0][")


def test_a_dataset_with_indices_is_iterated_too():
    class Both(Rows):
        def __iter__(self):
            return map(rotate, self.rows[1:2])

    assert 'list(dataset)[0]["neg"][0], in pass 2' in str(fresh(Both(), 1))


def test_an_iteration_that_ends_early():
    class Short(Buckets):
        def __iter__(self):
            return iter(range(2 if type(self.buckets) is list else 1))

    assert found(fresh(Short(False))) == ("list(dataset)[1]", "1", "the end of the items")


def test_a_generator_is_not_used_up():
    numbers = (number for number in range(4))
    assert "agree in 4 reads" in str(fresh(numbers))
    assert list(numbers) == [0, 1, 2, 3]


def test_torch_datasets():
    class Stream(torch.utils.data.IterableDataset):
        def __len__(self):
            return 5

        def __iter__(self):
            return (torch.rand(300, 300) @ torch.rand(300, 300) for _ in range(5))

    next(iter(Stream()))  # starts this process's OpenMP threads
    tensors = torch.utils.data.TensorDataset(torch.rand(ROWS, 20), torch.arange(ROWS))
    threads, state = torch.get_num_threads(), torch.get_rng_state()
    assert "agree in 6 reads" in str(fresh(Stream()))
    assert fresh(tensors)
    assert torch.get_num_threads() == threads
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(ArgumentError, match=r"DataLoader\. Pass its `\.dataset`"):
        fresh(torch.utils.data.DataLoader(Stream()))


DIFFERENCES = [
    (1, 1.0, "", "1", "1.0"),
    ([0, 1], [0, True], "[1]", "1", "True"),
    ([0, 1], [0, np.int64(1)], "[1]", "1", "numpy.int64(1)"),
    (0.0, -0.0, "", "0.0", "-0.0"),
    ([1], (1,), "", "list", "tuple"),
    ([1], [1, 2], "[1]", "nothing", "2"),
    ([[1], 2], [[], 2], "[0][0]", "1", "nothing"),
    ({"a": 1, "b": 2}, {"b": 2, "a": 1}, "", 'has ["a"] next', 'has ["b"] next'),
    ({1: 0}, {True: 0}, "", "has [1] next", "has [True] next"),
    ({Box(1): 0}, {Box(2): 0}, ".keys()[0].corner", "1", "2"),
    ({1, 2}, {1, 3}, "", "has the member 2", "has the member 3"),
    (list(range(2000)), changed(list(range(2000)), 1500, "x"), "[1500]", "1500", "'x'"),
    ("\x1b", "\n", "", r"'\x1b'", r"'\n'"),
    (Pair(1, Box(2)), Pair(1, Box(3)), ".second.corner", "2", "3"),
    (Slotted(1), Slotted(2), ".set", "1", "2"),
    (cycle(1), [1, [1]], "[1]", "the list that holds this, at depth 1", "list"),
    (collections.deque([1]), collections.deque([2]), "[0]", "1", "2"),
    (Color.RED, Color.BLUE, "", "<Color.RED: 1>", "<Color.BLUE: 2>"),
    (decimal.Decimal("1.0"), decimal.Decimal("1"), "", "Decimal('1.0')", "Decimal('1')"),
    (np.zeros((400, 400)), changed(np.zeros((400, 400)), (399, 7), -0.0), "[399, 7]", "0.0", "-0.0"),
    (np.zeros(2, "i4, f8"), changed(np.zeros(2, "i4, f8"), 1, (0, 2)), '["f1"][1]', "0.0", "2.0"),
    (np.ma.array([1], mask=[0]), np.ma.array([1], mask=[1]), ".mask[0]", "False", "True"),
    (pd.DataFrame({"a": [1, 2]}), pd.DataFrame({"a": [1, 3]}), '["a"].iloc[1]', "2", "3"),
    (pd.Series(["a"], dtype="category"), pd.Series(["b"], dtype="category"), ".iloc[0]", "'a'", "'b'"),
    (pa.table({"a": [1, 2]}), pa.table({"a": [1, None]}), '["a"][1]', "2", "None"),
    (scipy.sparse.csr_matrix([[0, 1]]), scipy.sparse.csr_matrix([[0, 2]]), ".tocoo().data[0]", "1", "2"),
]


def first_differences(pairs):
    """The path and both texts of the first difference in each pair. One trial has them all, to save forks."""
    names = [chr(ord("a") + number // 26) + chr(ord("a") + number % 26) for number in range(len(pairs))]
    plain, shared = (dict(zip(names, side, strict=True)) for side in zip(*pairs, strict=True))
    trial = Trial(TwoFaced(lambda: plain, lambda: shared), onecopy.share, 1)
    trial.run()
    first = dict.fromkeys(names)
    for each in reversed(trial.differences.values()):
        name, _, path = each.path.removeprefix('dataset[0]["').partition('"]')
        first[name] = path, each.left, each.right
    return list(first.values())


def test_values_differ_by_type_and_bits():
    assert first_differences([case[:2] for case in DIFFERENCES]) == [case[2:] for case in DIFFERENCES]


def test_a_difference_is_short_and_shows_what_differs():
    cases = [
        (np.zeros(2, "f4"), np.zeros(2, "i4"), "float32", "int32"),
        (np.zeros((2, 3)), np.zeros((3, 2)), "(2, 3)", "(3, 2)"),
        ("a" * 200_000 + "b", "a" * 200_000 + "c", "aab", "aac"),
        (10**5000, 10**5000 + 1, "000", "001"),
        ({Box(1)}, {Box(2)}, "Box", "Box"),
        (nested(1, 3000), nested(2, 3000), "1", "2"),
        (random.Random(1), random.Random(2), "", ""),
        (io.BytesIO(b"a"), io.BytesIO(b"b"), "b'a'", "b'b'"),
    ]
    for case, (path, one, other) in zip(cases, first_differences([case[:2] for case in cases]), strict=True):
        assert case[2] in one
        assert case[3] in other
        assert one != other
        assert len(path + one + other) < 300


def test_equal_values_agree_wherever_they_lie():
    def make(is_shared):
        inner = [1]
        return [
            [NAN, -NAN if is_shared else NAN, np.array([NAN, -NAN if is_shared else NAN])],
            [inner, [1] if is_shared else inner],
            np.arange(6).reshape(2, 3).copy("F" if is_shared else "C"),
            np.ones(3, np.longdouble),
            np.array(["a", "bc"]),
            np.zeros((0, 2)),
            np.array(1.5),
            {Slotted(number) for number in range(20)},
            {Slotted(1): object(), frozenset({1, Box(2)}): len},
            [
                cycle(1),
                lambda: 0,
                Box,
                pathlib.Path("a"),
                datetime.date(2020, 1, 2),
                bytearray(b"a"),
                range(2),
            ],
            [pd.Timestamp(0), pd.NA, np.datetime64(1, "ns"), {"a": 1}.keys(), pa.scalar(1), slice(1)],
        ]

    result = fresh(TwoFaced(lambda: make(False), lambda: make(True)), 1)
    assert result
    assert not result.notes


def torch_samples(number):
    from torch_geometric.data import Data, HeteroData

    values = torch.tensor([0.0, number])
    mixed = HeteroData()
    mixed["paper"].x = values
    return {
        "[1]": values.bfloat16(),
        "[0, 1]": values.expand(2, 2).requires_grad_(),
        ".values()[0]": values.to_sparse(),
        '["x"][1]': Data(x=values),
        '["paper"]["x"][1]': mixed,
        "[0, 0]": Image.new("F", (2, 2), number),
    }


def test_tensors_images_and_graphs():
    ones, twos = torch_samples(1), torch_samples(2)
    result = fresh(Rows(rows=[list(ones.values())[2:], ones["[1]"]] * ROWS), 2)
    assert result
    assert not result.notes
    pairs = [(ones[path], twos[path]) for path in ones]
    assert first_differences(pairs) == [(path, "1.0", "2.0") for path in ones]


def test_shared_values_count_as_what_they_stand_for():
    class Whole(Rows):
        def __init__(self):
            super().__init__()
            self.table = collections.OrderedDict((number, str(number)) for number in range(ROWS))
            self.cells = np.array([str(number) for number in range(ROWS)], object)
            self.frame = pd.DataFrame({"a": pd.Series([[1]] * ROWS, dtype=object), "b": np.arange(ROWS)})

        def __getitem__(self, index):
            return self, self.rows[:5], self.table, self.table.values(), self.cells[:50], self.frame[:50]

    result = fresh(Whole(), 1)
    assert result
    assert not result.notes


def test_a_sample_that_leads_to_a_whole_graph_is_compared_nearby():
    class Leaves(Rows):
        def __init__(self):
            super().__init__(rows=[Tree(None, 7)])
            for node in self.rows:
                self.rows += node.children

    result = fresh(Leaves(), 2)
    assert result
    assert [note.partition(":")[0] for note in result.notes] == ["Some values were not compared in full"]


def test_a_sample_is_described_before_the_next_read_edits_it():
    buffer = [0]
    plain, shared = itertools.count(), itertools.count()
    assert fresh(TwoFaced(lambda: changed(buffer, 0, next(plain)), lambda: [next(shared)]))


def test_a_large_sample_is_streamed():
    dataset = Rows(lambda row: np.broadcast_to(np.arange(1000.0), (2000, 1000)))
    fresh(Rows(), 1)  # imports
    tracemalloc.start()
    try:
        assert fresh(dataset, 1)
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_seeded_randomness_agrees():
    own = np.random.default_rng()
    assert fresh(Rows(lambda row: (random.random(), np.random.rand(), own.random())))


def test_unseeded_randomness_is_too_random(capsys):
    result = fresh(Rows(lambda row: {"id": row["id"], "time": time.monotonic_ns()}))
    assert not result
    assert (result.verdict, result.too_random, result.path) == ("too_random", True, 'dataset[0]["time"]')
    assert "too random to judge" in capsys.readouterr().out


def test_a_coin_is_never_taken_for_a_difference():
    def toss(row):
        return {f"coin of {row['id']}": os.urandom(1)[0] % 2, "run": [0] * (os.urandom(1)[0] % 3)}

    def without_first(row):  # the first index has a key of its own, with too few tosses
        return toss(row) if row["id"] > 9 else {}

    assert fresh(Rows(without_first), 30).too_random


def test_a_difference_beside_random_fields_is_found():
    result = fresh(Rows(lambda row: (os.urandom(8), np.random.default_rng().random(9), rotate(row))))
    assert found(result)[0] == 'dataset[0][2]["neg"][0]'
    assert "Too random to judge: dataset[0][0], dataset[0][1][0]." in str(result)


def test_a_difference_that_does_not_come_again_is_too_random(tmp_path):
    def read(row):
        is_cached = (tmp_path / "cache").exists()
        (tmp_path / "cache").touch()
        return is_cached

    assert fresh(Rows(read)).too_random


def test_the_same_error_in_both_is_agreement():
    result = fresh(Rows(lambda row: 1 / row["id"]))
    assert result
    assert "in 4 of the reads: dataset[0] raises ZeroDivisionError: division by zero" in str(result)


def test_an_error_in_one_is_a_difference():
    result = fresh(TwoFaced(lambda: 1, lambda: {}["key"]))
    assert found(result) == ("dataset[0]", "1", "raises KeyError: 'key'")


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (Rows(lambda row: sys.exit("no file")), "dataset[0] raises SystemExit: no file"),
        ([], "it is empty"),
        (iter([]), "it is empty"),
        (Rows(lambda row: threading.Lock()), "dataset[0] is _thread.lock"),
    ],
    ids=["errors", "empty", "used_up", "opaque"],
)
def test_a_dataset_without_a_readable_sample_is_not_true(dataset, cause):
    result = fresh(dataset)
    assert not result
    assert result.verdict == "failed"
    assert f"No sample of the dataset could be compared: {cause}." in str(result)


def test_a_share_that_raises_is_reported():
    result = fresh([{"lock": threading.Lock()} if number == 7 else {"id": number} for number in range(ROWS)])
    assert result.verdict == "failed"
    assert 'share() raised UnstorableError: Cannot share data[7]["lock"]' in str(result)


def test_warnings_of_share_are_in_the_report():
    dataset = Rows()
    dataset.text = "x" * (2 << 20)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        filters = list(warnings.filters)
        result = fresh(dataset)
        assert warnings.filters == filters
    assert result
    assert len(result.warnings) == 1
    assert "dataset.text" in str(result)


@pytest.mark.parametrize(
    "make", [lambda: Rows(rows=[1, 2]), lambda: onecopy.share(Rows(rotate), exact=False)]
)
def test_it_says_when_nothing_moved(make):
    assert "share() moved nothing" in str(fresh(make()))


@pytest.mark.parametrize(
    ("end", "text"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGTERM), "crashed with signal 15 (Terminated) at"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed, perhaps for lack of memory, at"),
        (lambda: os._exit(3), "exited with status 3 at"),
    ],
    ids=["signal", "kill", "exit"],
)
def test_a_crash_is_reported(end, text):
    handler = signal.signal(signal.SIGTERM, lambda *_: None)  # which a child must not run
    try:
        result = fresh(TwoFaced(lambda: 1, end))
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert result.verdict == "failed"
    assert str(result) == f"The process that read the shared dataset {text} dataset[0], in read 1 of pass 1."


def test_a_crash_is_seen_while_a_grandchild_lives():
    ours, theirs = socket.socketpair()

    def crash():
        if os.fork() == 0:
            ours.close()
            theirs.recv(1)
        os._exit(3)

    with ours, theirs:
        assert "exited with status 3" in str(fresh(TwoFaced(lambda: 1, crash)))


def test_random_states_and_signals_stay():
    def states():
        return (
            random.getstate(),
            pickle.dumps(np.random.get_state()),
            signal.pthread_sigmask(signal.SIG_BLOCK, ()),
        )

    before, descriptors = states(), psutil.Process().num_fds()
    assert fresh(Rows(lambda row: random.random() + np.random.rand()))
    assert states() == before
    assert psutil.Process().num_fds() <= descriptors


def test_open_files_stay(tmp_path):
    (tmp_path / "data").write_bytes(bytes(range(200)))
    with open(tmp_path / "data", "rb", buffering=0) as data, open(tmp_path / "log", "w") as log:
        data.read(5)
        log.write("buffered")
        assert fresh(Rows(lambda row: (data.read(1), print("read", file=log, flush=True))))
        assert data.read(1) == b"\5"
    assert (tmp_path / "log").read_text() == "buffered"


def test_a_pipe_is_not_drained():
    reading, writing = os.pipe()
    os.write(writing, b"abc")
    os.close(writing)
    with open(reading, "rb", buffering=0) as pipe:
        assert fresh(Rows(lambda row: pipe.read(1))).verdict == "failed"
        assert pipe.read() == b"abc"


def test_writes_to_mapped_memory_stay_in_the_children(tmp_path):
    dataset = Rows()
    dataset.on_file = np.memmap(tmp_path / "data", "i8", "w+", shape=9)
    dataset.counter = multiprocessing.Value("i", 0)
    dataset.tensor = torch.zeros(3).share_memory_()

    def count(row):
        with dataset.counter.get_lock():
            dataset.counter.value += 1
        dataset.on_file[3] += 1
        return dataset.counter.value, dataset.on_file[3], dataset.tensor.add_(1)

    dataset.read = count
    assert fresh(dataset)
    assert count(None)[:2] == (1, 1)
    assert dataset.tensor.tolist() == [1, 1, 1]


def test_from_a_thread():
    results = []
    thread = threading.Thread(target=lambda: results.append(fresh(Rows())))
    thread.start()
    thread.join()
    assert results[0]


def test_in_a_daemonic_script_that_ignores_its_children_and_uses_a_folder(tmp_path):
    script = """
        import atexit, multiprocessing, os, signal, sys
        os.environ["ONECOPY_DIR"] = sys.argv[1]
        import onecopy

        def check():
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
            print("before", end=" ")
            print(onecopy.verify(list(range(5000)), exact=False).verdict)

        atexit.register(print, "exit")
        process = multiprocessing.get_context("fork").Process(target=check, daemon=True)
        process.start()
        process.join()
        check()
        print({"torch", "psutil", "rich"} & set(sys.modules))
    """
    (folder := tmp_path / "segments").mkdir()
    assert run_script(tmp_path, script, folder) == "before same\nbefore same\nset()\nexit\n"
    assert [path for path in folder.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl_c", "kill"])
def test_children_end_with_the_call(tmp_path, monkeypatch, number):
    monkeypatch.chdir(tmp_path)  # a socket's path is short
    command = [sys.executable, SCRIPTS / "stalled_verify.py", "socket"]
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
        server.listen()
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment()
        ) as job:
            with server.accept()[0] as reader:
                children = psutil.Process(job.pid).children()
                job.send_signal(number)
                assert reader.recv(1) == b""
            assert len(children) == 2
            if number == signal.SIGINT:
                assert job.stdout.readline() == b"interrupted\n"
                assert not psutil.Process(job.pid).children()
            else:
                assert job.stdout.read() == b""


@pytest.mark.parametrize(
    ("dataset", "options", "text"),
    [
        (Rows, {}, "the class Rows. Pass an instance"),
        ("train.json", {}, "a str. Load the data first"),
        (None, {}, "a NoneType, which has neither"),
        ([1], {"samples": 0}, "samples=0 will not do"),
        ([1], {"samples": "all"}, "samples='all' will not do"),
        ([1], {"exact": "yes"}, "exact='yes' will not do"),
    ],
)
def test_bad_arguments(dataset, options, text):
    with pytest.raises(ArgumentError, match=text):
        onecopy.verify(dataset, **options)
