"""What does a cache hit cost, beside a read of the same record from a SharedList?"""

import random

import numpy as np
from inputs import INPUTS
from reading import nanoseconds

import onecopy


def images():
    return [{"image": np.full((3, 64, 64), i % 256, np.uint8), "label": i} for i in range(20_000)]


if __name__ == "__main__":
    rng = random.Random(0)
    print("| random read, ns | SharedList | Cache | Ring |\n|---|---|---|---|")
    for name, make in (INPUTS | {"images of 12 KiB": images}).items():
        plain, cache = make(), onecopy.Cache(1 << 30)
        ring = onecopy.Ring(len(plain))
        ring.extend(plain)
        for index, record in enumerate(plain):
            cache[index] = record
        stores = {"list": onecopy.share(plain), "cache": cache, "ring": ring}
        listed, *others = nanoseconds(stores, lambda: rng.choices(range(len(ring)), k=50_000))  # noqa: B023
        assert cache.misses == 0
        print(
            f"| {name} | {listed:.0f} | "
            f"{' | '.join(f'{time:.0f} ({time / listed:.2f}x)' for time in others)} |"
        )
