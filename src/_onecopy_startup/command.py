"""The entry point of the `onecopy` command, and `onecopy run`, which ends by becoming the job."""

import argparse
import os
import signal
import sys

from _onecopy_startup import options

ABOUT = "Run a job unchanged, with one copy of its data on each machine."
_USAGE = """onecopy run [options] SCRIPT.py [ARGUMENT ...]
       onecopy run [options] -m MODULE [ARGUMENT ...]
       onecopy run [options] -- COMMAND [ARGUMENT ...]"""
_WITH_VALUE = "--once", "--keep"
_CANNOT_RUN, _NOT_FOUND = 126, 127  # a shell's exit statuses


def main() -> int:
    if sys.argv[1:2] == ["run"]:
        return run(sys.argv[2:])
    from onecopy._cli.main import main

    return main()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("onecopy run", _USAGE, ABOUT, allow_abbrev=False)
    parser.add_argument(
        "--once",
        action="append",
        default=[],
        metavar="MODULE.NAME",
        help="a class or function that one rank calls for all, to lower the peak; may be repeated",
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="NAME",
        help="an attribute or a variable to leave as it is; may be repeated",
    )
    parser.add_argument(
        "--no-verify", action="store_true", help="share without checking the samples and their speed"
    )
    parser.add_argument("--quiet", action="store_true", help="do not say what moved")
    return parser


def _split(arguments: list[str]) -> tuple[list[str], list[str]]:
    """onecopy's own options, and the job's words, which argparse must not see."""
    at = 0
    while at < len(arguments) and arguments[at].startswith("-") and arguments[at] not in ("--", "-m"):
        at += 2 if arguments[at] in _WITH_VALUE else 1
    return arguments[:at], arguments[at:]


def _command(job: list[str]) -> list[str]:
    """A script or a module runs on this Python. After `--`, a script that a shell could run goes that way."""
    is_literal = job[0] == "--"
    job = job[is_literal:]
    is_script = job[0].endswith((".py", ".pyz")) and os.path.isfile(job[0])
    if job[0] == "-m" or (is_script and not (is_literal and os.sep in job[0] and os.access(job[0], os.X_OK))):
        return [sys.executable, *job]
    return job


def _undo_pythons_start() -> None:
    """Take back what this interpreter has set for itself, and the job would inherit."""
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    if "LC_CTYPE" in os.environ and os.path.exists("/proc/self/environ"):
        with open("/proc/self/environ", "rb") as file:
            given = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
        del os.environ["LC_CTYPE"]
        os.environb.update(entry.split(b"=", 1) for entry in given)  # type: ignore[misc]


def run(arguments: list[str]) -> int:
    """Replace this process with the job, which so has its id, files and signals. It returns on failure."""
    parser, (own, job) = _parser(), _split(arguments)
    given = parser.parse_args(own)
    chosen = options.Options(given.once, given.keep, not given.no_verify, given.quiet)
    if job in ([], ["--"], ["-m"]):
        parser.error("name a script, a module or a command, as in: onecopy run train.py")
    if problem := chosen.problem():
        parser.error(f"--{problem}")
    command = _command(job)
    options.export(chosen)
    _undo_pythons_start()
    try:
        os.execvp(command[0], command)
    except (OSError, ValueError) as error:
        is_missing = isinstance(error, (FileNotFoundError, ValueError))
        remedy = "Check its name, and PATH." if is_missing else "Put its interpreter before it, such as bash."
        if is_missing and " " in command[0]:
            remedy = "Do not put the whole command in quotes."
        cause = getattr(error, "strerror", "the name is empty")
        print(f"onecopy run: cannot run {command[0]!r}: {cause}. {remedy}", file=sys.stderr)
        return _NOT_FOUND if is_missing else _CANNOT_RUN
