"""Edits reach a worker under every start method, and a worker's own reach nobody."""

import numpy as np
import pytest

from helpers.exact_data import COUNT, Rotating, indexed, report, scribble, tree
from helpers.processes import run_script, through_workers
from onecopy import share


def test_edits_made_before_a_worker_starts_reach_it(context):
    data = indexed()
    data.volume, data.root = np.zeros(20_000), tree(count=3000)
    data.windows = [data.volume[i : i + 2] for i in range(COUNT)]
    share(data, exact=True)
    data.rows[0]["neg"].clear()
    data.rows[2]["box"] *= 2
    data.rows.append("added")
    data.volume[1], data.root.children[0].value = 7, "edited"
    data.first, data.inner = data.rows[3], data.rows[4]["neg"]
    queue = context.SimpleQueue()
    worker = context.Process(target=report, args=(data, queue))
    worker.start()
    seen, same, others = queue.get()
    worker.join()
    assert seen == ([], [1, 2, 3, 4, "worker"], [0, 2, 4, 6], "added")
    assert (same, others) == ((True, True), (7, "edited", "SharedList"))
    assert data.rows[1]["neg"] == [1, 2, 3, 4]


def test_a_loaders_worker_rotates_negatives(context):
    assert through_workers(share(Rotating(), exact=True), context) == [0, 1, 1, 2, 2, 3]


def test_each_task_of_a_pool_edits_its_own_copy(context):
    data = share(Rotating(), exact=True)
    assert data[0] == 0
    with context.Pool(1) as pool:
        assert [pool.apply(data.__getitem__, (0,)) for _ in range(3)] == [1, 1, 1]


def test_joblib_gets_the_edits(tmp_path):
    script = """
        import joblib, onecopy
        from helpers.exact_data import Rotating
        data = onecopy.share(Rotating(), exact=True)
        for _ in range(2):
            print(joblib.Parallel(2, batch_size=1)(joblib.delayed(data.__getitem__)(0) for _ in range(2)))
            data[0]
    """
    assert run_script(tmp_path, script) == "[0, 0]\n[1, 1]\n"


@pytest.mark.parametrize("was_shared", [False, True])
def test_a_tasks_scratch_edits_do_not_reach_a_memmaps_file(context, tmp_path, was_shared):
    data = indexed()
    data.frames = np.memmap(tmp_path / "frames", np.uint8, "w+", shape=(100_000,))
    data.frames[0] = 1
    share(share(data, exact=False) if was_shared else data, exact=True)
    with context.Pool(1) as pool:
        assert pool.apply(scribble, (data.frames[10:20],)) == 90
        assert pool.apply(np.sum, (data.frames,)) == 1
    data.frames[1] = 1
    assert sum((tmp_path / "frames").read_bytes()) == 2
