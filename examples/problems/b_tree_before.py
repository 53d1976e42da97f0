"""Workers walk a large tree of instances, and each ends up with a copy of it."""

import multiprocessing
import random
import time


class Node:
    def __init__(self, parent, depth):
        self.parent, self.value = parent, random.random()
        self.children = [Node(self, depth - 1) for _ in range(4 if depth else 0)]


def walk(seed):
    rng, total = random.Random(seed), 0
    for _ in range(15_000):
        node = tree
        while children := node.children:
            node = rng.choice(children)
        total += node.value
    time.sleep(0.5)  # stands for other work
    return total


random.seed(0)
tree = Node(None, 10)
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(f"{sum(pool.map(walk, range(30))):.2f}")
