"""A store whose bytes are damaged raises, and never crashes."""

import random
from contextlib import suppress

import numpy as np
import pytest

from onecopy import OneCopyError, share, unshare
from onecopy._format.lazy.store import Store


class TestDamagedBytes:
    @pytest.fixture
    def stored(self):
        part = [1, "é", "яя", "\U0001f600", 2**70, b"b", {1: 2.5}, {3}, [1.5], [1, 300], None]
        rows = [{"a": list(part), "b": (part, np.arange(6).reshape(2, 3).T, np.float32(1))} for _ in range(3)]
        store, position = share({"rows": rows, "n": 1, 5: list(range(70_000))})._handle().arguments
        return bytes(store.buffer), position

    def test_the_header_is_checked(self, stored):
        data, _ = stored
        for bad, expected in [
            (b"x" + data[1:], "not in"),
            (data[:8] + b"\x63" + data[9:], "version 99"),
            (data[:-1], "long"),
        ]:
            with pytest.raises(OneCopyError, match=expected):
                Store(bad)

    @pytest.mark.parametrize("exact", [False, True])
    def test_mutations_never_crash(self, stored, exact):
        data, position = stored
        rng, refused = random.Random(0), 0
        end = data.index(b"\0\0\0\0\1\0\0\0\2\0\0\0")  # where the long list's numbers start
        for _ in range(4000):
            bad = bytearray(data)
            for _ in range(rng.randint(1, 3)):
                bad[rng.randrange(32, end)] = rng.choice([0, 255, rng.randrange(40), rng.randrange(256)])
            try:
                store = Store(bytes(bad))
                (root,) = (store.exact_form() if exact else store).roots([position])
                [list(root["rows"]), root.get(5), list(root), unshare(root["rows"])]
            except Exception as error:
                refused += isinstance(error, OneCopyError)
        assert refused > 1000

    @pytest.mark.parametrize("exact", [False, True])
    @pytest.mark.filterwarnings("ignore")
    def test_nor_does_a_gather(self, exact):
        torch = pytest.importorskip("torch")
        common, volume = ["é", 2**70, b"b"], np.ones((40, 6))
        rows = [
            {
                "a": (n, [1.5, 2.5], np.float32(1), volume[n], np.ones(3)),
                4: torch.ones(2, 3).T,
                "c": common[::2],
            }
            for n in range(40)
        ]
        store, position = share(rows, exact=False)._handle().arguments
        data, rng, gathered = bytes(store.buffer), random.Random(0), 0
        start = int.from_bytes(data[position + 33 : position + 39], "little")
        for _ in range(3000):
            bad = bytearray(data)
            for _ in range(rng.randint(1, 2)):
                bad[start + rng.randrange(500)] = rng.choice([0, 255, rng.randrange(40), rng.randrange(256)])
            with suppress(Exception):
                store = Store(bytes(bad))
                (root,) = (store.exact_form() if exact else store).roots([position])
                gathered += len(root.batch([0, 1, 2, 3, 4])) == 3
        assert 100 < gathered < 2900
