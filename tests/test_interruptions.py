"""SIGKILL and Ctrl-C at random moments. These tests measure the whole machine's shared memory."""

import json
import os
from pathlib import Path

import pytest
from support import run_python, run_script

pytestmark = [pytest.mark.alone, pytest.mark.timeout(0)]

ROUNDS = int(os.environ.get("ROUNDS", 3))


@pytest.mark.parametrize("operation", ["share", "once", "load", "save", "loader", "refill"])
@pytest.mark.parametrize("signal", ["SIGKILL", "SIGINT"])
def test_nothing_hangs_or_is_left_and_the_next_run_works(tmp_path, signal, operation):
    script = Path(__file__).parent / "jobs/interrupting.py"
    rounds = ROUNDS if signal == "SIGKILL" else max(ROUNDS // 4, 2)
    outcomes = json.loads(run_python(script, operation, signal, rounds, tmp_path, timeout=170 + 5 * rounds))
    print(f"{operation}, {signal}: {outcomes}")
    assert sum(outcomes.values()) == rounds
    assert rounds < 50 or outcomes["interrupted" if signal == "SIGINT" else "killed"] > rounds // 20


@pytest.mark.memfd
def test_a_killed_job_leaves_nothing(context, tmp_path):
    script = """
        import multiprocessing, os, signal, subprocess, sys, time
        import numpy as np

        def shared_mib():
            return int(open("/proc/meminfo").read().split("Shmem:")[1].split()[0]) >> 10

        def hold(array):
            print("holding", flush=True)
            time.sleep(100)

        if __name__ == "__main__" and len(sys.argv) > 2:
            import onecopy
            array = onecopy.share(np.ones(2**25))
            multiprocessing.get_context(sys.argv[1]).Process(target=hold, args=(array,)).start()
        elif __name__ == "__main__":
            before, files = shared_mib(), os.listdir("/dev/shm")
            command = [sys.executable, *sys.argv, "job"]
            job = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
            job.stdout.readline()
            assert shared_mib() > before + 200 and os.listdir("/dev/shm") == files
            os.killpg(job.pid, signal.SIGKILL)
            deadline = time.time() + 20
            while shared_mib() > before + 50:
                assert time.time() < deadline
                time.sleep(0.05)
            print("freed")
    """
    assert run_script(tmp_path, script, context.get_start_method()) == "freed\n"
