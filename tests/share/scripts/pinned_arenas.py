"""Keeps one object in each of many arenas, and prints how much dropping the free pools gives back."""

from helpers.memory import private_bytes
from onecopy._os import free_pools

texts = [f"{number:>200}" for number in range(100_000)]
kept = texts[::4000]
del texts
before = private_bytes()
dropped = free_pools.drop()
print(dropped, before - private_bytes())
for _ in range(3):
    again = [{"text": f"{number:>400}"} for number in range(50_000)]
    free_pools.drop()
    assert [int(each["text"]) for each in again] == list(range(50_000))
assert list(map(int, kept)) == list(range(0, 100_000, 4000))
