"""Does share() take linear time? Times each shape at one size and at ten times that, in both modes.

A ratio near 10 is linear. The larger size misses the processor's caches more often, which adds a little.
"""

import gc
import sys
import time
import warnings
from dataclasses import dataclass
from types import SimpleNamespace

import onecopy


@dataclass(eq=False)
class Example:
    number: int
    common: object


def common_dict(size):
    vocabulary = {f"w{i}": i for i in range(5 * size)}
    return [Example(i, vocabulary) for i in range(size)]


def frames(frame, episode):
    """Ten episodes, so that their length grows with the size."""

    def build(size):
        episodes = [episode(number=number, common=[]) for number in range(10)]
        rows = [frame(number=i, common=episodes[10 * i // size]) for i in range(size)]
        for i, row in enumerate(rows):
            owner = episodes[10 * i // size]
            (owner["common"] if episode is dict else owner.common).append(row)
        return rows

    return build


@dataclass(eq=False)
class Episode(Example):
    pass


def skewed_index(size):
    keys = size // 10
    return {key: [{"id": i} for i in range(size // 12 // (key + 1) + 1)] for key in range(keys)}


SHAPES = {
    "dict of strings": (lambda size: {f"key {i}": i for i in range(size)}, 1_000_000),
    "set of pairs": (lambda size: {(i % 997, i) for i in range(size)}, 1_000_000),
    "skewed index": (skewed_index, 1_000_000),
    "instances with a common dict": (common_dict, 10_000),
    **{
        f"{frame.__name__} frames of {episode.__name__}s, {length}": (frames(frame, episode), size)
        for frame, episode in ((dict, dict), (Example, dict), (Example, Episode))
        for length, size in (("short", 2000), ("long", 20_000))
    },
}


def seconds(build, size, exact):
    best = float("inf")
    for _ in range(1 if size > 1_000_000 else 3):
        holder = SimpleNamespace(data=build(size))
        gc.collect()
        start = time.process_time()
        onecopy.share(holder, exact=exact)
        best = min(best, time.process_time() - start)
    return best


if __name__ == "__main__":
    warnings.simplefilter("ignore", onecopy.errors.LeftPrivateWarning)
    for name, (build, size) in SHAPES.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            for exact in (True,) if name == "set of pairs" else (False, True):
                small, large = (seconds(build, each, exact) for each in (size, 10 * size))
                print(
                    f"{name:36} exact={exact!s:5} {size:>9,}: {small:6.3f} s, {large / small:5.1f}x",
                    flush=True,
                )
