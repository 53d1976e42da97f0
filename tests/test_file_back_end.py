"""What is particular to segments in files. `make test-files` runs the whole suite on them."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import records, run_script, sent

from onecopy import once, share

JOB = """
    import multiprocessing, os, sys, numpy as np, onecopy
    from support import records

    def build():
        return {"builder": [os.getpid()] * 50, "rows": records(3000), "x": np.arange(10**5)}

    def work(rows, x):
        x += 1
        return rows[-1], int(x[5]), onecopy.once(build)["builder"][0]

    if __name__ == "__main__":
        data = onecopy.once(build)
        x = data["x"]
        x[5] = 50
        for method in "fork", "spawn":
            with multiprocessing.get_context(method).Pool(1) as pool:
                got = pool.starmap(work, [(data["rows"], x)] * 3)
            assert got == [(records(3000)[-1], 51, os.getpid())] * 3, got
        mapped = np.memmap(sys.argv[1] + "/map", np.uint8, "w+", shape=10**6)
        onecopy.share({"map": mapped})["map"][0] = 7
        onecopy.save(data, sys.argv[1] + "/saved")
        assert mapped[0] == 7 and onecopy.load(sys.argv[1] + "/saved")["rows"] == records(3000)
        print(len(os.listdir(f"{sys.argv[1]}/onecopy-{os.getuid()}-{os.uname().nodename}")) > 0)
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("ONECOPY_DIR", str(tmp_path))
    return lambda: sorted(tmp_path.glob("onecopy-*/*"))


def test_a_job_runs_on_files_and_leaves_none(tmp_path, files):
    assert run_script(tmp_path, JOB, tmp_path) == "True\n" and files() == []


def test_without_proc_files_are_chosen(tmp_path, files, in_namespace, monkeypatch):
    monkeypatch.delenv("ONECOPY_DIR")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    launcher = in_namespace("mount -t tmpfs none /proc")
    assert run_script(tmp_path, JOB, tmp_path, launcher=launcher) == "True\n" and files() == []


def test_a_file_is_private_and_goes_with_its_last_user(files):
    rows = share(records(100))
    (file,) = files()
    assert file.stat().st_mode & 0o777 == 0o600 and file.parent.stat().st_mode & 0o777 == 0o700
    _, arrived = sent(rows)
    del rows
    assert file.exists() and arrived == records(100)
    del arrived
    assert files() == []


def test_the_next_run_sweeps_what_a_killed_one_left(files):
    alive = once(np.ones, 10**5)
    own = files()
    subprocess.run([sys.executable, "-c", "import os, onecopy; x = onecopy.once(list, 'ab'); os.abort()"])
    assert len(files()) > len(own)
    subprocess.run([sys.executable, "-c", "import onecopy; onecopy.share([1])"], check=True)
    assert files() == own and alive[-1] == 1


def test_a_folder_that_others_can_use_is_refused(tmp_path, files):
    folder = tmp_path / f"onecopy-{os.geteuid()}-{os.uname().nodename}"
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.raises(OSError, match="you alone"):
        share([1])


@pytest.mark.memfd
def test_it_is_not_used_just_because_python_was_built_without_memfd(tmp_path):
    script = """
        import fcntl, os
        for module in os, fcntl:  # as in conda's Python
            for name in dir(module):
                if any(word in name for word in ("memfd", "MFD_", "SEAL", "pidfd")):
                    delattr(module, name)
        import onecopy
        from support import held, records
        rows = onecopy.once(records, 3000)
        print(rows == onecopy.once(records, 3000), {"/memfd:" in entry for entry in held()})
    """
    assert run_script(tmp_path, script) == "True {True}\n"
