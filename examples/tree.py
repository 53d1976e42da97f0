"""One copy of a tree of ordinary objects, read by a pool: python examples/tree.py"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import onecopy


@dataclass(eq=False)
class Category:
    name: str
    parent: "Category | None" = field(repr=False)
    children: "list[Category]" = field(default_factory=list, repr=False)

    def path(self):
        return self.name if self.parent is None else f"{self.parent.path()}/{self.name}"


def grow(name, parent, depth):
    category = Category(name, parent)
    category.children = [grow(letter, category, depth - 1) for letter in "abcdefgh"[: 8 * bool(depth)]]
    return category


def last_leaf(category):
    while category.children:
        category = category.children[-1]
    return category


if __name__ == "__main__":
    root = onecopy.share(grow("all", None, 6))  # 299,593 nodes
    with ProcessPoolExecutor(2) as pool:
        for leaf in pool.map(last_leaf, root.children[:3]):  # nodes cross as small handles, both ways
            print(leaf.path(), leaf.parent.children[-1] is leaf)
