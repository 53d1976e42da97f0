"""Jobs whose ONECOPY_DIR fills up. The argument names one of the functions here."""

import contextlib
import os
import sys
import warnings

import numpy as np

import onecopy


def fill_disk():
    with open(os.environ["ONECOPY_DIR"] + "/checkpoint", "wb", 0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(4096))


def free_disk():
    os.remove(os.environ["ONECOPY_DIR"] + "/checkpoint")


def error_of(call, *args):
    try:
        call(*args)
    except onecopy.OneCopyError as error:
        return str(error)


def fill_cache():
    cache = onecopy.Cache(1 << 30)
    with warnings.catch_warnings(record=True) as caught:
        for number in range(10_000):
            cache[number] = bytes(10_000)
    assert 1000 < len(cache) == list(map(cache.get, range(10_000))).count(bytes(10_000))
    with open(os.environ["ONECOPY_DIR"] + "/checkpoint", "wb") as file:
        file.write(bytes(7 << 20))
    print(*(warning.message for warning in caught), sep="\n")


def cache_on_full_disk():
    samples = [{f"{'long key' * 9} {number}": np.arange(number)} for number in range(900)]
    dataset, fresh = onecopy.cached(samples, 1 << 30), onecopy.Cache(1 << 30)
    dataset[1], fill_disk(), warnings.simplefilter("ignore")
    assert fresh.get(5) is None
    assert list(fresh) == []
    assert repr(list(dataset)) == repr(samples)
    assert dataset[899] is not samples[899]
    dataset.cache[1] = "newer"
    print(1 in dataset.cache)


def all_else_on_full_disk():
    ring, unused = onecopy.Ring(9000), onecopy.Ring(9)
    ring.append(1), fill_disk()
    assert len(unused) == 0
    for call, argument in [
        (ring.append, bytes(9000)),
        (ring.append, {"key": 1}),
        (onecopy.Ring, 5),
        (onecopy.Cache, 9000),
        (onecopy.zeros, 9000),
        (onecopy.Locks, 2),
        (onecopy.share, [1, 2]),
        (onecopy.once, list),
    ]:
        assert "No space left" in (said := error_of(call, argument)), said
        assert "another disk" in said, said
    free_disk(), ring.append({"key": 2})
    print(list(ring))


def loader_on_full_disk():
    import torch

    data = onecopy.share(torch.from_numpy(np.arange(8 * 600_000, dtype="f4").reshape(8, -1)))
    fill_disk()
    print([int(row[0]) // 600_000 for row in onecopy.DataLoader(data, None, num_workers=1, timeout=60)])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
