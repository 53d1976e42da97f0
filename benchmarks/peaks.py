"""Runs a command, and samples the true memory of all its processes from outside."""

import json
import subprocess
import tempfile
import time
from contextlib import suppress

import psutil

from onecopy._doctor.measure.job import job_memory


def run(command, interval=0.1):
    """The peak in bytes, and the JSON on the command's last line. With no interval, nothing is sampled."""
    peak = 0
    with tempfile.TemporaryFile() as output, subprocess.Popen(list(map(str, command)), stdout=output) as job:
        while interval and job.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, job_memory(job.pid))
            time.sleep(interval)
        assert job.wait() == 0
        output.seek(0)
        return peak, json.loads(output.read().splitlines()[-1])
