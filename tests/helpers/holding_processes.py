"""Children that make a call of once(), report, and go on holding what it gave them."""

import multiprocessing
import os
import time
import traceback
from contextlib import ExitStack

FORK = multiprocessing.get_context("fork")


def _serve(connection, work, describe):
    try:
        result = work()
        connection.send((True, describe(result)))
    except BaseException:
        connection.send((False, traceback.format_exc()))
    time.sleep(170)


class Child:
    def __init__(self, work, describe):
        self._receiver, sender = FORK.Pipe(False)
        self.process = FORK.Process(target=_serve, args=(sender, work, describe))
        self.process.start()
        self.pid = self.process.pid

    def report(self):
        assert self._receiver.poll(100), "the child did not report"
        has_worked, report = self._receiver.recv()
        assert has_worked, report
        return report

    def end(self):
        self.process.kill()
        self.process.join()


class Children(ExitStack):
    """Forks of this process, and so of one job. They end with the block."""

    def start(self, work, describe=list):
        child = Child(work, describe)
        self.callback(child.end)
        return child

    def run(self, work, describe=list):
        return self.start(work, describe).report()


def as_rank(rank, work):
    def rank_work():
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_PORT=str(os.getppid()))
        return work()

    return rank_work


def attached(call):
    """What `call` gives this process after a child has made the same call of once() first."""
    with Children() as children:
        children.run(call, lambda result: None)
        return call()
