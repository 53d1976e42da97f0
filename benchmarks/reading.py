"""How long does a random read take, beside the peers? Candidates alternate; each figure is a median."""

import gc
import random
import statistics
import time

from inputs import INPUTS
from peers import MessagePack, PickledInTensor

from onecopy import share

READS = 100_000
ROUNDS = 11


def nanoseconds(candidates, draw_keys):
    times = {name: [] for name in candidates}
    gc.collect()
    gc.freeze()  # so that no candidate pays for a collection of the inputs
    for _ in range(ROUNDS + 1):
        for name, store in candidates.items():
            keys = draw_keys()
            started = time.perf_counter()
            for key in keys:
                store[key]
            times[name].append((time.perf_counter() - started) / len(keys) * 1e9)
    gc.unfreeze()
    return [statistics.median(rounds[1:]) for rounds in times.values()]


def records(name, plain, rng):
    stores = {"onecopy": share(plain), "tensor": PickledInTensor(plain), "msgspec": MessagePack(plain)}
    for index in rng.sample(range(len(plain)), 1000):
        assert stores["onecopy"][index] == stores["tensor"][index] == plain[index]
        assert list(stores["msgspec"][index]) == list(plain[index])
    ours, tensor, msgspec = nanoseconds(stores, lambda: [rng.randrange(len(plain)) for _ in range(READS)])
    peers = " | ".join(f"{peer:.0f} ({peer / ours:.2f}x)" for peer in (tensor, msgspec))
    print(f"| {name} | {ours:.0f} | {peers} |")


def lookups(name, key_of, rng):
    plain = {key_of(i): i % 1000 for i in range(1_000_000)}
    shared = share(plain)
    assert shared == plain
    numbers = range(len(plain))

    def keys():
        drawn = [key_of(i) for i in rng.choices(numbers, k=READS)]
        list(map(hash, drawn))  # a plain dict is at its best with a string whose hash is cached
        return drawn

    ours, theirs = nanoseconds({"onecopy": shared, "dict": plain}, keys)
    print(f"| {name} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.2f}x |")


if __name__ == "__main__":
    generator = random.Random(0)
    print("| random record read, ns | onecopy | pickled in a tensor | msgspec |\n|---|---|---|---|")
    for label, make in INPUTS.items():
        records(label, make(), generator)
    print("\n| lookup among a million, ns | onecopy | dict | ratio |\n|---|---|---|---|")
    lookups("str keys", lambda i: f"image_{i:08}", generator)
    lookups("int keys, 0 to a million", lambda i: i, generator)
    lookups("int keys, scattered", lambda i: i * 2654435761 % 2**40, generator)
    lookups("(str, int) keys", lambda i: (f"video_{i // 100}", i % 100), generator)
