"""Starts a container for each setup in turn, while the earlier ones hold their results."""

import subprocess
import sys
from pathlib import Path

folder, *setups = sys.argv[1:]
source, jobs = Path(__file__).with_name("container_job.py").read_text(), []
for setup in setups:
    shell = f'python=$0 job=$1 folder=$2; {setup} && exec $enter "$python" -c "$job" "$folder"'
    command = ["unshare", "--mount", "sh", "-c", shell, sys.executable, source, folder]
    jobs.append(subprocess.Popen(command, stdin=-1, stdout=-1, text=True))
    print(jobs[-1].stdout.readline(), end="")
for job in jobs:
    job.communicate()
    assert job.returncode == 0
