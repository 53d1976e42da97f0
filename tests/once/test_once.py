"""once() between plain processes. A build counts itself by making a file in the folder that it is given."""

import multiprocessing
import os
import queue
import random
import select
import signal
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

from helpers import memory
from helpers.memory import stored_bytes
from helpers.optional import optional
from helpers.processes import run_python
from helpers.sample_data import records
from onecopy import OneCopyError, SharedList, once, share
from onecopy._once.build import _recent

SCRIPTS = Path(__file__).with_name("scripts")

torch = optional("torch")

SCALE = 2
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


def test_threads_build_once(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: once(Dataset, tmp_path), range(4)))
    results[0].x += 1
    assert builds(tmp_path) == 1
    assert [result.x[0] for result in results] == [1, 0, 0, 0]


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
    assert [once(describe, value) for value in arguments()] == kept
    assert builds(tmp_path) == len(kept)


def scaled():
    return helper()


def helper():
    return [SCALE, os.environ.get("SPLIT")] * 50


def test_the_key_covers_code_globals_closures_and_the_folder(tmp_path, monkeypatch):
    kept = [once(scaled)]
    monkeypatch.setitem(globals(), "SCALE", 3)
    kept.append(once(scaled))
    monkeypatch.setenv("SPLIT", "val")
    assert [rows[:2] for rows in (*kept, once(scaled))] == [[2, None], [3, None], [3, "val"]]
    kept = [once((lambda n: lambda: [n] * 50)(number)) for number in range(3)]
    assert [rows[0] for rows in kept] == [0, 1, 2]
    for source in "lambda: [1] * 50", "lambda: [2] * 50", "lambda: [2] * 50 + [2]":
        kept.append(once(eval(source)))
        assert kept[-1] == eval(source)()
    for folder in tmp_path, tmp_path.parent:
        monkeypatch.chdir(folder)
        kept.append(once(lambda: [os.getcwd()] * 50))
        assert kept[-1][0] == str(folder)


def test_the_key_covers_the_kinds_of_parameter():
    kept = [once(lambda *given: [given] * 50), once(lambda **given: [given] * 50)]
    assert [rows[0] for rows in kept] == [(), {}]
    kept = [once(lambda a=0, **rest: [a] * 50, a=1), once(lambda a=0, /, **rest: [a] * 50, a=1)]
    assert [rows[0] for rows in kept] == [1, 0]


def test_only_the_settings_that_the_build_reads_count(tmp_path):
    class Module:
        def __init__(self, rank, size):
            self.settings = SimpleNamespace(rank=rank, size=size)

        def build(self):
            count(tmp_path)
            return self.rows()

        def rows(self):
            return records(self.settings.size)

    kept = [once(Module(rank, size).build) for rank, size in [(0, 50), (1, 50), (0, 60)]]
    assert list(map(len, kept)) == [50, 50, 60]
    assert builds(tmp_path) == 2


def test_a_changed_file_is_read_again(tmp_path):
    path, kept = tmp_path / "labels.txt", []
    for text in "abcd":  # of one size, and faster than the file system's clock
        path.write_text(text)
        kept += [once(lambda files: [Path(files["train"]).read_text()] * 50, {"train": str(path)})]
        kept += [once(lambda: [path.read_text()] * 50)]
    assert [rows[0] for rows in kept] == list("aabbccdd")


def test_a_file_that_the_build_makes_does_not_part_the_ranks(tmp_path):
    def download(path):
        count(path.parent)
        path.write_text("data")
        return records(50)

    assert once(download, tmp_path / "a") == once(download, tmp_path / "a")
    assert builds(tmp_path) == 1


def test_a_folder_that_is_made_during_the_build_or_later_does_not_part_the_ranks(tmp_path):
    def extract(folder, output):
        count(folder.parent)
        folder.mkdir()
        return records(50)

    first = once(extract, tmp_path / "images", tmp_path / "run")
    (tmp_path / "run").mkdir(), (tmp_path / "images" / "1.png").touch()
    assert once(extract, tmp_path / "images", tmp_path / "run") == first
    assert builds(tmp_path) == 1


def test_a_link_that_leads_to_another_folder_now(tmp_path):
    link, kept = tmp_path / "latest", []
    for name in "ab":
        (tmp_path / name / name).mkdir(parents=True)
        link.unlink(missing_ok=True), link.symlink_to(name)
        kept += [once(lambda root: os.listdir(root) * 50, link), once(lambda: os.listdir(link) * 50)]
    assert [rows[0] for rows in kept] == list("aabb")


def test_each_process_uses_its_own_lambdas(tmp_path):
    first, second = (once(Dataset, tmp_path, transform=[lambda x: x + 1]) for _ in range(2))
    assert builds(tmp_path) == 1
    assert second.transform[0](1) == 2
    assert second.transform[0] is not first.transform[0]


@pytest.mark.parametrize(
    "make",
    [lambda: lambda: 0, threading.Lock, lambda: FORK.Value("i"), lambda: torch.ones(2).share_memory_()],
    ids=["lambda", "lock", "value", "tensor"],
)
def test_a_part_that_cannot_reach_another_process_is_named(make):
    with pytest.raises(TypeError, match=r'result\.helpers\["f"\] is a'):
        once(lambda: SimpleNamespace(rows=records(5000), helpers={"a": [1], "f": make()}))


def test_bad_calls():
    with pytest.raises(OneCopyError, match=r"not once\(MyDataset\(path\)\)"):
        once(records(3))
    with pytest.raises(TypeError, match="argument 1 is or holds a generator"):
        once(list, (i for i in range(3)))

    def endless():
        return once(endless)

    with pytest.raises(OneCopyError, match="wait for itself"):
        once(endless)


def test_a_build_may_share_with_keep(tmp_path):
    kept = [once(lambda: share(Dataset(tmp_path), keep="rows")) for _ in range(2)]
    assert [type(dataset.rows) for dataset in kept] == [list, list]
    assert builds(tmp_path) == 1


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def draws():
    return [random.random(), np.random.rand(), torch.rand(1).item()]


@pytest.mark.parametrize("own_seed", [None, 7])
@pytest.mark.guards("Patch.SEEDERS")
def test_random_states_are_as_if_each_process_had_built(own_seed):
    def build():
        if own_seed is not None:
            seed_all(own_seed)
        return draws() * 50

    def call(seed):
        seed_all(seed)
        return [*once(build)[:3], *draws()]

    seed_all(0)
    kept, later = once(build), draws()
    for seed in 0, 1:
        with holders(1, partial(call, seed)) as waiters:
            got = next(iter(waiters.values())).recv()
        seed_all(seed)
        assert got == [*kept[:3], *(later if own_seed or seed == 0 else draws())]


def test_two_calls_that_draw_give_two_results_and_the_same_two_everywhere():
    def both():
        return [once(np.random.rand, 10**5), once(np.random.rand, 10**5)]

    train, val = both()
    with holders(1, lambda: (np.random.seed(), [array[0] for array in both()])[1]) as waiters:
        assert next(iter(waiters.values())).recv() == [train[0], val[0]] != [val[0], train[0]]


@pytest.mark.parametrize(
    "make", [np.random.default_rng, random.Random, lambda seed: torch.Generator().manual_seed(seed)]
)
def test_a_generator_that_the_build_uses_advances_in_waiters_too(tmp_path, make):
    def draw(rng):
        count(tmp_path)
        return [
            torch.rand(1, generator=rng).item() if isinstance(rng, torch.Generator) else rng.random()
        ] * 50

    builder, waiter = ([once(draw, rng), once(draw, rng)] for rng in (make(0), make(0)))
    assert builder == waiter
    assert builder[0] != builder[1]
    assert builds(tmp_path) == 2


def test_a_build_that_reads_what_cannot_be_compared_never_gets_other_data():
    def rest_of(items):
        with pytest.warns(UserWarning, match="reads a generator"):
            return once(lambda: list(items))

    assert [rest_of(letter for letter in word) for word in ("ab", "cd")] == [["a", "b"], ["c", "d"]]


def test_settings_that_are_reached_indirectly_count(tmp_path, monkeypatch):
    settings, split = SimpleNamespace(n_train=40), "train"
    monkeypatch.setenv("HOME", str(tmp_path))

    def results():
        return [
            once(lambda: [getattr(settings, f"n_{split}")] * 50),
            once(lambda module: [module.MIB] * 50, memory),
            once(lambda name: [int(os.environ[name])] * 50, "COUNT"),
            once(lambda path: [int(Path(path).expanduser().read_text())] * 50, "~/count"),
        ]

    kept = []
    for number in 1, 2:
        settings.n_train = number
        monkeypatch.setattr(memory, "MIB", number)
        monkeypatch.setenv("COUNT", str(number))
        (tmp_path / "count").write_text(str(number))
        kept.append(results())
        assert [rows[0] for rows in kept[-1]] == [number] * 4


def test_a_result_that_nobody_can_be_seen_to_hold_is_not_kept(tmp_path):
    for number in range(3):
        assert once(builds, tmp_path) == number
        count(tmp_path)
    _recent.clear()


def test_a_build_that_changes_its_argument_warns():
    with pytest.warns(UserWarning, match="changed its argument 1"):
        once(lambda vocabulary: [vocabulary.setdefault("a", 0)] * 50, {})


class BuildsLate:
    def __len__(self):
        return 1

    def __getitem__(self, index):
        with pytest.warns(UserWarning, match="inside a DataLoader worker.*main process") as caught:
            once(records, 50)
        return len(caught)


def test_building_in_a_loader_worker_warns():
    assert list(torch.utils.data.DataLoader(BuildsLate(), None, num_workers=1)) == [1]


def test_plain_share_under_several_ranks_warns_once():
    run_python(SCRIPTS / "share_under_ranks.py")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_neither_reads_nor_plants_a_result(monkeypatch):
    def as_stranger():
        os.setuid(65534)
        return once(lambda: [os.getuid()] * 50)

    # Both get one key, as a forger would arrange.
    monkeypatch.setattr("onecopy._once.key.request.key_of", lambda *parts: "same")
    if "ONECOPY_DIR" in os.environ:
        monkeypatch.setenv("ONECOPY_DIR", tempfile.gettempdir())
    with holders(1, as_stranger) as strangers:
        assert next(iter(strangers.values())).recv()[0] == 65534
        assert once(lambda: [os.getuid()] * 50)[0] == 0
    with holders(1, lambda: once(lambda: [os.getuid()] * 50)) as owners:
        assert next(iter(owners.values())).recv()[0] == 0
        with holders(1, as_stranger) as strangers:
            assert next(iter(strangers.values())).recv()[0] == 65534


def test_data_in_queues_thread_locals_and_shared_memory_counts():
    kept = []
    for number in 1, 2:
        local, waiting, listed = threading.local(), queue.Queue(), ShareableList([number])
        local.number = number
        waiting.put(number)
        kept.append(once(lambda given: [given.number] * 2000, local))
        kept.append(once(lambda given: [given.queue[0]] * 2000, waiting))
        kept.append(once(lambda given: [given[0]] * 2000, listed))
        listed.shm.unlink()
    assert [each[0] for each in kept] == [1, 1, 1, 2, 2, 2]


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
    kept = [once(lambda data: [data.size] * 50, configs.create(settings | {"size": n}).data) for n in (1, 2)]
    assert [rows[0] for rows in kept] == [1, 2]
    assert not calls
