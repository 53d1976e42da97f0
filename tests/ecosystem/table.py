"""Prints the figures of the last run as Markdown, and fails if a row is missing or over a limit.

PYTHONPATH=tests .venv-ecosystem/bin/python -m ecosystem.table
"""

import sys

from ecosystem import figures
from ecosystem.cases import CASES

TIME_LIMIT, MEMORY_LIMIT = 1.10, 1.05
STARTS = "fork", "spawn"
HEADINGS = (
    "Class",
    "What onecopy says",
    *(f"{what}, {start}" for start in STARTS for what in ("MiB", "Epoch")),
    "First batch, fork",
)


def _ratios(plain, run):
    return run["memory"] / plain["memory"], min(run["epochs"]) / min(plain["epochs"])


def _said(found):
    """The first line under each start method. Later ones are about data that was shared again."""
    lines = {
        start: (run["lines"] or ["Nothing"])[0].removeprefix("onecopy: ") for start, (_, run) in found.items()
    }
    if len(set(lines.values())) == 1:
        return lines.popitem()[1]
    return "<br>".join(f"{start}: {line}" for start, line in lines.items())


def _row(case, found):
    cells = [case.title + " †" * case.is_wrapper, _said(found).replace("|", r"\|")]
    for start in STARTS:
        if start in found:
            plain, run = found[start]
            cells += [f"{plain['memory'] >> 20} → {run['memory'] >> 20}", f"{_ratios(plain, run)[1]:.2f}x"]
        else:
            cells += ["The plain job fails" if start == "spawn" and case.spawn_error else "", ""]
    if "fork" not in found:
        return [*cells, ""]
    plain, run = found["fork"]
    return [*cells, f"{run['first_batch'] - plain['first_batch']:+.1f} s"]


def _faults(name, found):
    for start in STARTS:
        if start in found:
            memory, time = _ratios(*found[start])
            if memory > MEMORY_LIMIT:
                yield f"{name}-{start}: {memory - 1:.1%} more memory"
            if time > TIME_LIMIT:
                yield f"{name}-{start}: {time - 1:.1%} slower"
        elif not (start == "spawn" and CASES[name].spawn_error):
            yield f"{name}-{start}: no figures"


def main():
    rows, faults = [HEADINGS, ["---"] * len(HEADINGS)], []
    for name, case in CASES.items():
        found = {start: pair for start in STARTS if (pair := figures.read(name, start))}
        rows.append(_row(case, found))
        faults += _faults(name, found)
    for row in rows:
        print(f"| {' | '.join(row)} |")
    print(
        "\n† The library has no dataset class for this, so the row uses the few lines that its users write."
    )
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main())
