"""Sends shared collections to the workers of two joblib back ends, and back."""

import dataclasses

import onecopy

# isort: split
from joblib import Parallel, delayed

from helpers.memory import held
from helpers.sample_data import records


@dataclasses.dataclass
class Point:
    x: int


def look(rows, table, i):
    is_mapped = any("r--p" in line for line in held())
    return type(rows).__name__, rows[i], table["p7"].x, is_mapped, onecopy.share([i] * 99)


if __name__ == "__main__":
    rows, table = onecopy.share(records(5000)), onecopy.share({f"p{i}": Point(i) for i in range(99)})
    for backend in "loky", "multiprocessing":
        got = Parallel(2, backend=backend)(delayed(look)(rows[10:], table, i) for i in range(6))
        assert got == [("SharedList", rows[10 + i], 7, True, [i] * 99) for i in range(6)], got
        assert sum(entry.startswith("fd") for entry in held()) <= 8
