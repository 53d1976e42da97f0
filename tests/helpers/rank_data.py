"""Data as one rank builds it: mostly what the others have too, at other addresses and in other orders."""

import os
import random
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from helpers.sample_data import coco_annotations, records

# Each of pytest's processes has its own length, or tests that run at once would merge with each other.
COUNT = 30_000 + 8 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return vars(self)


class Joined:
    __init__, __len__, __getitem__ = Holder.__init__, Holder.__len__, Holder.__getitem__


@dataclass
class Sample:
    path: str
    box: list


class Branch:
    def __init__(self, number, parent):
        self.name, self.parent, self.children = f"branch {number}", parent, []

    def __eq__(self, other):
        return self.name == other.name and self.children == other.children


def tree(count=2 * COUNT):
    branches = [Branch(0, None)]
    for number in range(1, count):
        branches.append(Branch(number, branches[(number - 1) // 4]))
        branches[-1].parent.children.append(branches[-1])
    return branches[0]


def scattered(make, count, rank):
    """`[make(i) for i in range(count)]`, made in an order of the rank's own, and so at other addresses."""
    made = {index: make(index) for index in random.Random(rank).sample(range(count), count)}
    return [made[index] for index in range(count)]


def rows(rank):
    return Holder(seed=rank, rows=records(COUNT))


def many_shapes(rank):
    return Holder(rows=[{f"key {i % 3000}": i, "text": f"{i:>60}"} for i in range(COUNT)])


def own_parts_first(rank):
    own = {"order": np.random.default_rng(rank).permutation(9000 + rank), "own": records(2000 + rank)}
    return Holder(**own, rows=records(COUNT), features=np.arange(400_000.0))


def large_own_part(rank):
    return Holder(own=np.full(140_000, rank), features=np.arange(4_000_000.0))


def strided_shard(rank):
    data = records(COUNT)
    return Holder(shard=data[rank::3], rows=data)


def shuffled_shard(rank):
    data = records(COUNT)
    return Holder(rows=data, shard=random.Random(rank).sample(data, COUNT // 3))


def shard_of_pairs(rank):
    data = [(f"images/{i:040}.jpg", i % 10) for i in range(2 * COUNT)]
    return Holder(rows=data, shard=data[rank * 20_000 : (rank + 1) * 20_000])


def shuffled_copy_first(rank):
    data = records(COUNT)
    return Holder(order=random.Random(rank).sample(data, COUNT), rows=data)


def shard_of_an_array(rank):
    features = np.arange(1_000_000.0)
    return Holder(shard=features[rank::3], features=features)


def shard_of_a_dict(rank):
    table = {row["path"]: row for row in records(COUNT)}
    return Holder(
        shard=dict(list(table.items())[rank::30]), values=list(table.values())[rank::20], table=table
    )


def dict_with_a_seed(rank):
    return {"seed": rank, "rows": records(COUNT), "features": np.arange(400_000.0)}


def blobs(rank):
    return Holder(order=np.arange(rank, 9000), rows=[bytes([i]) * 500_000 for i in range(10)])


def indexes(rank):
    data, by_image = coco_annotations(3000)["annotations"], defaultdict(list)
    for each in data:
        by_image[each["image_id"]].append(each)
    return Holder(own=list(range(rank, 9000)), rows=data, by_id={a["id"]: a for a in data}, by_image=by_image)


def instances(rank):
    return Holder(rows=[Sample(f"images/{i:030}.jpg", [i, i / 7]) for i in range(COUNT)])


def graph(rank):
    return Holder(own=list(range(rank, 9000)), root=tree())


def views(rank):
    return Holder(rows=scattered(lambda i: np.full(300 + i % 7, i)[2:], 1000, rank))


def small_sets(rank):
    return Holder(rows=[{"id": i, "tags": {f"tag {i + k}" for k in range(i % 9)}} for i in range(COUNT)])


def long_sets(rank):
    return Holder(seen={user: {f"item {user} {k}" for k in range(100)} for user in range(1500)})


def common_objects(rank):
    tables = scattered(lambda i: [f"word {i} {k}" for k in range(300)], 100, rank)
    return Holder(rows=[{"id": i, "text": f"{i:>40}", "table": tables[i % 100]} for i in range(COUNT)])


def many_datasets(rank):
    parts = [Holder(x=np.full(9000, i), own=list(range(rank, 1100 * (i == 0)))) for i in range(40)]
    return Joined(datasets=parts)


CASES = {
    make.__name__: make
    for make in (
        *(rows, many_shapes, own_parts_first, large_own_part, strided_shard, shuffled_shard, shard_of_pairs),
        *(shuffled_copy_first, shard_of_an_array, shard_of_a_dict, dict_with_a_seed, blobs),
        *(indexes, instances, graph, views, small_sets, long_sets, common_objects, many_datasets),
    )
}
