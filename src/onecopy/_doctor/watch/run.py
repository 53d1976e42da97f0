"""`onecopy watch`: follows a job, and says at its end where the memory went."""

import argparse
import json
import os
import shutil
import signal
import sys
import time
from contextlib import ExitStack, suppress
from typing import IO, Any

import psutil

from onecopy._doctor.measure.job import Job, QuickSample
from onecopy._doctor.watch.child_process import Child
from onecopy._doctor.watch.history import History
from onecopy._doctor.watch.html_report import page_of
from onecopy._doctor.watch.terminal import screen_for
from onecopy._doctor.watch.verdict import verdict_on
from onecopy._util.messages import printable
from onecopy.errors import ArgumentError

_BUDGET = 0.013  # of a core
_TICK = 0.2
_SHORTEST_INTERVAL = 0.5
_REPORT_EVERY = 60.0  # in case the watcher is killed with its job


class _Pacer:
    """Decides when to sample, so that watching stays within its budget of CPU time.

    Samples cost more as the job grows. Half the budget pays for regular ones, and the rest is saved up for
    when something happens.
    """

    def __init__(self, interval: float | None) -> None:
        self._interval = interval
        self._credit, self._spent, self._time = 0.1, time.process_time(), time.monotonic()
        self._due = self._cost = self._quick_cost = 0.0
        self._last: QuickSample | None = None

    def pause(self, quick_cost: float) -> float:
        """The seconds until the next quick sample.

        A single costly one does not count, such as the first, which meets all the machine's processes.
        """
        usual, self._quick_cost = min(quick_cost, self._quick_cost), quick_cost
        return min(max(_TICK, 3 * usual / _BUDGET), self._interval or float("inf"))

    def is_due(self, quick: QuickSample) -> bool:
        """Whether to take a full sample now."""
        now, spent = time.monotonic(), time.process_time()
        cost = 0.0 if self._last is None else spent - self._spent  # starting up is not charged
        self._credit += _BUDGET * (now - self._time) - cost
        self._credit = min(self._credit, max(0.1, 4 * self._cost))
        self._time, self._spent = now, spent
        if (last := self._last) is None or self._interval is not None:
            return now >= self._due
        taken = last.headroom.free - quick.headroom.free if last.headroom and quick.headroom else 0
        if quick.headroom and taken > quick.headroom.free and taken > quick.headroom.limit // 50:
            return True  # free memory has halved, and the job may not live until the next regular sample
        moved = max(abs(taken), abs(quick.anonymous - last.anonymous))
        has_changed = quick.pids != last.pids or moved > max(last.anonymous // 8, 32 << 20)
        return self._credit > 0 and (now >= self._due or has_changed)

    def note_sample(self, quick: QuickSample, cost: float) -> None:
        self._last, self._cost = quick, cost
        self._due = self._time + (self._interval or max(_SHORTEST_INTERVAL, 2 * cost / _BUDGET))


def _opened(path: str | None, stack: ExitStack) -> IO[str] | None:
    """Open an output file before the job starts, so that a wrong path costs no run. `begin` empties it."""
    if path is None:
        return None
    if path == "-":
        return sys.stdout
    if path.endswith(".py") or (os.sep not in path and shutil.which(path)):
        raise ArgumentError(f"{printable(path)} would be overwritten. Put the job's command after --.")
    try:
        return stack.enter_context(open(path, "a", encoding="utf-8"))
    except OSError as error:
        raise ArgumentError(f"cannot write {printable(path)}: {error.strerror}. Name another file.") from None


class _Watch:
    """Samples a job, and writes to the screen, the JSON file and the HTML report."""

    def __init__(self, history: History, options: argparse.Namespace, stack: ExitStack) -> None:
        self._history, self._pacer = history, _Pacer(options.interval)
        self._json, self._report = _opened(options.json, stack), _opened(options.report, stack)
        self.screen = stack.enter_context(screen_for(sys.stderr))
        self._started = self._reported = time.monotonic()

    def begin(self) -> None:
        for file in self._json, self._report:
            if file is not None and file is not sys.stdout:
                with suppress(OSError):  # a pipe or a device
                    file.truncate(0)

    def look(self, job: Job) -> float:
        """Take a quick sample, and a full one if that is due. Returns how long to wait."""
        seconds, spent = time.monotonic() - self._started, time.process_time()
        quick = job.quick_sample()
        self._history.add_quick_sample(seconds, quick)
        pause = self._pacer.pause(time.process_time() - spent)
        if self._pacer.is_due(quick):
            spent = time.process_time()
            if (usage := job.sample()).processes:
                self._history.add_sample(seconds, usage)
                self._history.is_under_run |= job.is_under_run()
                self._write(self._json, {"seconds": round(seconds, 3)} | usage._as_json())
                self.screen.show(seconds, usage)
            self._pacer.note_sample(quick, time.process_time() - spent)
            if self._report and self._report.seekable() and time.monotonic() > self._reported + _REPORT_EVERY:
                self._write(self._report, page_of(self._history, verdict_on(self._history)))
                self._reported = time.monotonic()
        return pause

    def conclude(self) -> None:
        history = self._history
        history.seconds = time.monotonic() - self._started
        verdict = verdict_on(history)
        self._write(self._json, {"status": history.status, "verdict": [each._asdict() for each in verdict]})
        if self._report:
            self._write(self._report, page_of(history, verdict))
        self.screen.conclude(history.outcome(), verdict)

    def _write(self, file: IO[str] | None, content: str | dict[str, Any]) -> None:
        """Append a dict as JSON, or replace the file with a page.

        After an error the file is given up, because a full disk must not cost the job its watcher.
        """
        if file is None:
            return
        try:
            if isinstance(content, str) and file is not sys.stdout and file.seekable():
                file.truncate(file.seek(0))
            print(content if isinstance(content, str) else json.dumps(content), file=file, flush=True)
        except OSError as error:
            self.screen.say(f"cannot write {printable(str(file.name))}: {error.strerror}. The job goes on.")
            if self._json is file:
                self._json = None
            if self._report is file:
                self._report = None
            with suppress(OSError):
                file.close()


def _run(options: argparse.Namespace) -> int:
    Job(os.getpid())  # fails before the job starts, where /proc is missing
    history = History(options.job, os.getcwd())
    with ExitStack() as stack:
        watch = _Watch(history, options, stack)
        child = Child(options.job, watch.screen.suspend)
        watch.begin()
        job: Job | None = None
        try:
            while child.status is None:
                job = job or Job(child.pid)
                child.wait(watch.look(job))
        except Exception as error:
            if child.wait(0) is None:
                watch.screen.say(f"{printable(str(error))} The job goes on, unwatched.")
            while child.status is None:
                child.wait(60)
        history.end(child.status)
        watch.conclude()
    return child.end_likewise()


def _attach(options: argparse.Namespace) -> int:
    job, history = Job(options.pid), History([], "")
    with suppress(psutil.Error):
        process = psutil.Process(options.pid)
        history.arguments, history.folder = process.cmdline(), process.cwd()
    with ExitStack() as stack:
        watch = _Watch(history, options, stack)
        watch.begin()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            while job.is_running():
                time.sleep(watch.look(job))
            history.end(None)
        watch.conclude()
    return 0


def watch(options: argparse.Namespace) -> int:
    if options.job[:1] == ["--"]:
        options.job = options.job[1:]
    if bool(options.job) == (options.pid is not None):
        raise ArgumentError("give a command, as in `onecopy watch -- python train.py`, or else --pid.")
    return _run(options) if options.job else _attach(options)
