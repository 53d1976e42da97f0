"""Puts `onecopy run` first among the remedies, or says what is left to do if the job is under it already."""

import os
import shutil
import sys

from onecopy._doctor.measure.usage import command_text
from onecopy._doctor.watch.diagnosis import AUDIT_LINE, Diagnosis
from onecopy._doctor.watch.history import History
from onecopy._util.messages import printable

_UNDER_RUN = "The job is under onecopy run already"
_KEPT = "which takes no {}, except for a tensor on which the code called share_memory_()."
_OTHER_CAUSES = {
    "descriptors": f"{_KEPT.format('descriptor')} Look for files that are never closed, in /proc/PID/fd, "
    "or raise `ulimit -n`.",
    "shm": f"{_KEPT.format('room there')} Look at what else is in /dev/shm, or give Docker --shm-size=8g.",
    "mappings": f"{_KEPT.format('mapping for small tensors')} See what is mapped, in /proc/PID/maps.",
}


def _is_this_python(word: str) -> bool:
    """Whether it names the Python on which `onecopy run` would start a script. A folder is an environment."""
    found = shutil.which(word)
    if found is None or os.path.dirname(os.path.abspath(found)) != os.path.dirname(sys.executable):
        return False
    return os.path.realpath(found) == os.path.realpath(sys.executable)


def _command(job: list[str]) -> str:
    """The job's own command line, under `onecopy run`."""
    is_short = len(job) > 1 and (job[1] == "-m" or job[1].endswith(".py")) and _is_this_python(job[0])
    words = job[1:] if is_short else ["--", *(job or ["COMMAND"])]
    return printable(command_text(["onecopy", "run", *words]))


def _with_run_first(history: History, found: Diagnosis, effect: str) -> Diagnosis:
    advice = f"Start the job with onecopy run, which {effect}. Or change the code. {found.advice}"
    return found._replace(advice=advice, command=_command(history.arguments))


def for_copies(history: History, found: Diagnosis) -> Diagnosis:
    """The advice about data of which several processes have a copy."""
    if not history.is_under_run:
        return _with_run_first(history, found, "shares its data")
    advice = (
        f"{_UNDER_RUN}, so this is what stayed private. Unless it had --quiet, its line above says what "
        "stayed and why. It sees only data that a loader or a pool reads."
    )
    if found.kind != "ranks":
        return found._replace(advice=f"{advice} This lists each part:", line=AUDIT_LINE)
    advice += " If the ranks' peak while they load is too high, add --once. This lists each part:"
    return found._replace(advice=advice, line="print(onecopy.audit(dataset, ranks=2))")


def for_a_limit(history: History, found: Diagnosis) -> Diagnosis:
    """The advice about a limit that torch's own transport of batches can reach."""
    if history.is_under_run:
        advice = f"{_UNDER_RUN}, so batches go another way, {_OTHER_CAUSES[found.kind]}"
        return found._replace(advice=advice, line="", place="")
    return _with_run_first(history, found, "sends batches another way") if history.had_loader else found
