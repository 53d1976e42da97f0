"""The tree is shared, and its nodes are read in place."""

import multiprocessing
import random
import time

import onecopy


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
tree = onecopy.share(Node(None, 10))
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(f"{sum(pool.map(walk, range(30))):.2f}")
