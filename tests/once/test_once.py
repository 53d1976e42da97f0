"""How plain processes meet in once(): who builds, who waits and who attaches."""

import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from helpers.counted_builds import Dataset, builds, count, in_child
from helpers.holding_processes import FORK, Children
from helpers.memory import stored_bytes
from helpers.optional import optional
from helpers.sample_data import records
from onecopy import OneCopyError, SharedList, once, once_as, zeros

SCRIPTS = Path(__file__).with_name("scripts")

torch = optional("torch")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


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
    runs = []
    for options in ["--local-rank=0", "--lr=1"], ["--local_rank", "1", "--lr=1"], ["--lr=2"]:
        command = [sys.executable, SCRIPTS / "gated_build.py", *options]
        runs.append(subprocess.Popen(command, cwd=tmp_path, stdout=-1, stderr=-1))
        assert select.select([runs[-1].stderr], [], [], 60)[0]  # it builds, or says that it waits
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


def test_bad_calls():
    with pytest.raises(OneCopyError, match=r"not once\(MyDataset\(path\)\)"):
        once(records(3))
    with pytest.raises(ValueError, match="needs a string as the name"):
        once_as(records, 3)

    def endless():
        return once(endless)

    with pytest.raises(OneCopyError, match="wait for itself"):
        once(endless)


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
