"""Cache and cached(), within a process and between workers."""

import pickle
import random
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import onecopy
from helpers.compare import assert_same
from helpers.memory import MIB, allocated_bytes
from helpers.optional import optional
from helpers.processes import run_script
from onecopy import Cache, cached

torch = optional("torch")

_KEYS = st.recursive(st.integers() | st.text(max_size=3), lambda key: st.lists(key, max_size=2).map(tuple))


@given(st.lists(st.tuples(_KEYS | st.integers(0, 3), st.none() | st.lists(st.integers()))))
def test_it_is_a_dict(steps):
    cache, model = Cache(200_000), {}
    for key, value in steps:
        assert (key in cache, cache.get(key, "none")) == (key in model, model.get(key, "none"))
        if value is None and key in model:
            del cache[key], model[key]
        else:
            cache[key] = model[key] = value
    assert dict(cache) == model
    assert len(cache) == len(model)


def test_keys():
    cache = Cache(MIB)
    cache[1], cache["1"], cache[(1,)], cache[("a", 2)] = "abcd"
    found = [cache[key] for key in (np.int8(1), torch.tensor(1), np.str_("1"), (True,), ("a", np.int64(2)))]
    assert found == list("aabcd")
    for key in 1.5, None, [1], (1, b""):
        with pytest.raises(TypeError, match="ints, strings and tuples"):
            cache[key] = 0
    with pytest.raises(KeyError):
        cache[2]
    with pytest.raises(TypeError, match=r"record\[0\]"):
        cache[1] = [threading.Lock()]
    assert cache[1] == "a"


def test_when_full_it_keeps_what_it_has():
    cache = Cache(10 * MIB)
    for key in range(300):
        cache[key] = np.full(100_000, key % 256, np.uint8)
    assert list(cache) == list(range(104))
    assert cache[103][-1] == 103
    assert cache.get(104) is None
    assert 9.9 * MIB < cache.bytes <= 10 * MIB
    assert allocated_bytes() < 10.5 * MIB
    assert (cache.hits, cache.misses) == (1, 1)
    assert "104 records" in repr(cache)
    cache[0] = np.ones(100_000, np.uint8)
    assert 0 not in cache  # and not the stale value


def test_reads_are_private():
    cache, record = Cache(64 * MIB), {"image": np.ones((2000, 2000)), "mask": torch.ones(3)}
    cache[0] = record
    for value in cache[0].values():
        value *= 0
    assert_same(cache[0], record)


class Decoding:
    def __init__(self):
        self.decoded = onecopy.zeros(40, int)

    def __len__(self):
        return 40

    def __getitem__(self, index):
        self.decoded[index] += 1
        return torch.tensor([index, 0.0], dtype=float)


def _augment(sample):
    sample[1] += random.random()
    return sample


def test_workers_of_each_epoch_fill_and_use_it(context):
    dataset = cached(Decoding(), MIB, transform=_augment)
    loader = onecopy.DataLoader(dataset, 10, True, num_workers=2, multiprocessing_context=context)
    samples = torch.cat([*loader, *loader])
    assert sorted(samples[:, 0].tolist()) == sorted([*range(40)] * 2)
    assert len(samples[:, 1].unique()) == 80
    assert samples[:, 1].max() < 1
    assert set(dataset.dataset.decoded) == {1}
    assert (dataset.cache.hits, dataset.cache.misses) == (40, 40)


def test_a_transform_in_place_cannot_damage_the_dataset():
    samples = [np.zeros(2)]
    for budget in 8, MIB:
        dataset = cached(samples, budget, transform=_augment)
        assert dataset[0][1] > 0
        assert dataset[-1][1] > 0
        assert not samples[0].any()
    assert len(list(dataset)) == 1


def test_a_name_gives_one_for_the_machine(tmp_path):
    name = str(tmp_path)
    cache = Cache(MIB, name=name)
    cache["from"] = "the test"
    source = f"""
        import onecopy
        cache = onecopy.Cache({MIB}, name={name!r})
        cache["reply"] = cache["from"].upper(), len(onecopy.Cache({MIB}, name="another"))
    """
    run_script(tmp_path, source)
    assert cache["reply"] == ("THE TEST", 0)
    with pytest.raises(ValueError, match=f"exists with max_bytes={MIB}"):
        Cache(2 * MIB, name=name)


@pytest.mark.memfd
def test_a_budget_above_the_memory_is_refused():
    for make in Cache, lambda size: cached([], size), lambda size: onecopy.Ring(1, max_bytes=size):
        with pytest.raises(MemoryError, match=r"1,048,576.0 GiB, and there is only [\d,.]+ [GM]iB"):
            make(2**50)


def test_a_checkpoint_gets_an_empty_one():
    cache = Cache(1e6)
    cache[0] = 0
    twin = pickle.loads(pickle.dumps(cache))
    assert (len(twin), twin.max_bytes) == (0, 10**6)
