"""A job under `onecopy run` starts, talks and ends as the plain command does."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import _onecopy_startup
import onecopy
from helpers.paths import TESTS
from helpers.processes import run_python
from helpers.unchanged_jobs import RUN, finish
from onecopy.errors import ArgumentError

COMMAND = [Path(sys.executable).with_name("onecopy"), "run"]
VIEW = """
import os, signal, sys
print(__name__, __file__, sys.argv, sys.path, sys.flags, sys.stdin.read(), sys.gettrace())
print(sorted(pair for pair in os.environ.items() if pair[0] not in ("ONECOPY_RUN", "_")))
print([line for line in open("/proc/self/status") if line.startswith(("SigIgn", "SigBlk"))])
print(sorted(os.listdir("/proc/self/fd")))
print("to stderr", file=sys.stderr)
sys.exit(7)
"""
# It prints whether a pool's worker has the table in shared memory.
POOL = f"""
import multiprocessing, sys
sys.path.append({str(TESTS)!r})
from helpers.unchanged_jobs import is_shared, rows

def look(_):
    return is_shared(TABLE)

if __name__ == "__main__":
    TABLE = rows(50_000)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map(look, [0]))
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("view.py").write_text(VIEW)
    Path("pool.py").write_text(POOL)


def outcome(*command, **options):
    done = finish(*command, **options)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("run", [RUN, COMMAND], ids=["module", "command"])
@pytest.mark.parametrize(
    "job",
    [["view.py", "--quiet", "--", "-m", "a b", ""], ["-m", "view", "--keep", "-h"]],
    ids=["script", "module"],
)
def test_the_job_sees_what_the_plain_one_sees(run, job):
    options = {"input": "typed", "env": {"PATH": os.environ["PATH"]}}
    plain = outcome(sys.executable, *job, **options)
    assert plain[0] == 7
    assert outcome(*run, *job, **options) == plain
    assert outcome(*run, "--", sys.executable, *job, **options) == plain


def test_a_command_that_is_not_python_inherits_nothing_of_python():
    job = ["sh", "-c", "grep -E 'SigIgn|SigBlk' /proc/self/status; echo $LC_CTYPE"]
    options = {"env": {"PATH": os.environ["PATH"]}}
    assert outcome(*COMMAND, "--", *job, **options) == outcome(*job, **options)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGKILL])
def test_the_job_has_the_commands_id_and_so_its_signals(number):
    Path("wait.py").write_text("import os, time; print(os.getpid(), flush=True); time.sleep(60)")
    with subprocess.Popen([*COMMAND, "wait.py"], stdout=subprocess.PIPE) as job:
        assert int(job.stdout.readline()) == job.pid
        job.send_signal(number)
    assert job.returncode == -number


@pytest.mark.guards("Patch.IMPORT_HOOK")
def test_a_process_without_large_data_never_imports_onecopy():
    Path("idle.py").write_text(
        textwrap.dedent("""
            import multiprocessing.pool, sys
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.map(abs, [1])
            module = multiprocessing.pool
            print(type(module.__loader__).__name__, module.__spec__.loader is module.__loader__)
            print({"numpy", "onecopy", "torch"} & set(sys.modules), hasattr(type(pool).map, "__wrapped__"))
        """)
    )
    assert outcome(*COMMAND, "idle.py") == (0, "SourceFileLoader True\nset() True\n", "")


def test_without_the_command_nothing_is_loaded():
    assert (
        run_python("-c", "import sys; print([name for name in sys.modules if 'onecopy_st' in name])")
        == "[]\n"
    )
    assert run_python("pool.py") == "False\n"


def test_it_reaches_python_through_a_script_that_sets_its_own_path():
    Path("mine").mkdir()
    Path("mine/sitecustomize.py").write_text("print('mine')")
    Path("job.sh").write_text(f"export PYTHONPATH=mine; sh -c '{sys.executable} pool.py'")
    assert finish(*COMMAND, "--", "sh", "job.sh").stdout == "mine\nTrue\n"


@pytest.fixture
def bare_python():
    run_python("-m", "venv", "--without-pip", "bare")
    return Path("bare/bin/python").absolute()


def test_a_python_without_onecopy_runs_as_usual(bare_python):
    assert outcome(*COMMAND, "--", bare_python, "pool.py") == (0, "False\n", "")


@pytest.mark.parametrize("has_own", [True, False])
def test_a_copy_that_is_only_on_pythonpath(bare_python, has_own):
    """As `pip install --target` and a cluster's modules give it. Python runs no path file there."""
    import numpy

    Path("mine").mkdir()
    if has_own:
        Path("mine/sitecustomize.py").write_text("print('mine')")
    folders = ["mine", *(str(Path(each.__file__).parents[1]) for each in (_onecopy_startup, numpy))]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    run, said = [bare_python, "-m", "onecopy", "run", "--quiet"], "mine\n" * has_own
    assert outcome(*run, "pool.py", env=env) == (0, f"{said}{said}True\n", "")
    path = ["-c", "import sys; print(sys.path)"]
    assert (
        finish(*run, "--", bare_python, *path, env=env).stdout
        == said + finish(bare_python, *path, env=env).stdout
    )
    foreign = f"PYTHONPATH=${{PYTHONPATH%%:*}} {bare_python} pool.py"
    assert outcome(*run, "--", "sh", "-c", foreign, env=env) == (0, f"{said}False\n", "")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ([], 2, "name a script, a module or a command"),
        (["--lr", "3", "view.py"], 2, "unrecognized arguments: --lr"),
        (["--once", "Dataset", "view.py"], 2, "--once needs a module and a name"),
        (["--keep", "a,b", "view.py"], 2, "--keep needs one attribute's name"),
        (["trian.py"], 127, "cannot run 'trian.py': No such file"),
        (["--", "python view.py"], 127, "Do not put the whole command in quotes"),
        (["--", "./job.sh"], 126, "Put its interpreter before it"),
    ],
)
def test_a_wrong_command_line_names_its_fault(arguments, status, words):
    Path("job.sh").write_text("true")
    done = finish(*COMMAND, *arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr


def test_enable_does_the_same_from_inside_and_for_later_processes():
    source = """
        import multiprocessing.pool, subprocess, sys
        import onecopy

        for keep in (), "TABLE":
            onecopy.enable(keep=keep, quiet=True)
            exec(compile(open("pool.py").read(), "pool.py", "exec"))
            sys.stdout.flush()
            subprocess.run([sys.executable, "pool.py"])
    """
    Path("cells.py").write_text(textwrap.dedent(source))
    assert outcome(sys.executable, "cells.py") == (0, "True\nTrue\nFalse\nFalse\n", "")


@pytest.mark.parametrize("arguments", [{"once": "Dataset"}, {"once": [dict]}, {"keep": 3}, {"keep": ""}])
def test_enable_refuses_what_is_no_name(arguments):
    with pytest.raises(ArgumentError, match=next(iter(arguments))):
        onecopy.enable(**arguments)
    assert "ONECOPY_RUN" not in os.environ
