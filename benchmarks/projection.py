"""How close is `audit`'s projection to what a DataLoader job with 4 workers then takes?

Each job projects first, with the plain data. It then reads 2 shuffled epochs, plain, shared or shared
exactly, and is measured with its workers alive.
"""

import json
import random
import sys
import warnings

import inputs
import peaks

MIB = 1 << 20


class Node:
    def __init__(self, parent, depth):
        self.parent, self.value = parent, random.random()
        self.children = [Node(self, depth - 1) for _ in range(4 if depth else 0)]


class Rows:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return len(repr(self.rows[index]))


class Paths:
    """Each sample is a walk from the root to one leaf."""

    def __init__(self, depth):
        self.root, self.depth = Node(None, depth), depth

    def __len__(self):
        return 4**self.depth // 4

    def __getitem__(self, index):
        node = self.root
        while children := node.children:
            node, index = children[index % 4], index // 4
        return node.value


class Filtered(Rows):
    """Has a set, which plain share() leaves. It has its strings in common with the records."""

    def __init__(self, count, every):
        self.rows, self.names = [], set()
        for number in range(count):
            self.rows.append({"name": f"picture {number}", "tags": [f"tag {number}", number / 7]})
            if number % every == 0:
                self.names.add(self.rows[-1]["name"])

    def __getitem__(self, index):
        return super().__getitem__(index) + (self.rows[index]["name"] in self.names)


class Pairs(Rows):
    """Has a set of pairs, as a recommender has, which lie among the records."""

    def __init__(self, count):
        self.rows, self.seen = [], set()
        for number in range(count):
            self.rows.append(
                {"user": number // 50, "item": number * 7919 % 100_003, "note": f"note {number}"}
            )
            self.seen.add((self.rows[-1]["user"], self.rows[-1]["item"]))

    def __getitem__(self, index):
        row = self.rows[index]
        return len(repr(row)) + ((row["user"], row["item"]) in self.seen)


DATASETS = {
    "cities": lambda: Rows(inputs.cities()),
    "paths": lambda: Rows([f"/data/imagenet/train/n{i // 1000:08}/{i}.JPEG" for i in range(1_000_000)]),
    "tree": lambda: Paths(10),
    "set of names": lambda: Filtered(300_000, 10),
    "set of pairs": lambda: Pairs(300_000),
}


def job(name, method, state):
    from torch.utils.data import DataLoader

    import onecopy

    warnings.simplefilter("ignore")
    dataset = DATASETS[name]()
    options = {
        "shuffle": True,
        "num_workers": 4,
        "persistent_workers": True,
        "multiprocessing_context": method,
    }
    loader = DataLoader(dataset, 1000, collate_fn=sum, **options)
    projected = onecopy.audit(loader).totals[method, state]
    if state != "now":
        onecopy.share(dataset, exact=state == "exact")
    assert sum(loader) > 0
    for number, _ in enumerate(loader):
        if number == len(loader) - 20:  # while the sampler still holds its indices
            print(json.dumps([projected, onecopy.usage().total]))


def main():
    columns = [(method, state) for method in ("fork", "spawn") for state in ("now", "shared", "exact")]
    print(
        f"| MiB, projected / measured | {' | '.join(map(', '.join, columns))} |\n|---{'|---' * len(columns)}|"
    )
    for name in DATASETS:
        runs = (peaks.run([sys.executable, __file__, name, *column], None)[1] for column in columns)
        cells = (f"{ours / MIB:,.0f} / {real / MIB:,.0f} ({ours / real - 1:+.0%})" for ours, real in runs)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    job(*sys.argv[1:]) if sys.argv[1:] else main()
