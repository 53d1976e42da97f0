"""Prints the MiB that usage() counts for a shared array, before and after it is read."""

import numpy as np

import onecopy

before = onecopy.usage().total
array = onecopy.share(np.ones(200 << 20, np.uint8))
untouched = onecopy.usage().total - before
assert array.all()
print(untouched >> 20, onecopy.usage().total - before >> 20)
