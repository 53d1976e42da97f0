"""What once() compares before it attaches, and what a build may change without parting the processes."""

import os
import random
from functools import partial
from multiprocessing.shared_memory import ShareableList
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from helpers.counted_builds import builds, count, in_child
from helpers.holding_processes import Children, attached
from helpers.optional import optional
from helpers.sample_data import records
from onecopy import once, share
from onecopy._once.manifest import _recent

torch = optional("torch")

FOLD = 0

NUMBERS = {}


def test_equal_requests_meet_and_different_ones_do_not(tmp_path):
    def describe(value, folder=tmp_path):
        count(folder)
        return [repr(value)] * 50

    def arguments():
        big = np.zeros(5000)
        return [
            *(0, 1, 1.0, True, "1", b"1", None, -0.0, 0.0, 10**30, (1,), [1], {1}, {1: 1}, Path("1")),
            *(["ab", "c"], ["a", "bc"], [[1], 2], [[1, 2]], {"a": 1, "b": 2}, {"b": 2, "a": 1}, range(1)),
            *(
                big,
                big.astype(int),
                big.reshape(2, -1),
                np.where(np.arange(5000) == 2500, 1, big),
                np.float64(0),
            ),
            *(torch.zeros(5000), torch.zeros(5000, dtype=torch.bfloat16), torch.float32, torch.float16),
            *(SimpleNamespace(a=1), SimpleNamespace(a=2), np.random.default_rng(1), np.random.default_rng(2)),
            *(shared, shared[1:], lambda: 1, lambda: 2, str.upper, str.lower, "a".upper, "b".upper),
        ]

    shared = share(records(50))
    kept = [once(describe, value) for value in arguments()]
    assert builds(tmp_path) == len(kept)
    assert in_child(lambda: [once(describe, value)[0] for value in arguments()]) == [rows[0] for rows in kept]
    assert builds(tmp_path) == len(kept)


def test_a_loop_over_folds_gets_each_fold(monkeypatch):
    kept = []
    for fold in range(3):
        monkeypatch.setitem(globals(), "FOLD", fold)
        kept.append(once(lambda: [FOLD] * 50))
    assert [rows[0] for rows in kept] == [0, 1, 2]


def test_the_key_covers_the_kinds_of_parameter():
    pairs = [
        (lambda *given: [given] * 50, lambda **given: [given] * 50),
        (partial(lambda a=0, **rest: [a] * 50, a=1), partial(lambda a=0, /, **rest: [a] * 50, a=1)),
    ]
    for first, second in pairs:
        kept = once(first)
        assert in_child(partial(once, second)) == second() != kept


def test_only_the_settings_that_the_build_reads_count(tmp_path):
    class Module:
        def __init__(self, rank, size):
            self.settings = SimpleNamespace(rank=rank, size=size)

        def build(self):
            count(tmp_path)
            return self.rows()

        def rows(self):
            return records(self.settings.size)

    kept = once(Module(0, 50).build)
    assert in_child(lambda: once(Module(1, 50).build)) == kept
    assert in_child(lambda: once(Module(1, 60).build), len) == 60
    assert builds(tmp_path) == 2


def test_a_changed_file_is_read_again(tmp_path):
    path, kept = tmp_path / "labels.txt", []
    call = partial(once, lambda: [path.read_text()] * 50)
    for text in "abcd":  # of one size, and faster than the file system's clock
        path.write_text(text)
        assert in_child(call)[0] == text
        kept.append(call())


def test_a_file_that_the_build_makes_does_not_part_the_ranks(tmp_path):
    def download(path):
        count(path.parent)
        path.write_text("data")
        return records(50)

    assert attached(partial(once, download, tmp_path / "a")) == records(50)
    assert builds(tmp_path) == 1


def test_a_folder_that_is_made_during_the_build_or_later_does_not_part_the_ranks(tmp_path):
    def extract(folder, output):
        count(folder.parent)
        folder.mkdir()
        return records(50)

    first = once(extract, tmp_path / "images", tmp_path / "run")
    (tmp_path / "run").mkdir(), (tmp_path / "images" / "1.png").touch()
    assert in_child(partial(once, extract, tmp_path / "images", tmp_path / "run")) == first
    assert builds(tmp_path) == 1


def test_a_link_that_leads_to_another_folder_now(tmp_path):
    link, kept = tmp_path / "latest", []
    for name in "ab":
        (tmp_path / name / name).mkdir(parents=True)
        link.unlink(missing_ok=True), link.symlink_to(name)
        assert in_child(partial(once, os.listdir, link)) == [name]
        kept.append(once(os.listdir, link))
    _recent.clear()


def seed_all(seed):
    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)


def draws():
    return [random.random(), np.random.rand(), torch.rand(1).item()]


@pytest.mark.parametrize("own_seed", [None, 7])
def test_random_states_are_as_if_each_process_had_built(own_seed):
    def build():
        if own_seed is not None:
            seed_all(own_seed)
        return [os.getpid(), *draws()] * 50

    def call(seed, run):
        seed_all(seed)
        return [*run(build)[:4], *draws()]

    seed_all(0)
    kept = once(build)
    for seed in 0, 1:
        builder, *got = in_child(partial(call, seed, once))
        assert got == call(seed, lambda build: build())[1:]
        assert (builder == kept[0]) == (own_seed is not None or seed == 0)


@pytest.mark.parametrize(
    "make", [np.random.default_rng, random.Random, lambda seed: torch.Generator().manual_seed(seed)]
)
def test_a_generator_that_the_build_is_given_advances_in_each_process(make):
    def draw(rng):
        is_of_torch = isinstance(rng, torch.Generator)
        return [torch.rand(1, generator=rng).item() if is_of_torch else rng.random()] * 50

    def two_calls(run):
        rng = make(0)
        return run(draw, rng), draw(rng)

    assert attached(partial(two_calls, once)) == two_calls(lambda build, rng: build(rng))


def test_each_process_gets_the_changes_to_an_argument_or_a_global(monkeypatch):
    def number(word):
        return [NUMBERS.setdefault(word, len(NUMBERS))] * 50

    vocabulary = {}
    assert attached(lambda: once(lambda given: [given.setdefault("a", 0)] * 50, vocabulary))
    assert vocabulary == {"a": 0}
    monkeypatch.setitem(globals(), "NUMBERS", {})
    assert attached(lambda: [once(number, word) for word in "ab"])[1][0] == 1


def test_data_in_shared_memory_counts():
    listed = ShareableList([1])
    call = partial(once, lambda given: [given[0]] * 2000, listed)
    kept = call()
    listed[0] = 2
    assert (kept[0], in_child(call)[0]) == (1, 2)
    listed.shm.unlink()


def test_a_class_whose_module_is_no_string():
    class Odd:
        __module__ = None  # Cython's functions have a descriptor there

        def __reduce__(self):
            return int, (3,)

    assert once(lambda odd: [odd] * 2000, Odd())[0] == 3


def test_a_configs_own_resolvers_are_not_run_and_its_settings_still_count():
    configs, calls = pytest.importorskip("omegaconf").OmegaConf, []
    configs.register_new_resolver("noted", lambda: calls.append(1), replace=True)
    settings = {"unread": "${noted:}", "data": {"size": "${size}", "other": "${unread}"}}
    calls_of = [
        partial(once, lambda data: [data.size] * 50, configs.create(settings | {"size": n}).data)
        for n in (1, 2)
    ]
    kept = calls_of[0]()
    assert (kept[0], in_child(calls_of[1])[0]) == (1, 2)
    assert not calls


def test_a_file_that_is_rewritten_through_a_memmap_is_read_again(tmp_path):
    np.save(path := tmp_path / "labels.npy", np.zeros(5000))
    labels = np.load(path, mmap_mode="r+")
    with Children() as children:
        for number in 1, 2, 3:
            labels[:] = number
            assert children.run(lambda: once(lambda: np.load(path).tolist()))[0] == number


class DataModule:
    def __init__(self):
        self.names = []

    def count(self):
        self.size = 10
        return records(50)

    def name(self):
        self.names.append("cat")
        return records(50)


def test_a_method_that_writes_to_its_instance_runs_in_each_process():
    module = DataModule()
    attached(lambda: once(module.count)), attached(lambda: once(module.name))
    assert (module.size, module.names) == (10, ["cat"])


def test_a_link_that_is_resolved_counts(tmp_path):
    with Children() as children:
        for name in "ab":
            (tmp_path / name).mkdir()
            (tmp_path / "latest").unlink(missing_ok=True), (tmp_path / "latest").symlink_to(name)
            assert children.run(lambda: once(lambda: [(tmp_path / "latest").resolve().name] * 50))[0] == name
