"""A random stream for each call of a refill."""

import hashlib
import operator
import os
import random
import sys
from typing import Any, NamedTuple

import numpy as np

from onecopy._util.messages import printable
from onecopy.errors import ArgumentError

_TORCH_STATE_SIZE, _TORCH_WORDS_AT, _WORDS = 5056, 3, 624  # Probe.TORCH_GENERATOR_STATE


def entropy_of(seed: Any) -> int:
    """128 bits that the seed determines, or random ones for None.

    The seed is hashed, because NumPy would pad a tuple with zeros, so that (5, 0) gave the same as 5.
    """
    try:
        if seed is None:
            text = os.urandom(16)
        elif isinstance(seed, (tuple, list)):
            text = repr([operator.index(part) for part in seed]).encode()
        else:
            text = repr(operator.index(seed)).encode()
    except TypeError:
        raise ArgumentError(
            f"seed={printable(repr(seed))[:60]} will not do: it must be a whole number, or a tuple of those."
        ) from None
    return int.from_bytes(hashlib.sha256(text).digest()[:16], "little")


class Streams(NamedTuple):
    """The random streams of one refill, one for each call."""

    entropy: int
    key: tuple[int, ...]  # the rank's key, and the refill's number

    def start(self, call: int) -> np.random.Generator:
        """Seeds the global generators, and returns the call's own."""
        rng = np.random.Generator(
            np.random.PCG64(np.random.SeedSequence(self.entropy, spawn_key=(*self.key, call)))
        )
        words = rng.bit_generator.random_raw(_WORDS + 4)
        random.seed(int.from_bytes(words[:2].tobytes(), "little"))
        np.random.seed(words[2:4].view(np.uint32))
        if "torch" in sys.modules:
            _seed_torch(words[4:])
        return rng


def _seed_torch(words: np.ndarray) -> None:
    """Write the whole state of torch's generator.

    `manual_seed` uses only 32 bits, so among 100,000 calls two would get one stream.
    """
    generator = sys.modules["torch"].default_generator
    state = generator.manual_seed(int(words[0])).get_state()
    if len(state) == _TORCH_STATE_SIZE:
        state.numpy().view(np.uint64)[_TORCH_WORDS_AT : _TORCH_WORDS_AT + _WORDS] = words >> np.uint64(32)
        generator.set_state(state)
