"""Shared data through multiprocessing's processes, pools and queues, under each start method."""

import gc
import multiprocessing
import os
import pickle
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler
from multiprocessing.shared_memory import SharedMemory
from operator import getitem

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from helpers.compare import assert_same
from helpers.memory import MIB, held, stored_bytes
from helpers.processes import sent
from helpers.record_classes import Holder, Key, Sample, Split
from helpers.sample_data import records
from onecopy import OneCopyError, SharedList, share, unshare


def plain_data():
    return {
        "rows": records(3000),
        "index": {key: i for i in range(2000) for key in (f"k{i}", (i, Split.TEST))},
        "by_key": {Key("k", i): Sample(i) for i in range(2000)},
        "array": np.arange(100_000.0),
    }


def check(holder):
    """Runs in the other process."""
    plain = plain_data()
    assert type(holder.rows) is SharedList
    assert stored_bytes() > holder.array.nbytes
    assert_same(vars(unshare(holder)), plain)
    assert all(
        getattr(holder, name)[key] == plain[name][key] for name in ("index", "by_key") for key in plain[name]
    )
    return True


def run(context, target, *args):
    process = context.Process(target=target, args=args)
    process.start()
    process.join()
    assert process.exitcode == 0


def pass_on(context, holder):
    run(context, check, holder)
    with context.Pool(1) as pool:
        assert pool.apply(check, (holder,))


def check_from(queue, go):
    go.wait()
    check(queue.get())


def double(array):
    array *= 2
    return float(array[-1])


def write_then_send(array, queue):
    array[-1] = 7
    queue.put(array)


def make(count):
    return share(records(count)), share(np.arange(count * 10))


def make_and_send(connection):
    connection.send_bytes(ForkingPickler.dumps([share(records(10)), share(np.arange(10))]))
    os.kill(os.getpid(), signal.SIGKILL)


def make_and_put(queue):
    queue.put(share(records(10)))


def echo(value):
    return value


def use(message):
    return len(pickle.loads(message)[0])


def write_to_all(holder):
    holder.array[0] = holder.value.value = holder.block.buf[0] = holder.memmap[0] = 1
    holder.rows[5]["on_disk"][0] = 2


def shared_data():
    return share(Holder(**plain_data()))


def test_process_and_its_own_children(context):
    run(context, pass_on, context, shared_data())


def test_pools(context):
    holder = shared_data()
    with context.Pool(2) as pool:
        assert all(pool.map(check, [holder] * 4))
        assert pool.apply(echo, (holder.rows[5:],)) == holder.rows[5:]
    with ProcessPoolExecutor(1, context) as executor:
        assert executor.submit(check, holder).result()


def test_queue_when_the_sender_drops_it_at_once(context):
    queue, go = context.Queue(), context.Event()
    process = context.Process(target=check_from, args=(queue, go))
    process.start()
    queue.put(shared_data())
    queue.close()
    queue.join_thread()
    gc.collect()
    assert stored_bytes() > 0
    go.set()
    process.join()
    assert process.exitcode == 0


def test_more_segments_than_a_fork_server_takes(context):
    run(context, assert_same, share(np.arange(3)), np.arange(3))
    run(context, sum, [share(np.arange(3)) for _ in range(300)])


def test_a_pool_tasks_writes_do_not_spread(context):
    array = share(np.ones(100_000))
    with context.Pool(1) as pool:
        assert [pool.apply(double, (array,)) for _ in range(4)] == [2] * 4
        array[-1] = 5
        assert pool.apply(double, (array,)) == 10
    assert array[-1] == 5


@pytest.mark.guards("Probe.POOL_CHUNKS")
def test_nor_do_they_within_a_chunk_of_tasks(context):
    array = share(np.ones(100_000))
    windows = [array[: 50_000 if i % 2 else 10 + i % 3] for i in range(200)]
    with context.Pool(1) as pool:
        assert pool.map(double, windows, chunksize=100) == [2] * 200
        assert pool.starmap(double, zip(windows), chunksize=4) == [2] * 200
    with ProcessPoolExecutor(1, context) as executor:
        assert list(executor.map(double, windows, chunksize=4)) == [2] * 200


def test_a_childs_writes_are_its_own_until_it_sends_them(context):
    array, queue = share(np.zeros(100_000)), context.Queue()
    array[0] = 3
    process = context.Process(target=write_then_send, args=(array, queue))
    process.start()
    arrived = queue.get()
    process.join()
    assert (arrived[0], arrived[-1], array[-1]) == (3, 7, 0)


def test_windows_reach_another_process_unexpanded(context):
    volume = np.random.default_rng(0).random((128, 128, 128), np.float32)
    windows = share(sliding_window_view(volume, (37, 37, 37)))
    with context.Pool(1) as pool:
        assert_same(pool.apply(getitem, (windows, (90, 1, 50))), volume[90:127, 1:38, 50:87])


def test_what_a_pool_worker_shares_outlives_it(context):
    with context.Pool(1, maxtasksperchild=1) as pool:
        small, large = pool.map(make, [10, 400_000], chunksize=1)
    assert type(small[0]) is type(large[0]) is SharedList
    assert (small[0][-1]["id"], small[1][-1], large[0][-1]["id"], large[1][-1]) == (9, 99, 399_999, 3_999_999)


@pytest.mark.guards("Probe.POOL_RESULT")
def test_many_small_results_hold_no_descriptors(context):
    with ProcessPoolExecutor(1, context) as executor:
        results = list(executor.map(make, range(200)))
    with context.Pool(1) as pool:
        results += pool.map(make, range(200))
    assert held() == set()
    assert sent(results[-1][0])[1] == records(199)


@pytest.mark.guards("Patch.EXIT_FINALIZER")
def test_a_child_may_send_and_exit(context):
    queue = context.Queue()
    process = context.Process(target=make_and_put, args=(queue,))
    process.start()
    assert queue._reader.poll(60)
    time.sleep(0.3)
    assert queue.get() == records(10)
    process.join()


@pytest.mark.memfd
def test_a_dead_handle_raises_and_hangs_no_pool(context):
    receiver, sender = context.Pipe(False)
    process = context.Process(target=make_and_send, args=(sender,))
    process.start()
    message = receiver.recv_bytes()
    process.join()
    rows, array = pickle.loads(message)
    for first_use in (
        lambda: rows[0],
        lambda: len(rows),
        lambda: array.sum(),
        lambda: np.asarray(array),
        lambda: array + 1,
    ):
        with pytest.raises(OneCopyError, match="holders have exited"):
            first_use()
    with context.Pool(1) as pool:
        for task in (pool.apply_async(use, (message,)), pool.apply_async(len, (rows,))):
            with pytest.raises(OneCopyError, match="holders have exited"):
                task.get(60)


def resend_and_die(rows, connection):
    connection.send(rows)
    os.kill(os.getpid(), signal.SIGKILL)


def test_any_holder_can_stand_in_for_a_dead_sender(context):
    receiver, sender = context.Pipe(False)
    with context.Pool(1) as pool:
        rows = share(records(10))
        process = context.Process(target=resend_and_die, args=([rows], sender))
        process.start()
        process.join()
        assert pool.apply(use, (receiver.recv_bytes(),)) == 10


def test_workers_writes_to_shared_memory_are_still_seen(context, tmp_path):
    block = SharedMemory(create=True, size=MIB)
    memmap = np.memmap(tmp_path / "m", "f4", "w+", shape=(2000, 100))
    holder = Holder(array=context.Array("d", 50_000), value=context.Value("i"), block=block, memmap=memmap[0])
    holder.rows = [{"on_disk": row} for row in memmap]
    run(context, write_to_all, share(holder))
    assert type(holder.rows) is SharedList
    assert stored_bytes() < memmap.nbytes / 4
    assert (holder.array[0], holder.value.value, block.buf[0], memmap[0, 0], memmap[5, 0]) == (1, 1, 1, 1, 2)
    block.close()
    block.unlink()


@pytest.mark.guards("Patch.FORKING_PICKLER")
def test_handles_are_small():
    holder = shared_data()
    for value in (
        holder.rows,
        holder.rows[::2],
        holder.index,
        holder.array,
        holder.array[5::3].reshape(-1, 2).T,
    ):
        assert sent(value)[0] < 1024


def test_thousands_of_handles_are_all_accounted_for():
    rows = share(records(3))
    for _ in range(9000):
        sent(rows)
    late = ForkingPickler.dumps(rows)
    del rows
    assert pickle.loads(late) == records(3)


def pause(data):
    time.sleep(0.02)


def wait_until_freed():
    deadline = time.monotonic() + 30
    while held():
        assert time.monotonic() < deadline
        gc.collect()
        time.sleep(0.01)


@pytest.mark.guards("Probe.SENDING_THREAD")
def test_a_pool_that_is_left_with_tasks_unread_keeps_nothing(context):
    data = share(np.ones(MIB))
    with context.Pool(2) as pool:
        next(pool.imap_unordered(pause, [data] * 200))
    del data
    wait_until_freed()


def test_a_pool_that_ended_does_not_free_what_another_still_awaits(context):
    data, queue = share(np.ones(MIB)), context.Queue()
    for _ in range(2):
        with context.Pool(1) as pool:
            next(pool.imap_unordered(pause, [data] * 200))
        queue.put(data)
    del data
    time.sleep(0.3)
    assert queue.get().all()
    assert queue.get().all()
    wait_until_freed()


@pytest.mark.guards("Probe.SENDING_THREAD")
def test_nor_does_a_queue_that_nobody_can_read_any_more(context):
    queue = context.Queue()
    queue.put(share(np.ones(MIB)))
    assert queue._reader.poll(60)
    assert held()
    del queue
    wait_until_freed()


def end_abruptly(data):
    time.sleep(0.2)
    os._exit(1)


def test_nor_an_executor_whose_worker_died(context):
    with ProcessPoolExecutor(1, context) as executor, pytest.raises(BrokenProcessPool):
        list(executor.map(end_abruptly, [share(np.ones(MIB))] * 9))
    del executor
    wait_until_freed()


def test_a_handle_that_is_never_received_keeps_no_later_queue_open():
    data, fork = share(np.ones(MIB)), multiprocessing.get_context("fork")
    unread, counts = ForkingPickler.dumps(data), []
    for _ in range(20):
        queue = fork.Queue()
        queue.put(data), queue.get(), queue.close(), queue.join_thread()
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[-1] <= counts[2]
    assert pickle.loads(unread).all()


@pytest.mark.guards("Probe.POOL_GENERATOR")
def test_a_handle_that_a_pools_generator_sends_elsewhere_is_awaited():
    receiver, sender = multiprocessing.Pipe(False)
    with ThreadPool(1) as pool:
        list(pool.imap(id, (sender.send(share(np.ones(MIB))) for _ in range(1))))
    time.sleep(0.3)
    assert receiver.recv().all()
