"""Shares a tree with the collector off, and prints what is left of the original."""

import gc
import weakref

from helpers import node_classes as n
from onecopy import share

root = n.tree(n.Plain, 7)
original = weakref.ref(root)
gc.disable()
root = share(root)
root.total()
print(original())
