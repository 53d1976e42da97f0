"""Seeded samples for comparing batches with torch's: regular ones, and ones with real data's flaws."""

import enum
import random
from collections import OrderedDict, namedtuple

import numpy as np
import torch

from helpers.compare import assert_same

Pair = namedtuple("Pair", "left right")
DTYPES = ["?", "i1", "i2", "i4", "i8", "q", "u1", "u2", "u4", "f2", "f4", "f8"]


class Count(int):
    pass


class Name(str):
    pass


class Row(dict):
    pass


class Level(enum.IntEnum):
    LOW = 1


class Tagged(torch.Tensor):
    pass


def _array(chance, shape, dtype):
    return (np.random.default_rng(chance.randrange(99_999)).random(shape) * 99 + np.zeros(shape)).astype(
        dtype
    )


def _tensor(chance, shape, dtype):
    return torch.from_numpy(np.array(_array(chance, shape, dtype))).clone()


def _leaf_maker(chance):
    shape = chance.choice([(), (1,), (3,), (0,), (2, 3), (70,), (2, 1, 4), (1, 2, 2, 2), (9000,)])
    dtype = chance.choice(DTYPES)
    wide = chance.choice([*DTYPES, "u8", "c8", "c16"])
    common = np.array(_array(chance, shape, dtype))
    return chance.choice(
        [
            lambda: chance.choice([0, -1, 200, 40_000, -(2**31), 2**63 - 1, -(2**63)]),
            lambda: chance.choice([chance.random(), -0.0, float("nan"), float("inf"), 1e300]),
            lambda: chance.random() < 0.5,
            lambda: chance.choice(
                ["", "a", "cat", "straße", "北京", "😀", "long " * 300, f"id-{chance.random()}"]
            ),
            lambda: chance.choice([b"", b"ab", b"\xff" * 500]),
            lambda: _array(chance, (1,), dtype)[0],
            lambda: np.array(_array(chance, shape, wide)),
            lambda: np.array(_array(chance, shape[::-1][:3], dtype)).T,
            lambda: np.array(_array(chance, (3, 8), dtype))[1:, ::2],
            lambda: np.broadcast_to(_array(chance, (1, 3), dtype), (2, 3)),
            lambda: common,
            lambda: _tensor(chance, shape, wide),
            lambda: _tensor(chance, shape, "f4").bfloat16(),
            lambda: _tensor(chance, (2, 4, 3), dtype).permute(2, 0, 1),
            lambda: _tensor(chance, (3, 8), dtype)[1, 2:],
            lambda: [chance.randrange(-5, 300) for _ in range(5)],
            lambda: [round(chance.uniform(0, 640), 2) for _ in range(4)],
        ]
    )


def maker(chance, depth=0):
    """A function that makes samples of one random structure."""
    if depth > 2 or chance.random() < 0.1 + 0.3 * depth:
        return _leaf_maker(chance)
    parts = [maker(chance, depth + 1) for _ in range(chance.choice([0, 1, 2, 2, 3, 5]))]
    keys = chance.sample(
        ["x", "y", "ü", "label", "id", "box"] + [0, 7, None] * chance.choice([0, 0, 1]), len(parts)
    )

    def shuffled():
        entries = [(key, part()) for key, part in zip(keys, parts, strict=True)]
        return dict(
            chance.sample([*entries, ("more", {1})], len(entries) + 1) if chance.random() < 0.3 else entries
        )

    return chance.choice(
        [
            lambda: {key: part() for key, part in zip(keys, parts, strict=True)},
            lambda: {key: part() for key, part in zip(keys, parts, strict=True)},
            lambda: dict(
                chance.sample([(key, part()) for key, part in zip(keys, parts, strict=True)], len(keys))
            ),
            lambda: tuple(part() for part in parts),
            lambda: [part() for part in parts],
            lambda: Pair(parts[0](), parts[-1]()) if parts else (),
            *([shuffled] if chance.flaws else []),
        ]
    )


def _flawed(chance, value):
    """`value`, with one part of it replaced by something that differs from the other samples'."""
    if type(value) is dict and value and chance.random() < 0.8:
        key = chance.choice(list(value))
        return value | {key: _flawed(chance, value[key])}
    if type(value) in (list, tuple) and value and chance.random() < 0.8:
        at = chance.randrange(len(value))
        return value[:at] + type(value)([_flawed(chance, value[at])]) + value[at + 1 :]
    flaws = [
        None,
        1,
        2.5,
        True,
        "text",
        2**63,
        -(2**70),
        2**53 + 1,
        1j,
        np.float32(1.5),
        np.uint64(3),
        np.int8(1),
    ]
    flaws += [Count(3), Name("name"), Level.LOW, np.str_("s"), {1, 2}]
    if isinstance(value, dict):
        flaws = [dict(list(value.items())[1:]), OrderedDict(value), Row(value), value | {"more": 1}, None]
    elif isinstance(value, (list, tuple)):
        flaws = [value[1:], list(value), tuple(value), [*value, 1], Pair(1, 2), "ab"]
    elif isinstance(value, np.ndarray):
        flaws = [
            value[None],
            value.ravel()[1:],
            np.array(value.real, "f8"),
            np.flip(value),
            value.tolist(),
            1,
        ]
        flaws += [value.astype(value.dtype.newbyteorder()), value.astype(str), value.view(np.recarray)]
        flaws += [torch.zeros(value.shape)]
    elif isinstance(value, torch.Tensor):
        flaws = [
            value[None],
            value.flatten()[1:],
            value.to(torch.complex64),
            torch.zeros(value.shape).numpy(),
            1,
        ]
        flaws += [torch.ones(value.shape).requires_grad_(), value.clone().as_subclass(Tagged)]
        flaws += [(torch.ones(value.shape) * 1j).conj(), (torch.ones(value.shape) * 1j).conj().imag]
    return chance.choice(flaws)


def samples(seed, flaws, count=12):
    """Equal seeds give equal samples, with nothing in common."""
    chance = random.Random(seed)
    chance.flaws = flaws
    make = maker(chance)
    rows = [make() for _ in range(count)]
    for at in chance.sample(range(count), flaws):
        rows[at] = _flawed(chance, rows[at])
    return rows


def strides_in(batch):
    if isinstance(batch, torch.Tensor):
        return [stride for stride, length in zip(batch.stride(), batch.shape, strict=True) if length > 1]
    parts = batch.values() if isinstance(batch, dict) else batch if isinstance(batch, (list, tuple)) else ()
    return list(map(strides_in, parts))


def outcome(function, *args):
    """A result with its strides, or an error with its words."""
    try:
        result = function(*args)
    except Exception as error:
        return type(error), str(error).strip().rpartition("\n")[2]
    return result, strides_in(result)


def assert_same_outcome(ours, stock, *args):
    assert_same(outcome(ours, *args), outcome(stock, *args))
