"""Pools and processes as programs use them. Nothing here knows of onecopy, nor imports torch at the top."""

import functools
import heapq
import multiprocessing.pool
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from helpers.unchanged_jobs import case, is_shared, note, rows, run_cases

FORK, SPAWN = map(multiprocessing.get_context, ["fork", "spawn"])
TABLE = UNREAD = None


def read_global(index):
    return TABLE[index], is_shared(TABLE)


def results(pairs):
    values, moved = zip(*pairs, strict=True)
    note(moved=all(moved))
    return values


@case
def global_of_a_later_task():
    global TABLE, UNREAD
    TABLE, UNREAD = rows(), rows()
    with FORK.Pool(2) as pool:
        found = results(pool.map(read_global, range(5)))
    note(unread=is_shared(UNREAD))
    return found


@case
def global_in_an_executor():
    global TABLE
    TABLE = rows()
    with ProcessPoolExecutor(2, FORK) as pool:
        return results(pool.map(read_global, range(5)))


class Job:
    def work(self, index):
        return read_global(index)

    def run(self):
        with FORK.Pool(2) as pool:
            return results(pool.imap(self.work, range(5)))


@case
def global_of_a_method():
    global TABLE
    TABLE = rows()
    return Job().run()


def in_process(context, target, *args, **kwargs):
    queue = context.SimpleQueue()
    process = context.Process(target=target, args=(queue, *args), kwargs=kwargs)
    process.start()
    found = queue.get()
    process.join()
    return results([found])


@case
def closure():
    table = rows()
    return in_process(FORK, lambda queue: queue.put((table[7], is_shared(table))))


def put_one(queue, table, other):
    table[7]["id"] = "the child's"
    queue.put(((table[7], other[5]), is_shared(table) and is_shared(other)))


@case
def arguments_of_a_spawned_process():
    table, other = rows(), np.arange(1e6)
    return in_process(SPAWN, put_one, table, other=other), table[7]


class Worker(FORK.Process):
    def run(self):
        self.queue.put((self.table[7], is_shared(self.table)))


@case
def process_subclass():
    worker = Worker()
    worker.queue, worker.table = FORK.SimpleQueue(), rows()
    worker.start()
    found = worker.queue.get()
    worker.join()
    return results([found])


def remember(table):
    global TABLE
    TABLE = table


@case
def initializer():
    remember(None)
    table = rows()
    with SPAWN.Pool(1, remember, (table,)) as pool:
        return results(pool.map(read_global, range(5)))


def read(table, index):
    table[0]["id"] += 1  # each task has a copy of its own
    return (table[0]["id"], table[index]), is_shared(table)


@case
def bound_by_a_partial():
    table = rows()
    with FORK.Pool(2) as pool:
        return results(pool.map(functools.partial(read, table), range(5), chunksize=1))


@case
def common_to_the_items():
    table = rows()
    with FORK.Pool(2) as pool:
        return results(pool.starmap(read, [(table, index) for index in range(5)], chunksize=1))


@case
def edited_between_tasks():
    table, found = rows(), []
    with FORK.Pool(1) as pool:
        for index in range(3):
            table[index]["name"] = "edited"
            found.append(pool.apply(read, (table, index)))
    return results(found)


@case
def submitted():
    table = rows()
    with ProcessPoolExecutor(2, FORK) as pool:
        return results(future.result() for future in [pool.submit(read, table, index) for index in range(5)])


def mean_of(windows):
    total = 0
    for window in windows:
        total += window.sum()
    return total, is_shared(windows)


@case
def windows():
    series = np.arange(20_000)
    views = sliding_window_view(series, 500)
    with FORK.Pool(2) as pool:
        found = results(pool.map(mean_of, [views[start : start + 5000] for start in range(0, 19_000, 5000)]))
    series[0] = -1
    return found, views[0, 0]


def total_of(window):
    return window.sum(), is_shared(window)


@case
def list_of_slices():
    series = np.arange(30_000)
    slices = [series[start : start + 20_000] for start in range(40)]
    with FORK.Pool(2) as pool:
        return sum(results(pool.map(total_of, slices)))


@case
def threads():
    with multiprocessing.pool.ThreadPool(1) as pool:
        return results([pool.apply(read, (rows(), 0))])


def centre(window):
    window -= window[0]


def centre_all(windows):
    for window in windows:
        centre(window)
    return windows.sum(), is_shared(windows)


@case
def windows_that_are_written():
    views = as_strided(np.arange(20_000), (19_000, 500), (8, 8))
    with FORK.Pool(1) as pool:
        return results([pool.apply(centre_all, (views,))])


def clipped(window):
    np.clip(window, 10, 20, window)
    return window.sum(), is_shared(window)


def cleaned(window):
    return np.nan_to_num(window, copy=False).sum(), is_shared(window)


STEPS = [centre]


def through_steps(window):
    for step in STEPS:
        step(window)
    return window.sum(), is_shared(window)


@case
def windows_that_are_written_less_plainly():
    views = sliding_window_view(np.arange(20_000.0), 500)
    with FORK.Pool(1) as pool:
        return results([pool.apply(task, (views,)) for task in (clipped, cleaned, through_steps)])


@case
def strided_argument():
    columns = np.random.default_rng(0).random((2000, 1000), np.float32)[:, ::2].T
    with FORK.Pool(1) as pool:
        return results([pool.apply(total_of, (columns,))])


def with_own_heap(index):
    heap = []
    heapq.heappush(heap, TABLE[index]["id"])
    return (heap, type(index) is int), is_shared(TABLE)


@case
def heap_of_its_own():
    global TABLE
    TABLE = rows()
    with FORK.Pool(1) as pool:
        return results(pool.map(with_own_heap, range(3)))


@case
def small_arguments():
    with FORK.Pool(1) as pool:
        return results([pool.apply(read, (rows(1500), 0))])


def fill(tensor):
    tensor.fill_(2)


@case
def tensor_that_a_task_fills():
    import torch.multiprocessing

    torch.set_num_threads(1)  # OpenMP hangs after a fork
    tensor = torch.zeros(1_000_000)
    with FORK.Pool(1) as pool:
        pool.apply(fill, (tensor,))
    return tensor[-1]


if __name__ == "__main__":
    run_cases()
