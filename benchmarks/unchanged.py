"""What does `onecopy run` save and cost for a script that knows nothing of onecopy?

Memory is that of 4 torchrun ranks of 2 workers on the cities after two epochs, measured from outside. Both
jobs count above the plain job with no data, so onecopy's own modules count as data. Start-up is the time to a
loader's first batch, in one process. Give `memory`, `start` or `idle` for one table.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import inputs

from onecopy._doctor.measure.job import job_memory

MIB, ROUNDS = 1 << 20, 7
JOB = Path(__file__).with_name("unchanged_job.py")
RUN = [str(Path(sys.executable).with_name("onecopy")), "run", "--quiet"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--nproc-per-node=4"]


def job(command):
    """Its report, and its memory while it waits for a line."""
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        report = json.loads(process.stdout.readline())
        report["memory"] = job_memory(process.pid)
    assert process.returncode == 0
    return report


def memory():
    empty, plain, shared = (
        job([*start, *TORCHRUN, JOB, "2", *data])
        for start, data in (([], []), ([], [inputs.cities_file()]), ([*RUN, "--"], [inputs.cities_file()]))
    )
    assert shared["checksum"] == plain["checksum"]
    before, after = (each["memory"] - empty["memory"] for each in (plain, shared))
    print("| 4 ranks of 2 workers | plain | `onecopy run` |\n|---|---|---|")
    print(f"| The data, MiB | {before / MIB:,.0f} | {after / MIB:,.0f} ({after / before:.1%}) |")
    print(f"| The whole job, MiB | {plain['memory'] / MIB:,.0f} | {shared['memory'] / MIB:,.0f} |")
    ratio = shared["epoch"] / plain["epoch"]
    print(f"| The second epoch, s | {plain['epoch']:.2f} | {shared['epoch']:.2f} ({ratio:.2f}x) |")


def start():
    script = [JOB, "0", inputs.cities_file()]
    ways = {
        "plain": [sys.executable, *script],
        "`share(dataset, exact=True)` in the script": [sys.executable, *script, "share"],
        "`onecopy run --no-verify`": [*RUN, "--no-verify", *script],
        "`onecopy run`": [*RUN, *script],
    }
    rounds = [[job(command)["first_batch"] for command in ways.values()] for _ in range(ROUNDS)]
    print("| First batch | s |\n|---|---|")
    for name, times in zip(ways, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(times):.2f} |")


def idle():
    def seconds(command, **variables):
        started = time.perf_counter()
        subprocess.run([*command, "-c", "pass"], check=True, env=os.environ | variables)
        return time.perf_counter() - started

    python = [sys.executable]
    rounds = [
        (seconds(python), seconds(python, ONECOPY_RUN="on"), seconds([*RUN, "--", *python]))
        for _ in range(101)
    ]
    plain, inside, command = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    print("| `python -c pass`, ms | plain | as a process of a job | as the command |\n|---|---|---|---|")
    print(f"| | {plain:.1f} | {inside:.1f} | {command:.1f} |")


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", GLOO_SOCKET_IFNAME="lo", PYTHONWARNINGS="ignore")
    for table in sys.argv[1:] or ["memory", "start", "idle"]:
        {"memory": memory, "start": start, "idle": idle}[table]()
        print(flush=True)
