"""The structures that random programs start from. Equal arguments build equal, separate ones."""

import random
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from helpers.optional import HAS_TORCH, optional

torch = optional("torch")

Pair = namedtuple("Pair", "left right")


class Holder:
    pass


class Item:
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


class Slotted:
    __slots__ = ("id", "meta", "tags", "text", "x")
    __init__ = Item.__init__


@dataclass
class Box:
    id: int
    corners: list


class Node:
    def __init__(self, number, parent, text):
        self.id, self.parent, self.children, self.meta, self.text = number, parent, [], {"seen": [0]}, text

    def visits(self):
        """A method that caches on `self`."""
        if not hasattr(self, "cache"):
            self.cache = []
        self.cache.append(len(self.cache))
        return self.cache


class SlottedNode:
    __slots__ = ("cache", "children", "id", "meta", "parent", "text", "x")
    __init__, visits = Node.__init__, Node.visits


class Stack(list):
    def top(self):
        return super().__getitem__(-1)


class Table(dict):
    def __missing__(self, key):
        return self.setdefault(key, [])


class _Builder:
    """Each `add_` method gives the holder one feature. Programs mostly visit the first few records."""

    def __init__(self, seed, length):
        self.random, self.length, self.data = random.Random(seed), length, Holder()
        self.data.config = {"scale": 1, "names": ["a", "b"]}
        self.data.rows = [self.record(i) for i in range(length)]

    def text(self, number):
        """Makes a collection of 40 records heavy enough to move."""
        return f"{number:04}" * (500 if self.length < 1024 else 1)

    def record(self, number):
        record = {"id": number, "x": 1, "tags": [0, 1.0, "a"], "text": self.text(number)}
        if number < 6:
            record["meta"] = {"size": [number, 0.0], "empty": [], "pair": ([1], 2)}
        return record

    def some_rows(self):
        return self.random.sample(self.data.rows[:4], min(2, self.length))

    def add_indexes(self):
        self.data.by_id = {row["id"]: row for row in self.data.rows}
        self.data.by_group = defaultdict(list)
        for row in self.data.rows:
            self.data.by_group[row["id"] if row["id"] > 3 else row["id"] % 2].append(row)

    def add_splits(self):
        self.data.splits = {"train": self.data.rows[:], "all": self.data.rows, "few": self.some_rows()}

    def add_ordered(self):
        self.data.ordered = OrderedDict((f"k{i}", self.record(i)) for i in range(self.length))

    def add_counts(self):
        self.data.counts = Counter({f"k{i}" if i > 3 else "abcd"[i]: i % 5 for i in range(1030)})

    def add_numbers(self):
        self.data.numbers = list(range(1030))
        self.data.weights = {i: i / 2 for i in range(1030)}

    def add_buckets(self):
        self.data.buckets = [
            [i, i + 1, self.text(i)] if i % 3 else [self.text(i)] for i in range(self.length)
        ]

    def add_long_tuple(self):
        self.data.fixed = tuple(([i], self.text(i)) for i in range(self.length))

    def add_common_parts(self):
        for rows, part in (self.some_rows(), [7, [8]]), (self.data.rows, {"name": "cat", "ids": [1]}):
            for row in rows:
                row[f"common_{type(part).__name__}"] = part
        for row in self.some_rows():
            row["twice"] = row["tags"]
            self.data.rows[-1]["borrowed"] = row["meta"]["size"]

    def add_parts_of_holder(self):
        self.data.generator = random.Random(0)
        for row in self.some_rows():
            row["config"], row["names"] = self.data.config, self.data.config["names"]
            self.data.favourite = row["meta"]
        for row in self.data.rows:
            row["generator"] = self.data.generator

    def add_cycles(self):
        for key, target in ("owner", self.data), ("siblings", self.data.rows):
            for row in self.some_rows():
                row[key] = target
        rows = self.some_rows()
        for row, other in zip(rows, reversed(rows), strict=True):
            row["other"], row["meta"]["up"] = other, row

    def add_instances(self):
        kinds = Item, Slotted, SimpleNamespace
        self.data.items = [self.random.choice(kinds)(**self.record(i)) for i in range(self.length)]
        for row in self.some_rows():
            row["item"], row["box"] = self.random.choice(self.data.items[:3]), Box(1, [0, 1])

    def add_other_containers(self):
        for row in self.data.rows[:4]:
            row["set"], row["bytes"], row["deque"] = {1, 2}, bytearray(b"ab"), deque([[1], 2], maxlen=3)
            row["named"], row["frozen"] = Pair([1], {"a": 1}), frozenset({1})
            row["kinds"] = [OrderedDict(a=[1], b=2), defaultdict(list, a=[1]), Counter(a=1)]

    def add_arrays(self):
        self.data.labels = np.arange(9000.0)
        for row in self.data.rows[:4]:
            row["array"] = np.arange(6, dtype=self.random.choice(["f4", "i8", "u1"])).reshape(2, 3)
        for row in self.some_rows():
            row["large"] = np.arange(9000.0)
            row["objects"] = np.array([None, row["tags"]], object)

    def add_views(self):
        self.data.volume, hidden, small = np.arange(9000.0), np.arange(9000.0), np.arange(8)
        self.data.reversed = self.data.volume[::-1]
        for i, row in enumerate(self.data.rows[:4]):
            own = np.arange(4)
            row["window"], row["overlap"] = self.data.volume[i : i + 4], hidden[i : i + 8500]
            row["small"], row["own"] = small[i : i + 3], [own, own[1:]]

    def add_tensors(self):
        self.data.targets = torch.arange(17000.0)
        for i, row in enumerate(self.data.rows[:3]):
            row["tensor"], row["target"] = torch.arange(4), self.data.targets[i : i + 3]
        for row in self.some_rows():
            row["large_tensor"] = torch.arange(17000.0)

    def add_nested(self):
        def heavy():
            return [self.record(i) | {"text": f"{i}" * 16000} for i in range(5)]

        forms = heavy, lambda: dict(enumerate(heavy())), lambda: (1, heavy()), lambda: Item(rows=heavy())
        self.data.shards = [self.random.choice(forms)() for _ in range(34)]

    def add_columns(self):
        self.data.columns = {f"k{i}": [i, f"{i:04}" * 500] for i in range(34)}
        self.data.columns["k0"] = [[i] for i in range(1030)]

    def add_sets(self):
        self.data.members = {3 * i * i for i in range(1030)} - {3, 12}
        self.data.seen = {i: set(range(i, 40 * i, 7)) for i in range(self.length)}
        for row in self.some_rows():
            row["common_set"], row["pairs"] = self.data.seen[2], frozenset((i, -i) for i in range(40))

    def add_subclasses(self):
        self.data.stack = Stack(self.record(i) for i in range(self.length))
        self.data.table = Table((i, self.record(i)) for i in range(self.length))
        self.data.queue = deque(self.data.rows, self.random.choice([None, self.length]))
        self.data.stack.meta = self.data.table[0]["meta"]
        for row in self.some_rows():
            row["table"] = self.data.table

    def add_episodes(self):
        episodes = [{"id": i, "frames": []} for i in range(3)]
        self.data.frames = [self.record(i) | {"episode": episodes[i % 3]} for i in range(self.length)]
        tables = [{f"k{i}": [i] for i in range(size)} for size in (20, 200)] + [list(range(40_000))]
        for i, frame in enumerate(self.data.frames):
            frame["episode"]["frames"].append(frame)
            frame["table"] = tables[i % 2]
        self.data.frames[1]["long"] = tables[2][: self.random.choice([10, 40_000])]

    def add_namespaces(self):
        spaces = [SimpleNamespace(id=i, children=[], text=f"{i:04}" * 500) for i in range(40)]
        for i, space in enumerate(spaces[1:]):
            space.parent = spaces[i // 5]
            space.parent.children.append(space)
        self.data.namespace = spaces[0]

    def add_graph(self):
        kind, nodes, fan_out = self.random.choice([Node, SlottedNode]), [], self.random.choice([3, 10])
        for i in range(40):
            nodes.append(kind(i, nodes[(i - 1) // fan_out] if i else None, f"{i:04}" * 500))
            if i:
                nodes[i].parent.children.append(nodes[i])
        nodes[1].meta["link"], nodes[2].meta = nodes[3], nodes[3].meta
        self.data.tree = nodes[0]
        if self.random.random() < 0.5:
            self.data.nodes = nodes
        for row in self.some_rows() * self.random.randrange(2):
            row["node"], nodes[1].meta["row"] = nodes[2], row


FEATURES = [name[4:] for name in vars(_Builder) if name.startswith("add_")]
if not HAS_TORCH:
    FEATURES.remove("tensors")


def build(seed, length, features):
    """A holder whose collections have `length` records. With 40 or more they move when it is shared."""
    builder = _Builder(seed, length)
    for feature in features:
        getattr(builder, f"add_{feature}")()
    return builder.data
