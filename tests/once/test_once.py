"""once() between plain processes. A build counts itself by making a file in the folder that it is given."""

import cProfile
import io
import multiprocessing
import os
import pickle
import random
import select
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing.shared_memory import ShareableList
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.holding_processes import Children, attached
from helpers.memory import stored_bytes
from helpers.optional import optional
from helpers.sample_data import records
from onecopy import OneCopyError, SharedList, once, once_as, share, zeros
from onecopy._once.manifest import _recent

SCRIPTS = Path(__file__).with_name("scripts")

torch = optional("torch")

FOLD = 0
NUMBERS = {}
FORK = multiprocessing.get_context("fork")


def count(folder):
    os.close(tempfile.mkstemp(dir=folder, prefix="built")[0])


def builds(folder):
    return len(list(folder.glob("built*")))


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Dataset:
    def __init__(self, folder, size=5000, transform=None):
        count(folder)
        self.rows, self.x, self.transform = (
            records(size),
            torch.from_numpy(np.arange(size * 100.0)),
            transform,
        )
        self.small = {"classes": ["a", "b"]}


def gated(folder, fails=False):
    count(folder)
    (folder / f"builder-{os.getpid()}").touch()
    wait_for((folder / "go").exists)
    if fails:
        raise KeyError("no such split")
    return [os.getpid()] * 100


def serve(connection, work):
    try:
        result = work()
        connection.send(result.rows[-1] if isinstance(result, Dataset) else list(result))
    except Exception as error:
        connection.send((isinstance(error, KeyError), str(error), str(error.__cause__)))
    time.sleep(100)


@contextmanager
def holders(number, work, context=FORK):
    """Processes that call `work`, report, and hold the result."""
    pipes = [context.Pipe(False) for _ in range(number)]
    processes = [context.Process(target=serve, args=(sender, work)) for _, sender in pipes]
    for process in processes:
        process.start()
    try:
        yield {process.pid: receiver for process, (receiver, _) in zip(processes, pipes, strict=True)}
    finally:
        for process in processes:
            process.kill()
            process.join()


def once_gated(folder, **options):
    sys.stderr = (folder / "log").open("a")
    return once(gated, folder, **options)


def await_waiters(folder, number):
    log = folder / "log"
    wait_for(lambda: log.exists() and log.read_text().count("is waiting") >= number)
    return log.read_text()


def in_child(work, describe=list):
    with Children() as children:
        return children.run(work, describe)


def test_one_process_builds_and_a_late_one_attaches_through_any_holder(tmp_path, context):
    with ExitStack() as builder:
        (first,) = builder.enter_context(holders(1, partial(once, records, 777), context)).values()
        assert first.recv() == records(777)
    with holders(3, partial(once, Dataset, tmp_path), context) as others:
        assert [receiver.recv() for receiver in others.values()] == [records(5000)[-1]] * 3
        dataset = once(Dataset, tmp_path)
    with holders(1, partial(once, Dataset, tmp_path), context) as late:
        assert next(iter(late.values())).recv() == records(5000)[-1]
    assert builds(tmp_path) == 1
    assert type(dataset.rows) is SharedList
    assert dataset.x[-1] == 499_999
    assert dataset.small == {"classes": ["a", "b"]}
    del dataset
    assert stored_bytes() == 0
    assert once(Dataset, tmp_path).rows
    assert builds(tmp_path) == 2


def test_waiters_say_what_they_wait_for_and_take_over_from_a_killed_builder(tmp_path):
    with holders(3, lambda: once_gated(tmp_path)) as processes:
        said = await_waiters(tmp_path, 2)
        (builder,) = (int(path.name.split("-")[1]) for path in tmp_path.glob("builder-*"))
        assert f"waiting for process {builder} to build gated" in said
        os.kill(builder, signal.SIGKILL)
        del processes[builder]
        wait_for(lambda: builds(tmp_path) == 2)
        (tmp_path / "go").touch()
        first, second = (receiver.recv() for receiver in processes.values())
    assert first == second
    assert first[0] in processes
    assert builds(tmp_path) == 2


def test_waiters_raise_the_builders_error(tmp_path):
    with holders(3, lambda: once_gated(tmp_path, fails=True)) as processes:
        await_waiters(tmp_path, 2)
        (tmp_path / "go").touch()
        reports = [receiver.recv() for receiver in processes.values()]
    assert all(is_key_error and "no such split" in message for is_key_error, message, _ in reports)
    assert sum("in gated" in cause for *_, cause in reports) == 2
    assert builds(tmp_path) == 1


def test_the_same_script_started_twice_although_its_builder_ends_at_once(tmp_path):
    commands = [["--local-rank=0", "--lr=1"], ["--local_rank", "1", "--lr=1"], ["--lr=2"]]
    runs = [
        subprocess.Popen(
            [sys.executable, SCRIPTS / "gated_build.py", *options], cwd=tmp_path, stdout=-1, stderr=-1
        )
        for options in commands
    ]
    assert select.select([run.stderr for run in runs], [], [], 60)[0]
    (tmp_path / "go").mkdir()
    first, second, third = (run.communicate()[0] for run in runs)
    assert first == second != third
    assert first
    assert third


def test_each_call_of_a_process_gets_its_own_result_and_meets_the_same_call_of_others():
    def two_calls():
        return [once(lambda: np.random.default_rng().random(10**5)) for _ in range(2)]

    with Children() as children:
        first, second = (children.run(two_calls, lambda both: [x[0] for x in both]) for _ in range(2))
    assert first == second
    assert first[0] != first[1]


def test_a_second_call_does_not_get_the_live_state_of_the_first():
    kept = []
    for _ in range(2):
        kept.append(once(zeros, 2000, int))
        kept[-1] += 1
    assert [counts[0] for counts in kept] == [1, 1]


def test_threads_get_a_result_each(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: once(Dataset, tmp_path), range(4)))
    results[0].x += 1
    assert [result.x[0] for result in results] == [1, 0, 0, 0]


def test_a_worker_attaches_to_its_parents_latest_call(tmp_path, context):
    for _ in range(3):
        dataset = once(Dataset, tmp_path)
    with holders(1, partial(once, Dataset, tmp_path), context) as workers:
        assert next(iter(workers.values())).recv() == dataset.rows[-1]
    assert builds(tmp_path) == 3


def test_a_worker_attaches_for_each_task_unless_the_results_could_differ(tmp_path):
    def draw():
        return np.random.default_rng().random(10**5)

    dataset, drawn = once(Dataset, tmp_path), once(draw)
    assert in_child(lambda: [once(Dataset, tmp_path).rows[-1] for _ in range(3)]) == [dataset.rows[-1]] * 3
    assert builds(tmp_path) == 1
    first, second = in_child(lambda: [once(draw)[0] for _ in range(2)])
    assert drawn[0] == first != second


def test_equal_requests_meet_and_different_ones_do_not(tmp_path):
    def describe(value, folder=tmp_path):
        count(folder)
        return [repr(value)] * 50

    def arguments():
        big = np.zeros(5000)
        return [
            *(0, 1, 1.0, True, "1", b"1", None, -0.0, 0.0, 10**30, (1,), [1], {1}, {1: 1}, Path("1")),
            *(["ab", "c"], ["a", "bc"], [[1], 2], [[1, 2]], {"a": 1, "b": 2}, {"b": 2, "a": 1}, range(1)),
            *(
                big,
                big.astype(int),
                big.reshape(2, -1),
                np.where(np.arange(5000) == 2500, 1, big),
                np.float64(0),
            ),
            *(torch.zeros(5000), torch.zeros(5000, dtype=torch.bfloat16), torch.float32, torch.float16),
            *(SimpleNamespace(a=1), SimpleNamespace(a=2), np.random.default_rng(1), np.random.default_rng(2)),
            *(shared, shared[1:], lambda: 1, lambda: 2, str.upper, str.lower, "a".upper, "b".upper),
        ]

    shared = share(records(50))
    kept = [once(describe, value) for value in arguments()]
    assert builds(tmp_path) == len(kept)
    assert in_child(lambda: [once(describe, value)[0] for value in arguments()]) == [rows[0] for rows in kept]
    assert builds(tmp_path) == len(kept)


def test_a_loop_over_folds_gets_each_fold(monkeypatch):
    kept = []
    for fold in range(3):
        monkeypatch.setitem(globals(), "FOLD", fold)
        kept.append(once(lambda: [FOLD] * 50))
    assert [rows[0] for rows in kept] == [0, 1, 2]


def test_the_key_covers_the_kinds_of_parameter():
    pairs = [
        (lambda *given: [given] * 50, lambda **given: [given] * 50),
        (partial(lambda a=0, **rest: [a] * 50, a=1), partial(lambda a=0, /, **rest: [a] * 50, a=1)),
    ]
    for first, second in pairs:
        kept = once(first)
        assert in_child(partial(once, second)) == second() != kept


def test_only_the_settings_that_the_build_reads_count(tmp_path):
    class Module:
        def __init__(self, rank, size):
            self.settings = SimpleNamespace(rank=rank, size=size)

        def build(self):
            count(tmp_path)
            return self.rows()

        def rows(self):
            return records(self.settings.size)

    kept = once(Module(0, 50).build)
    assert in_child(lambda: once(Module(1, 50).build)) == kept
    assert in_child(lambda: once(Module(1, 60).build), len) == 60
    assert builds(tmp_path) == 2


def test_a_changed_file_is_read_again(tmp_path):
    path, kept = tmp_path / "labels.txt", []
    call = partial(once, lambda: [path.read_text()] * 50)
    for text in "abcd":  # of one size, and faster than the file system's clock
        path.write_text(text)
        assert in_child(call)[0] == text
        kept.append(call())


def test_a_file_that_the_build_makes_does_not_part_the_ranks(tmp_path):
    def download(path):
        count(path.parent)
        path.write_text("data")
        return records(50)

    assert attached(partial(once, download, tmp_path / "a")) == records(50)
    assert builds(tmp_path) == 1


def test_a_folder_that_is_made_during_the_build_or_later_does_not_part_the_ranks(tmp_path):
    def extract(folder, output):
        count(folder.parent)
        folder.mkdir()
        return records(50)

    first = once(extract, tmp_path / "images", tmp_path / "run")
    (tmp_path / "run").mkdir(), (tmp_path / "images" / "1.png").touch()
    assert in_child(partial(once, extract, tmp_path / "images", tmp_path / "run")) == first
    assert builds(tmp_path) == 1


def test_a_link_that_leads_to_another_folder_now(tmp_path):
    link, kept = tmp_path / "latest", []
    for name in "ab":
        (tmp_path / name / name).mkdir(parents=True)
        link.unlink(missing_ok=True), link.symlink_to(name)
        assert in_child(partial(once, os.listdir, link)) == [name]
        kept.append(once(os.listdir, link))
    _recent.clear()


@pytest.mark.parametrize("call", [once, partial(once_as, "name")], ids=["once", "once_as"])
def test_each_process_uses_its_own_lambdas(tmp_path, call):
    transform = [lambda x: x + 1]
    dataset = attached(partial(call, Dataset, tmp_path, transform=transform))
    assert builds(tmp_path) == 1
    assert dataset.transform[0] is transform[0]


def hdf5_file():
    return pytest.importorskip("h5py").File(io.BytesIO(), "w")


@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda: 0,
        threading.Lock,
        lambda: FORK.Value("i"),
        lambda: torch.ones(2).share_memory_(),
        lambda: sqlite3.connect(":memory:"),
        hdf5_file,
    ],
    ids=["lambda", "lock", "value", "tensor", "database", "hdf5"],
)
def test_each_process_builds_a_result_that_cannot_reach_another(tmp_path, make):
    def build():
        count(tmp_path)
        return SimpleNamespace(rows=records(2000), helpers={"f": make()})

    kind = type(make())
    result = attached(partial(once, build))
    assert (type(result.rows), type(result.helpers["f"]), builds(tmp_path)) == (SharedList, kind, 2)


def test_bad_calls():
    with pytest.raises(OneCopyError, match=r"not once\(MyDataset\(path\)\)"):
        once(records(3))
    with pytest.raises(ValueError, match="needs a string as the name"):
        once_as(records, 3)

    def endless():
        return once(endless)

    with pytest.raises(OneCopyError, match="wait for itself"):
        once(endless)


def test_a_build_may_share_with_keep(tmp_path):
    assert type(attached(lambda: once(lambda: share(Dataset(tmp_path), keep="rows"))).rows) is list
    assert builds(tmp_path) == 1


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def draws():
    return [random.random(), np.random.rand(), torch.rand(1).item()]


@pytest.mark.parametrize("own_seed", [None, 7])
def test_random_states_are_as_if_each_process_had_built(own_seed):
    def build():
        if own_seed is not None:
            seed_all(own_seed)
        return [os.getpid(), *draws()] * 50

    def call(seed, run):
        seed_all(seed)
        return [*run(build)[:4], *draws()]

    seed_all(0)
    kept = once(build)
    for seed in 0, 1:
        builder, *got = in_child(partial(call, seed, once))
        assert got == call(seed, lambda build: build())[1:]
        assert (builder == kept[0]) == (own_seed is not None or seed == 0)


@pytest.mark.parametrize(
    "make", [np.random.default_rng, random.Random, lambda seed: torch.Generator().manual_seed(seed)]
)
def test_a_generator_that_the_build_is_given_advances_in_each_process(make):
    def draw(rng):
        is_of_torch = isinstance(rng, torch.Generator)
        return [torch.rand(1, generator=rng).item() if is_of_torch else rng.random()] * 50

    def two_calls(run):
        rng = make(0)
        return run(draw, rng), draw(rng)

    assert attached(partial(two_calls, once)) == two_calls(lambda build, rng: build(rng))


def test_each_process_gets_the_changes_to_an_argument_or_a_global(monkeypatch):
    def number(word):
        return [NUMBERS.setdefault(word, len(NUMBERS))] * 50

    vocabulary = {}
    assert attached(lambda: once(lambda given: [given.setdefault("a", 0)] * 50, vocabulary))
    assert vocabulary == {"a": 0}
    monkeypatch.setitem(globals(), "NUMBERS", {})
    assert attached(lambda: [once(number, word) for word in "ab"])[1][0] == 1


def test_a_result_that_nobody_can_be_seen_to_hold_is_not_kept(tmp_path):
    for number in range(3):
        assert once(builds, tmp_path) == number
        count(tmp_path)
    _recent.clear()


@pytest.mark.guards("Patch.TRACER")
def test_a_profiler_goes_on_through_a_build():
    def build():
        return records(50)

    called = set()
    sys.setprofile(listener := lambda frame, event, argument: called.add(frame.f_code))
    try:
        once(build)
        assert sys.getprofile() is listener
    finally:
        sys.setprofile(None)
    assert build.__code__ in called
    with cProfile.Profile() as profile:
        once(build)
    assert build.__code__ in {entry.code for entry in profile.getstats()}


@pytest.mark.guards("Patch.UNAUDITED_CALLS")
def test_stat_keeps_its_features_during_a_build():
    before = set(os.supports_dir_fd)
    assert once(lambda: [os.stat in os.supports_dir_fd] * 2000)[0]
    assert os.supports_dir_fd == before


def test_a_thread_that_outlives_the_build_is_no_longer_traced():
    def build():
        pool = ThreadPoolExecutor(1)
        return SimpleNamespace(rows=records(2000), pool=pool, hook=repr(pool.submit(sys.getprofile).result()))

    result = once(build)
    with result.pool as pool:
        assert "Tracer" in result.hook
        assert pool.submit(sys.getprofile).result() is None


class BuildsLate:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        with pytest.warns(UserWarning, match="inside a DataLoader worker.*main process") as caught:
            once(records, 50)
        return len(caught)


def test_building_in_a_loader_worker_warns():
    assert list(torch.utils.data.DataLoader(BuildsLate(), None, num_workers=1)) == [1]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_neither_reads_nor_plants_a_result(monkeypatch):
    def as_stranger():
        os.setuid(65534)
        return once(lambda: [os.getuid()] * 50)

    # Both get one key, as a forger would arrange.
    monkeypatch.setattr("onecopy._once.request.key_of", lambda *parts: "same")
    if "ONECOPY_DIR" in os.environ:
        monkeypatch.setenv("ONECOPY_DIR", tempfile.gettempdir())
    with holders(1, as_stranger) as strangers:
        assert next(iter(strangers.values())).recv()[0] == 65534
        assert once(lambda: [os.getuid()] * 50)[0] == 0
    with holders(1, lambda: once(lambda: [os.getuid()] * 50)) as owners:
        assert next(iter(owners.values())).recv()[0] == 0
        with holders(1, as_stranger) as strangers:
            assert next(iter(strangers.values())).recv()[0] == 65534


def test_data_in_shared_memory_counts():
    listed = ShareableList([1])
    call = partial(once, lambda given: [given[0]] * 2000, listed)
    kept = call()
    listed[0] = 2
    assert (kept[0], in_child(call)[0]) == (1, 2)
    listed.shm.unlink()


def test_a_class_whose_module_is_no_string():
    class Odd:
        __module__ = None  # Cython's functions have a descriptor there

        def __reduce__(self):
            return int, (3,)

    assert once(lambda odd: [odd] * 2000, Odd())[0] == 3


def test_a_configs_own_resolvers_are_not_run_and_its_settings_still_count():
    configs, calls = pytest.importorskip("omegaconf").OmegaConf, []
    configs.register_new_resolver("noted", lambda: calls.append(1), replace=True)
    settings = {"unread": "${noted:}", "data": {"size": "${size}", "other": "${unread}"}}
    calls_of = [
        partial(once, lambda data: [data.size] * 50, configs.create(settings | {"size": n}).data)
        for n in (1, 2)
    ]
    kept = calls_of[0]()
    assert (kept[0], in_child(calls_of[1])[0]) == (1, 2)
    assert not calls


def test_a_file_that_is_rewritten_through_a_memmap_is_read_again(tmp_path):
    np.save(path := tmp_path / "labels.npy", np.zeros(5000))
    labels = np.load(path, mmap_mode="r+")
    with Children() as children:
        for number in 1, 2, 3:
            labels[:] = number
            assert children.run(lambda: once(lambda: np.load(path).tolist()))[0] == number


class Resize:
    def __init__(self, size):
        self.size, self.table = size, records(2000)


MISSING = object()


class Transformed:
    def __init__(self, transform):
        self.rows, self.transform, self.default = records(5000), transform, MISSING
        self.builder, self.vocabulary = os.getpid(), {"a": 1}

    def __getstate__(self):
        return vars(self) | {"vocabulary": None}


def test_an_attached_result_is_whole_and_holds_the_processes_own_inputs():
    transform = Resize(128)
    dataset = attached(lambda: once(Transformed, transform))
    assert dataset.builder != os.getpid()
    assert dataset.transform is transform
    assert dataset.default is MISSING
    assert dataset.vocabulary == {"a": 1}
    assert type(transform.table) is type(dataset.rows) is SharedList


class DataModule:
    def __init__(self):
        self.names = []

    def count(self):
        self.size = 10
        return records(50)

    def name(self):
        self.names.append("cat")
        return records(50)


def test_a_method_that_writes_to_its_instance_runs_in_each_process():
    module = DataModule()
    attached(lambda: once(module.count)), attached(lambda: once(module.name))
    assert (module.size, module.names) == (10, ["cat"])


def test_a_link_that_is_resolved_counts(tmp_path):
    with Children() as children:
        for name in "ab":
            (tmp_path / name).mkdir()
            (tmp_path / "latest").unlink(missing_ok=True), (tmp_path / "latest").symlink_to(name)
            assert children.run(lambda: once(lambda: [(tmp_path / "latest").resolve().name] * 50))[0] == name


def test_a_wrapped_function_can_be_pickled():
    assert once(lambda: [pickle.loads(pickle.dumps(os.stat))(".").st_ino] * 50)[0] == os.stat(".").st_ino


def test_a_signal_handlers_error_reaches_the_build():
    def time_out(*_):
        raise TimeoutError

    class SlowPath:
        """The recorder is the first to ask for its path."""

        calls = 0

        def __fspath__(self):
            self.calls += 1
            if self.calls == 1:
                os.kill(os.getpid(), signal.SIGUSR1)
            return "."

    earlier = signal.signal(signal.SIGUSR1, time_out)
    try:
        with pytest.raises(TimeoutError):
            once(lambda: [os.stat(SlowPath()).st_ino] * 50)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
