"""`onecopy watch`, on real jobs."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import termios
import textwrap
import time
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path

import psutil
import pytest

from helpers.memory import MIB

SCRIPTS = Path(__file__).with_name("scripts")

WATCH = [sys.executable, "-m", "onecopy", "watch"]


def watch(*arguments, launcher=(sys.executable,), **options):
    command = [*launcher, *WATCH[1:], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, **options)


def watch_script(folder, script, *arguments, launcher=(sys.executable,)):
    """What was printed, the samples, and the verdict by kind. `script` is a file, or a few lines."""
    if isinstance(script, str):
        (folder / "job.py").write_text(textwrap.dedent(script))
        script = folder / "job.py"
    options = "--interval", 0.2, "--json", folder / "run.jsonl"
    done = watch(*options, "--", *launcher, script, *arguments)
    *samples, end = map(json.loads, (folder / "run.jsonl").read_text().splitlines())
    return done, samples, {each["kind"]: each for each in end["verdict"]}


def test_input_output_and_status_are_the_jobs():
    done = watch("--", "sh", "-c", "cat; echo err >&2; exit 7", input="in\n")
    assert (done.returncode, done.stdout) == (7, "in\n")
    assert done.stderr.startswith("err\n")
    assert "exited with status 7" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1"])
def test_signals_reach_the_job_once(name):
    with subprocess.Popen(
        [*WATCH, sys.executable, SCRIPTS / "counts_signals.py", name], stdout=subprocess.PIPE
    ) as watcher:
        watcher.stdout.readline()
        watcher.send_signal(getattr(signal, name))
        assert watcher.wait(30) == 41


@pytest.mark.measures
def test_a_killed_job_gets_a_verdict_and_the_watcher_dies_alike(tmp_path):
    done, _, verdict = watch_script(tmp_path, "import os, time; time.sleep(1.5); os.kill(os.getpid(), 9)")
    assert done.returncode == -9
    assert "was ended by SIGKILL" in done.stderr
    assert list(verdict) in (["killed"], ["full"])  # the latter if another test ran out of memory meanwhile


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "no-such-\x1b[2Jprogram"], 127, r"cannot run no-such-\x1b[2Jprogram: No such file"),
        (["--", __file__], 126, "Put python before it"),
        (["--", "python train.py"], 127, "in quotes"),
        (["--json", "sh", "train.sh"], 1, "after --"),
        ([], 1, "give a command"),
        (["--pid", 1, "--", "true"], 1, "or else --pid"),
        (["--pid", 2**22 + 1], 1, "There is no process 4194305"),
        (["--pid", 10**30], 1, "There is no process"),
        (["--report", "/no/folder/run.html", "--", "echo", "ran"], 1, "cannot write /no/folder/run.html"),
        (["--json", __file__, "python"], 1, "would be overwritten"),
        (["--interval", "nan", "--", "true"], 2, "not a number of seconds"),
    ],
    ids=range(11),
)
def test_bad_commands(arguments, status, message):
    done = watch(*arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_an_earlier_report_is_replaced_only_once_the_job_has_started(tmp_path):
    (path := tmp_path / "run.jsonl").write_text("earlier")
    assert watch("--json", path, "--", "no-such-program").returncode == 127
    assert path.read_text() == "earlier"
    assert watch("--json", path, "--", "true").returncode == 0
    assert "earlier" not in path.read_text()


@pytest.mark.measures
def test_a_job_that_fails_inside_a_shell_is_not_called_clean(tmp_path):
    shell = "sh", "-c", '"$@"; exit $?', "sh", sys.executable
    _, samples, verdict = watch_script(
        tmp_path, "import time; time.sleep(1.5); bytes(1 << 60)", launcher=shell
    )
    assert list(verdict) == ["failed"]
    assert [each["role"] for each in samples[3]["processes"]] == [
        "other",
        "main",
    ]


@pytest.mark.measures
def test_a_pool_that_reads_a_mapped_file_is_healthy(tmp_path):
    with (tmp_path / "data").open("wb") as file:
        file.truncate(300 * MIB)
    _, samples, verdict = watch_script(tmp_path, SCRIPTS / "reads_mapped_file.py", tmp_path / "data")
    assert max(each["total"] for each in samples) > 300 * MIB
    assert list(verdict) == ["clean"]


@pytest.mark.measures
def test_a_cache_that_grows_in_each_epochs_workers(tmp_path):
    assert "onecopy.cached" in watch_script(tmp_path, SCRIPTS / "cache_in_workers.py")[2]["leak"]["line"]


def test_without_proc(in_namespace):
    done = watch("--", "echo", "ran", launcher=in_namespace("mount -t tmpfs none /proc"))
    assert (done.returncode, done.stdout) == (1, "")
    assert "/proc is not mounted" in done.stderr


def test_a_process_that_cannot_be_read(in_namespace):
    done = watch("--pid", os.getpid(), launcher=in_namespace("true"))  # from another user namespace
    assert done.returncode == 1
    assert f"/proc/{os.getpid()} cannot be read" in done.stderr


def test_processes_that_end_while_they_are_read():
    done = watch(
        "--interval", 0.01, "--", "sh", "-c", "for i in $(seq 600); do sleep 0.003 & sleep 0.002; done"
    )
    assert done.returncode == 0
    assert "Nothing is wrong" in done.stderr
    assert "unwatched" not in done.stderr


def test_a_full_disk_does_not_stop_the_job():
    done = watch("--json", "/dev/full", "--report", "/dev/full", "--", "sh", "-c", "sleep 0.5; echo ran")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "No space left" in done.stderr


def test_a_running_job_is_followed_to_its_end_and_left_alone():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        command = [*WATCH, "--json", "--pid", str(job.pid)]
        for outcome in "still running", "job ended":
            assert job.poll() is None
            watcher = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
            (process,) = json.loads(watcher.stdout.readline())["processes"]
            assert (process["pid"], process["role"], process["command"]) == (job.pid, "main", "cat")
            job.stdin.close() if outcome == "job ended" else watcher.terminate()
            assert outcome in watcher.communicate(timeout=30)[1]
            assert watcher.returncode == 0


@pytest.mark.measures
def test_a_healthy_job_with_one_large_array(tmp_path):
    done, samples, verdict = watch_script(tmp_path, SCRIPTS / "reads_large_array.py")
    assert list(verdict) == ["clean"]
    assert "counts each shared page" in verdict["clean"]["evidence"]
    sample = [each for each in samples if len(each["processes"]) == 4][3]
    assert 400 * MIB < sample["total"] < 480 * MIB
    assert sample["rss"] > 1600 * MIB
    assert [process["role"] for process in sample["processes"]] == ["main", "worker", "worker", "worker"]
    assert all(process["private"] < 30 * MIB < process["pss"] for process in sample["processes"][1:])
    assert "worker: private" in done.stderr


@pytest.mark.measures
@pytest.mark.parametrize(("method", "kind"), [("fork", "copying"), ("spawn", "spawned")])
def test_workers_that_copy(tmp_path, method, kind):
    lines = (SCRIPTS / "copying_workers.py").read_text().splitlines()
    (starts,) = (number for number, line in enumerate(lines, 1) if "context.Process(" in line)
    verdict = watch_script(tmp_path, SCRIPTS / "copying_workers.py", method)[2]
    assert verdict[kind]["command"] == f"onecopy run {SCRIPTS / 'copying_workers.py'} {method}"
    assert "onecopy.share" in verdict[kind]["line"]
    assert f"copying_workers.py, line {starts}" in verdict[kind]["place"]


@pytest.mark.measures
@pytest.mark.parametrize(
    ("sharing", "line"),
    [
        ("onecopy.share(object())", "dataset = onecopy.share(dataset, exact=True)"),
        ("onecopy.share(object(), exact=True)", "print(onecopy.audit(dataset))"),
        ("labels = vars(onecopy)['share']([1])", "print(onecopy.audit(dataset))"),
    ],
)
def test_a_job_that_has_shared_is_not_told_to_share(tmp_path, sharing, line):
    job = f"import onecopy; {sharing}\n{(SCRIPTS / 'copying_workers.py').read_text()}"
    assert watch_script(tmp_path, job, "fork")[2]["copying"]["line"] == line


@pytest.mark.measures
def test_ranks_that_call_once_are_not_told_to(tmp_path):
    job = """
        import os, subprocess, sys, time, onecopy
        if "RANK" in os.environ:
            labels, table = onecopy.once(list, "ab"), b"x" * (260 << 20)
            time.sleep(4)
        else:
            ranks = [{"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"} for rank in "01"]
            started = [subprocess.Popen([sys.executable, __file__], env=os.environ | each) for each in ranks]
            [each.wait() for each in started]
    """
    found = watch_script(tmp_path, job)[2]["ranks"]
    assert "audit" in found["line"]
    assert "onecopy.once(list" in found["place"]


@pytest.mark.measures
@pytest.mark.parametrize("kind", ["leak", "filling"])
def test_a_leak_is_told_from_a_buffer_that_fills(tmp_path, kind):
    assert list(watch_script(tmp_path, SCRIPTS / "growing.py", kind)[2]) == [kind]


@pytest.mark.measures
def test_descriptors_that_run_out(tmp_path):
    job = """
        import os, resource, time
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        while True:
            os.dup(0), time.sleep(0.02)
    """
    found = watch_script(tmp_path, job)[2]["descriptors"]
    assert "of a limit of 100" in found["evidence"]
    assert found["command"] == ""  # it has no loader, so `onecopy run` would not help


@pytest.mark.measures
def test_dev_shm_that_runs_out(tmp_path, in_namespace):
    # It waits for two more samples, which a busy machine takes less often.
    job = """
        import pathlib, time
        pathlib.Path("/dev/shm/a").write_bytes(bytes(60 << 20))
        samples = pathlib.Path(__file__).with_name("run.jsonl")
        count = samples.read_text().count("\\n")
        while samples.read_text().count("\\n") < count + 2:
            time.sleep(0.1)
    """
    launcher = in_namespace("mount -t tmpfs -o size=64m none /dev/shm")
    assert "holds 64.0 MiB" in watch_script(tmp_path, job, launcher=launcher)[2]["shm"]["evidence"]


@pytest.mark.measures
def test_a_job_that_its_cgroup_kills(tmp_path, small_cgroup):
    done, samples, verdict = watch_script(tmp_path, SCRIPTS / "exceeds_cgroup.py", small_cgroup)
    assert done.returncode == -9
    assert "for lack of memory" in done.stderr
    assert samples[3]["limit"] == 400 * MIB
    assert 350 * MIB < samples[3]["free"] <= 400 * MIB
    assert "limit is 400.0 MiB" in verdict["full"]["evidence"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_commands_stay_text(tmp_path):
    trap = "</title><script>alert(1)</script><img src=x>[bold]\x1b[2J"
    job = "sh", "-c", "sleep 2 & sleep 2; wait", trap, os.fsdecode(b"\xff")
    done = watch("--interval", 0.2, "--report", tmp_path / "run.html", "--", *job)
    page = Page((tmp_path / "run.html").read_text("utf-8"))
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert page.text.count(trap.replace("\x1b", r"\x1b")) == 3
    assert "\x1b" not in done.stderr
    assert page.tags.count("polygon") == 4
    assert "Nothing is wrong" in page.text
    assert "the machine's memory" in page.text or "the cgroup's limit" in page.text


@pytest.mark.measures
def test_run_is_advised_first_with_the_jobs_own_words_as_text(tmp_path):
    trap = "<script>[bold] \x1b[2J"
    job = "env", sys.executable, SCRIPTS / "copying_workers.py", "fork", trap
    done = watch("--interval", 0.2, "--report", tmp_path / "run.html", "--", *job)
    command = shlex.join(["onecopy", "run", "--", *map(str, job)]).replace("\x1b", r"\x1b")
    assert done.stderr.index(f"Run: {command}\n") < done.stderr.index("Or write: dataset = onecopy.share")
    page = Page((tmp_path / "run.html").read_text("utf-8"))
    assert command in page.text
    assert "script" not in page.tags


@pytest.mark.measures
@pytest.mark.parametrize("outermost", ["watch", "run"])
def test_a_job_under_run_is_not_told_to_use_it(tmp_path, outermost):
    run = [sys.executable, "-m", "onecopy", "run", "--keep", "rows"]
    watching = [*WATCH, "--interval", "0.2", "--json", tmp_path / "run.jsonl", "--"]
    start = [*watching, *run] if outermost == "watch" else [*run, "--", *watching, sys.executable]
    subprocess.run([*start, SCRIPTS / "copying_loader.py"], check=True, timeout=100)
    (found,) = json.loads((tmp_path / "run.jsonl").read_text().splitlines()[-1])["verdict"]
    assert (found["kind"], found["command"]) == ("copying", "")
    assert "under onecopy run already" in found["advice"]
    assert "audit" in found["line"]
    assert "copying_loader.py, line" in found["place"]


@pytest.mark.measures
def test_the_children_of_a_check_are_not_taken_for_workers(tmp_path):
    job = """
        import time, onecopy
        class Rows(list):
            def __getitem__(self, index):
                return sum(map(len, self)), time.sleep(0.5)
        rows = Rows(b"%2000d" % number for number in range(130_000))
        time.sleep(2), onecopy.verify(rows, samples=3), time.sleep(3)
    """
    _, samples, verdict = watch_script(tmp_path, job)
    assert {process["role"] for each in samples for process in each["processes"]} == {"main", "helper"}
    assert list(verdict) == ["clean"]


def test_on_a_terminal_the_job_keeps_it_and_ctrl_c_comes_once():
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (30, 120)) if hasattr(termios, "tcsetwinsize") else pytest.skip("needs 3.11")
    command = ["setsid", "--ctty", *WATCH, "--", sys.executable, SCRIPTS / "counts_ctrl_c.py"]
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with psutil.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as watcher:
        os.close(theirs)
        deadline = time.monotonic() + 60
        while shown.count(b"onecopy watch") < 3 and time.monotonic() < deadline:
            shown += os.read(ours, 1 << 16)
        os.write(ours, b"\x03")
        with suppress(OSError):
            while True:
                shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert watcher.returncode == 0
    assert b"result True 1" in shown
    assert b"main" in shown
    assert b"descriptors" in shown
    assert shown.rindex(b"\x1b[r") > shown.rindex(b"\x1b[1;2")  # the scrolling region is undone
