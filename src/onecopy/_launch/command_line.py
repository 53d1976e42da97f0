"""The command line and working directory, less what a launcher makes different for each rank."""

import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from onecopy._launch.jobs import job_name, ray_job
from onecopy._launch.ranks import place, uses_lightning

_RANK_OPTION = re.compile(r"--local[-_]rank(?P<value>=.*)?")

# Lightning adds these to the command line of each rank but the first, under Hydra.
_HYDRA_RANK = re.compile(r"hydra\.(job\.name=train_ddp_process_\d+|run\.dir=.*|output_subdir=.*)")


def working_directory() -> str:
    """The working directory, the same in all ranks of a job.

    Where Hydra may move each rank to a directory of its own, it is the one that they started in.
    """
    hydra = _hydra_run()
    return str(hydra.runtime.cwd) if hydra is not None and _each_rank_runs_hydra() else _current_directory()


def _current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def _hydra_run() -> Any:
    """Hydra's own settings, if it has moved this process to a run directory."""
    config = getattr(sys.modules.get("hydra.core.hydra_config"), "HydraConfig", None)
    if config is None or not config.initialized():
        return None
    output = config.get().runtime.get("output_dir")
    return config.get() if output and os.path.realpath(output) == _current_directory() else None


def _each_rank_runs_hydra() -> bool:
    """Whether each rank runs Hydra from scratch. Lightning and mp.spawn hand on their parent's directory."""
    own = place()
    if own.launcher in (None, "spawn"):
        return False
    return own.local_size > 1 if own.local_size else not uses_lightning()


def command_line() -> list[str]:
    """The script and its arguments, less what differs by rank. In a Ray worker, what names its job."""
    line = ray_job() or [_script(), *_common_arguments()]
    if (hydra := _hydra_run()) is not None and _each_rank_runs_hydra():
        # These keep apart what the run directory would have: other jobs, and the runs of a sweep.
        line += [job_name(place()), str(hydra.job.get("num"))]
    return line


def _script() -> str:
    """The real path of the script, or "" if there is none.

    `sys.argv[0]` is relative to where the process started, but Python keeps a whole path in `__main__`.
    """
    path = sys.argv[0] if sys.argv else ""
    main = str(getattr(sys.modules.get("__main__"), "__file__", ""))
    if not os.path.isabs(path) and os.path.basename(path) == os.path.basename(main):
        path = main
    if (hydra := _hydra_run()) is not None:
        path = os.path.join(hydra.runtime.cwd, path)  # `runpy` leaves both relative
    return os.path.realpath(path) if os.path.isfile(path) else ""


def _common_arguments() -> Iterator[str]:
    """The script's arguments, without those that a launcher adds for each rank."""
    arguments = iter(sys.argv[1:])
    for argument in arguments:
        if found := _RANK_OPTION.fullmatch(argument):
            if not found["value"]:  # then the value is the next argument
                next(arguments, None)
        elif not _HYDRA_RANK.fullmatch(argument):
            yield argument
