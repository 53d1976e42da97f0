"""Is there a size at which a read under exact=True gets slow? Sweeps each shape across every threshold.

For each size it times the read on the shared data, on the plain object, and a yardstick: the read of that one
record without the rest. It prints the worst ratio to each. `--all` prints every size.
"""

import gc
import random
import sys
import time
import warnings
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import onecopy

READS = 10_000
EDGES = (
    2,
    3,
    4,
    8,
    9,
    32,
    33,
    64,
    65,
    100,
    128,
    129,
    500,
    1023,
    1024,
    2500,
    7000,
    8192,
    8193,
    30_000,
    200_000,
)
rng = random.Random(0)


def record(number):
    return {"label": number, "name": f"item {number}"}


def nanoseconds(read, data, arguments):
    start = time.perf_counter()
    for first, second in arguments:
        read(data, first, second)
    return (time.perf_counter() - start) / len(arguments) * 1e9


def pairs(firsts, seconds):
    return [(rng.randrange(firsts), rng.randrange(seconds)) for _ in range(READS)]


def sets_by_user(size):
    users = min(2000, max(3_000_000 // size, 4))
    items = max(20 * size, 1000)

    def build():
        local = random.Random(size)
        return {user: set(local.sample(range(items), size)) for user in range(users)}

    return build, lambda seen, user, item: item in seen[user], pairs(users, items), None


def set_of_pairs(size):
    def build():
        return {(number % 997, number) for number in range(size)}

    return build, lambda seen, user, item: (user, item) in seen, pairs(997, size), None


def long_tail(size):
    """`size` keys, of which the first has 20,000 records."""

    def build():
        return {key: [record(i) for i in range(20_000 // (key + 1) + 1)] for key in range(size)}

    arguments = [(key, rng.randrange(20_000 // (key + 1) + 1)) for key, _ in pairs(min(size, 300), 1)]
    return build, lambda index, key, i: index[key][i], arguments, record


def with_common(make):
    def shape(size):
        def build():
            common = make(size)
            return [record(i) | {"common": common} for i in range(5000)]

        return build, lambda rows, i, _: rows[i]["label"], pairs(5000, 1), record

    return shape


def frames_of_episodes(size):
    count = max(40_000 // size, 2)

    def build():
        episodes = [{"id": number, "frames": []} for number in range(count)]
        for episode in episodes:
            episode["frames"] += [record(i) | {"episode": episode} for i in range(size)]
        return [frame for episode in episodes for frame in episode["frames"]]

    return build, lambda rows, i, _: rows[i]["label"], pairs(count * size, 1), record


@dataclass(eq=False)
class Taxon:
    name: str
    children: list


def tree_of(cls):
    def shape(size):
        count = max(60_000 // size, 2)

        def taxon(children):
            return cls(name="taxon", children=children)

        def build():
            return taxon([taxon([taxon([]) for _ in range(size)]) for _ in range(count)])

        def step(root, first, second):
            return root.children[first].children[second]

        return build, step, pairs(count, size), None

    return shape


class Dotted(dict):
    __getattr__ = dict.__getitem__


def nested_dicts(size):
    count = max(60_000 // size, 2)

    def build():
        return {first: {second: record(second) for second in range(size)} for first in range(count)}

    return build, lambda root, first, second: root[first][second], pairs(count, size), record


class Vocabulary(dict):
    def __missing__(self, word):
        return 0


def subclass(size):
    def build():
        return SimpleNamespace(table=Vocabulary((i, record(i)) for i in range(size)))

    return build, lambda holder, key, _: holder.table[key], pairs(size, 1), record


def replay_buffer(size):
    def build():
        return SimpleNamespace(buffer=deque(map(record, range(size)), size))

    return build, lambda holder, i, _: holder.buffer[i], pairs(size, 1), record


def tables(size):
    return {f"word {i}": i for i in range(size)}


SHAPES = {
    "item in seen[user]": (sets_by_user, EDGES),
    "pair in seen": (set_of_pairs, (*EDGES, 2_000_000)),
    "index[key][i], long tail": (long_tail, EDGES[:-2]),
    "field beside a common set": (with_common(lambda size: set(range(size))), EDGES),
    "field beside a common table": (with_common(tables), EDGES),
    "field beside a common text": (with_common(lambda size: "fifty letters" * 4 * size), EDGES),
    "field beside its episode": (frames_of_episodes, EDGES[:-1]),
    "child of a dataclass": (tree_of(Taxon), EDGES[:-1]),
    "child of a SimpleNamespace": (tree_of(SimpleNamespace), EDGES[:-1]),
    "child of a dict subclass": (tree_of(Dotted), EDGES[:-1]),
    "child of a dict": (nested_dicts, EDGES[:-1]),
    "subclass[key]": (subclass, EDGES),
    "deque[i]": (replay_buffer, EDGES),
}


def measure(shape, size):
    """The nanoseconds of a shared read, of a plain one, and of the yardstick. Each is the best of 7 turns."""
    build, read, arguments, alone = shape(size)
    candidates = [(read, onecopy.share(build(), exact=True), arguments), (read, build(), arguments)]
    if alone is not None:
        rows = onecopy.share([alone(i) for i in range(5000)], exact=True)
        candidates.append((lambda rows, i, _: rows[i]["label"], rows, pairs(5000, 1)))
    gc.collect()
    gc.freeze()  # or a collection would walk the plain data, and be charged to the shared read
    turns = [[nanoseconds(*candidate) for candidate in candidates] for _ in range(7)]
    gc.unfreeze()
    return [min(times) for times in zip(*turns, strict=True)]


def worst(rows, column, least=0):
    rows = [row for row in rows if row[0] >= least and len(row) > column]
    if not rows:
        return ""
    row = max(rows, key=lambda row: row[1] / row[column])
    return f"{row[1] / row[column]:.1f}x at {row[0]:,}"


def sweep(name, shape, sizes):
    rows = [(size, *measure(shape, size)) for size in sizes]
    for size, *times in rows if "--all" in sys.argv else ():
        print(f"    {size:>9,}", *(f"{each:9,.0f} ns" for each in times))
    cells = worst(rows, 2), worst(rows, 2, 100), worst(rows, 3), worst(rows, 3, 100)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("error", onecopy.errors.LeftPrivateWarning)
    print(
        "| Worst ratio | To plain | From 100 on | To the record alone | From 100 on |\n|---|---|---|---|---|"
    )
    wanted = [word for word in sys.argv[1:] if not word.startswith("-")]
    for name, (shape, sizes) in SHAPES.items():
        if not wanted or any(word in name for word in wanted):
            sweep(name, shape, sizes)
