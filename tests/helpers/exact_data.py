"""Datasets and classes for the tests of exact=True. A spawned worker can import them from here."""

import dataclasses
import functools
from collections import deque

import numpy as np

COUNT = 1500


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def queries(count=COUNT):
    return [{"id": i, "neg": list(range(i, i + 4)), "box": np.arange(4.0)} for i in range(count)]


def indexed():
    """A list and two indexes of the same records, as COCO has."""
    rows = queries()
    groups = {group: rows[group::100] for group in range(100)}
    return Holder(rows=rows, by_id={row["id"]: row for row in rows}, groups=groups)


def ledger_size(collection):
    """How many records its store holds in this process."""
    return len(collection._handle().origin.ledger)


class Tree:
    def __init__(self, parent, value):
        self.parent, self.value, self.children, self.tags = parent, value, [], [value]
        if parent is not None:
            parent.children.append(self)

    def size(self):
        if not hasattr(self, "_size"):
            self._size = 1 + sum(child.size() for child in self.children)
        return self._size

    @functools.cached_property
    def depth(self):
        return 0 if self.parent is None else self.parent.depth + 1


class HookedTree(Tree):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "parent"}

    def __setstate__(self, state):
        vars(self).update(state, parent=None)
        for child in self.children:
            child.parent = self


def tree(cls=Tree, count=400):
    nodes = [cls(None, 0)]
    for value in range(1, count):
        nodes.append(cls(nodes[(value - 1) // 3], value))
    return nodes[0]


@dataclasses.dataclass
class Sample:
    label: int
    tags: list


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    tags: list


class Forgetful:
    """Its pickle drops its notes."""

    def __init__(self, notes):
        self.notes = notes

    def __getstate__(self):
        return {"notes": None}


class AttributeDict(dict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value + 1)


class Window(deque):
    pass


class Tag(str):
    def __new__(cls, text):
        return super().__new__(cls, f"<{text}>")


class Rotating:
    """MS MARCO's way to take each hard negative in turn."""

    def __init__(self):
        self.queries = {row["id"]: row for row in queries()}

    def __len__(self):
        return 6

    def __getitem__(self, index):
        negatives = self.queries[index % 2]["neg"]
        negatives.append(negatives.pop(0))
        return negatives[-1]


def report(holder, queue):
    """Runs in a worker: what it sees, after edits of its own."""
    holder.rows[1]["neg"].append("worker")
    seen = holder.rows[0]["neg"], holder.by_id[1]["neg"], holder.rows[2]["box"].tolist(), holder.rows[-1]
    same = holder.first is holder.by_id[3], holder.inner is holder.rows[4]["neg"]
    others = float(holder.windows[1][0]), holder.root.children[0].value, type(holder.rows).__name__
    queue.put((seen, same, others))


def scribble(array):
    array[:] = 9
    return int(array.sum())
