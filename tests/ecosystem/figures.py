"""One file of figures for each case and start method, so that any row can be measured again by itself."""

import json

from ecosystem.case import BUILD


def _path(name, start):
    return BUILD / "figures" / f"{name}-{start}.json"


def keep(name, start, plain, run):
    sides = {"plain": plain, "run": run}
    kept = {side: {key: found[key] for key in found if key != "digests"} for side, found in sides.items()}
    _path(name, start).parent.mkdir(parents=True, exist_ok=True)
    _path(name, start).write_text(json.dumps(kept, indent=1))


def forget(name, start):
    _path(name, start).unlink(missing_ok=True)


def read(name, start):
    """The plain job's figures and those under `onecopy run`, or None if the test has not passed."""
    if not _path(name, start).exists():
        return None
    kept = json.loads(_path(name, start).read_text())
    return kept["plain"], kept["run"]
