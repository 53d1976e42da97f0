"""Runs scripts, and sends values as they go between processes. It imports neither torch nor onecopy."""

import os
import pickle
import subprocess
import sys
import textwrap
from multiprocessing.reduction import ForkingPickler

from helpers.paths import TESTS


def sent(obj):
    """The size of what multiprocessing would send, and what would arrive."""
    message = ForkingPickler.dumps(obj)
    return len(message), pickle.loads(message)


def environment():
    """In which a script can import these helpers."""
    paths = filter(None, [str(TESTS), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def run_python(*args, launcher=(sys.executable,), timeout=170, **options):
    command = [*launcher, *map(str, args)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, env=environment(), **options
    )
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_script(folder, source, *args, **options):
    (folder / "script.py").write_text(textwrap.dedent(source))
    return run_python(folder / "script.py", *args, **options)


def through_workers(dataset, context, **options):
    """Every sample, as it comes out of a DataLoader's worker. By value, so that none holds a descriptor."""
    from torch.utils.data import DataLoader

    loader = DataLoader(
        dataset, 50, num_workers=1, collate_fn=pickle.dumps, multiprocessing_context=context, **options
    )
    return [sample for batch in loader for sample in pickle.loads(batch)]
