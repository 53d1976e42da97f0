"""Prints which modules a new worker has before its task imports anything."""

import multiprocessing
import sys

import onecopy

WATCHED = "colorsys", "onecopy._share.share", "torch"


def imported():
    return [name for name in WATCHED if name in sys.modules]


if __name__ == "__main__":
    if sys.argv[1] == "preload":
        multiprocessing.set_forkserver_preload(["colorsys"])
        context = onecopy.context("forkserver").get_context()
    else:
        print(imported())
        context = multiprocessing.get_context(sys.argv[1])
    with context.Pool(1) as pool:
        print(pool.apply(imported))
