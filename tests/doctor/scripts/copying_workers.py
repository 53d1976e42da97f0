"""A faulty job: workers get copies of many small objects. The argument is the start method."""

import multiprocessing
import sys
import time


def work(rows):
    sum(map(len, rows)), time.sleep(5)


if __name__ == "__main__":
    rows = [b"%2000d" % number for number in range(130_000)]
    context = multiprocessing.get_context(sys.argv[1])
    workers = [context.Process(target=work, args=(rows,)) for _ in range(2)]
    [worker.start() for worker in workers], [worker.join() for worker in workers]
