"""Runs a case's job, and measures it from outside."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from ecosystem.cases import CASES
from helpers.processes import environment
from onecopy._doctor.measure.job import Job

SCRIPTS = Path(__file__).with_name("scripts")
PLAIN = [sys.executable]
UNDER_RUN = [sys.executable, "-m", "onecopy", "run"]
SETTINGS = {
    "PYTHONHASHSEED": "0",  # some classes loop over sets
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "TQDM_DISABLE": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class JobFailed(Exception):
    pass


def write_data(name):
    if not (CASES[name].folder / ".complete").exists():
        subprocess.run([*PLAIN, SCRIPTS / "write_data.py", name], env=environment() | SETTINGS, check=True)


def onecopy_lines(output):
    """A progress bar may have left the cursor in the middle of a line."""
    return [line[line.index("onecopy: ") :] for line in output.splitlines() if "onecopy: " in line]


def _measure(pid):
    time.sleep(0.3)  # for the workers to finish the batches that they were asked for
    usage = Job(pid).sample()
    return {"memory": usage.total, "shared": usage.shared, "processes": len(usage.processes)}


def _follow(job, errors):
    results, measured = {}, {}
    for line in job.stdout:
        if not line.startswith("job: "):
            continue
        message = json.loads(line.removeprefix("job: "))
        if "measure" in message:
            measured = _measure(job.pid)
            print("measured", file=job.stdin, flush=True)
        else:
            results[message.pop("mode")] = message | measured | {"lines": onecopy_lines(errors.read())}
            measured = {}
    return results


def run_job(command, name, *modes):
    """What came of each mode."""
    with tempfile.NamedTemporaryFile("a") as log, open(log.name) as errors:
        job = subprocess.Popen(
            [*command, SCRIPTS / "epochs.py", name, *modes],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=environment() | SETTINGS,
            start_new_session=True,
        )
        with job:
            try:
                results = _follow(job, errors)
                job.wait()
            except BaseException:  # such as the test's time limit
                with suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)
                raise
        if job.returncode:
            raise JobFailed(f"status {job.returncode}\n{Path(log.name).read_text()[-6000:]}")
        results[modes[-1]]["lines"] += onecopy_lines(errors.read())
    return results
