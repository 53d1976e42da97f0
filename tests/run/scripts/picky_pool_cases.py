"""Tasks that are better off with a real list. They are apart, since a pool is judged by all of its file's."""

import heapq
from concurrent.futures import ProcessPoolExecutor

from pool_cases import FORK, results

from helpers.unchanged_jobs import case, is_shared, rows, run_cases

TABLE = SCANNED = None


def kind_of(table, index):
    return type(table) is list, is_shared(table)


@case
def compares_the_type():
    table = rows()
    with FORK.Pool(1) as pool:
        return results([pool.apply(kind_of, (table, 0))])


def smallest(_):
    return heapq.heappop(TABLE), is_shared(TABLE)


@case
def needs_a_real_list():
    global TABLE
    TABLE = [number + 0.5 for number in range(100_000)]
    with FORK.Pool(1) as pool:
        return results(pool.map(smallest, range(3)))


@case
def has_no_source():
    exec("def made(table): return type(table) is list, is_shared(table)", globals())
    with ProcessPoolExecutor(1, FORK) as pool:
        return results([pool.submit(globals()["made"], rows()).result()])


def count(remainder):
    return sum(row["id"] % 7 == remainder for row in SCANNED), is_shared(SCANNED)


@case
def scans():
    global SCANNED
    SCANNED = rows()
    with ProcessPoolExecutor(1, FORK) as pool:
        return results(pool.map(count, range(3)))


if __name__ == "__main__":
    run_cases()
