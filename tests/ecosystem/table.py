"""Prints the figures of the last run as Markdown, and fails if a row is missing or over a limit.

PYTHONPATH=tests .venv-ecosystem/bin/python -m ecosystem.table
"""

import re
import sys

from ecosystem import figures
from ecosystem.cases import CASES

TIME_LIMIT, MEMORY_LIMIT = 1.10, 1.05
STARTS = "fork", "spawn"
HEADINGS = ("Class", *(each for start in STARTS for each in (f"Moved, {start}", "Job", "Epoch")), "Start")
# The table's word for each reason in onecopy's line.
REASONS = {
    "large arrays": "arrays",
    "torch sends": "tensors",
    "each other's writes": "tensors",
    "it holds under": "small",
    "times as long": "slower",
    "cannot take": "opaque",
    "cannot be rebuilt": "opaque",
}


def _ratios(plain, run):
    return run["memory"] / plain["memory"], min(run["epochs"]) / min(plain["epochs"])


def _moved(lines):
    """The sizes in the first line that has any, or else the first reason."""
    text = " ".join(lines)
    if found := re.search(r"\(([\d,.]+) MiB -> ([\d,.]+) MiB\)", text):
        return f"{found[1]} → {found[2]}"
    known = [(text.index(words), name) for words, name in REASONS.items() if words in text]
    return f"none: {min(known)[1] if known else text}"


def _row(case, found):
    cells = [case.title + " †" * case.is_wrapper]
    for start in STARTS:
        if start in found:
            plain, run = found[start]
            memory = f"{plain['memory'] >> 20} → {run['memory'] >> 20}"
            cells += [_moved(run["lines"]), memory, f"{_ratios(plain, run)[1]:.2f}x"]
        else:
            cells += ["the plain job fails" if start == "spawn" and case.spawn_error else "", "", ""]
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
