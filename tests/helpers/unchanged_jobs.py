"""Runs a script plain and under `onecopy run`. By default it imports neither torch nor onecopy.

Starting a job takes seconds, so one script has many *cases*: functions that must return the same in both.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import warnings
from typing import NamedTuple

from helpers.processes import environment

RUN = [sys.executable, "-m", "onecopy", "run"]

_cases, _notes = [], {}


def case(function):
    _cases.append(function)
    return function


def note(**facts):
    """Record what may differ between the two jobs."""
    _notes.update(facts)


def is_shared(value):
    from helpers.memory import lies_in_a_segment

    return lies_in_a_segment(value) if hasattr(value, "dtype") else type(value).__name__.startswith("Shared")


def rows(count=20_000):
    """Some 8 MiB of records."""
    return [{"id": number, "name": f"row {number}", "tags": [number, 1]} for number in range(count)]


def _allow_the_check(seconds):
    from onecopy._run import check, trial

    check._BUDGET = seconds
    trial._PATIENCE += 2 * seconds
    trial._PATIENCE_WITH_SAMPLER += seconds


def run_cases():
    if "CHECK_SECONDS" in os.environ:
        _allow_the_check(float(os.environ["CHECK_SECONDS"]))
    warnings.simplefilter("error")  # as some jobs do
    warnings.filterwarnings("ignore", "This DataLoader will create|This process .* is multi-threaded")
    for function in _cases:
        if function.__name__ in sys.argv[1:] or not sys.argv[1:]:
            _notes.clear()
            with contextlib.redirect_stderr(io.StringIO()) as said:
                value = function()
            print(json.dumps([function.__name__, repr(value), said.getvalue().splitlines(), _notes]))


class Seen(NamedTuple):
    """What one case did under `onecopy run`."""

    lines: list
    notes: dict

    @property
    def line(self):
        (line,) = self.lines
        return line


def finish(*command, **options):
    options = {"env": environment(), "timeout": 170} | options
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def _results(*command, **options):
    done = finish(*command, **options)
    assert done.returncode == 0, done.stderr
    assert "onecopy" not in done.stderr, done.stderr  # torch's workers may complain as they end
    return {name: rest for name, *rest in map(json.loads, done.stdout.splitlines())}


def compare(script, *names, flags=(), check_seconds=None, **options):
    """Each case's `Seen`, once its result has proved the same as in the plain job.

    `check_seconds` replaces the check's budget, where a test must not depend on the machine's load.
    """
    plain = _results(sys.executable, script, *names, **options)
    if check_seconds is not None:
        options["env"] = environment() | {"CHECK_SECONDS": str(check_seconds)}
    shared = _results(*RUN, *flags, script, *names, **options)
    assert list(plain) == list(shared)
    assert not names or set(plain) == set(names)
    for name, (value, lines, _) in shared.items():
        assert value == plain[name][0], name
        assert all(line.startswith("onecopy: ") for line in lines), lines
    return {name: Seen(lines, notes) for name, (_, lines, notes) in shared.items()}
