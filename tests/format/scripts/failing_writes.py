"""Makes each value of some writes fail in turn, and prints the number of failures."""

import warnings

import numpy as np
from balance import check_balance, parts_of

import onecopy
from helpers.saved_files import Link, Pair

warnings.simplefilter("ignore")


class Fuse:
    left = 0

    def __reduce__(self):
        Fuse.left -= 1
        return (int, ()) if Fuse.left else 1 / 0


base, twice, chain = np.arange(9000.0), [Fuse(), "a string that is repeated"], None
for number in range(40):
    chain = Link(Fuse() if number % 13 == 0 else number, chain)
record = {"view": base[::2], "twice": [twice, twice]}
record["nested"] = {Fuse()}, {"a": Fuse()}, Pair(Fuse(), base[1:])
cells = np.array([Fuse(), *range(40)], object)
data = [[record, dict(record)], {"key": record, (1, 2): Fuse()}, chain, cells]


def sweep():
    failures = 0
    for value in data:
        for Fuse.left in range(1, 25):
            try:
                onecopy.share(value)
            except TypeError:
                failures += 1
    return failures


check_balance(sweep, [*parts_of(data), base, chain, Fuse, Link])
