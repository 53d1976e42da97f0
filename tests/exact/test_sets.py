"""Sets under exact=True: membership, order, operators, edits, files and workers."""

import copy
import operator
import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.memory import MIB, growth_in_worker
from helpers.processes import sent
from onecopy import SharedSet, load, save, share, unshare
from onecopy.errors import CopyWarning, LeftPrivateWarning

OPERATORS = operator.or_, operator.and_, operator.sub, operator.xor


def scattered(seed, size, kind=set):
    """A set whose order no new set of the same members is likely to have."""
    rng = random.Random(seed)
    members = kind(rng.randrange(10 * size + 1) for _ in range(2 * size))
    return members - set(rng.sample(sorted(members), len(members) // 8))


def with_holes(seed, size):
    members = scattered(seed, size)
    for member in sorted(members)[::3]:
        members.discard(member)
    return members


def by_user():
    return {user: scattered(user, 20 * user) for user in range(100)}


@pytest.mark.guards("Probe.SET_TABLE")
@given(st.integers(0, 99), st.sampled_from([0, 1, 4, 9, 30, 300]), st.sampled_from([scattered, with_holes]))
def test_a_set_keeps_its_order(seed, size, make):
    plain = make(seed, size)
    rows = share([{"members": make(seed, size)}, make(seed, size)], exact=True)
    for shared in rows[0]["members"], rows[1], unshare(rows)[1]:
        assert list(shared) == list(plain)
        assert list(shared.copy()) == list(plain) or list(shared.copy()) == list(plain.copy())
        assert all(member in shared for member in plain)


@pytest.mark.parametrize("kind", [set, frozenset])
@pytest.mark.parametrize("trip", [lambda rows: sent(rows)[1], copy.deepcopy], ids=["sent", "deepcopy"])
def test_a_records_set_has_the_order_that_a_copy_would_have(trip, kind):
    plain, rows = ([{"members": scattered(seed, seed % 40, kind)} for seed in range(1500)] for _ in "ab")
    rows = share(rows, exact=True)
    for _ in range(2):
        before, plain, rows = repr(plain), trip(plain), trip(rows)
        assert repr(rows) == repr(plain) != before


@pytest.mark.parametrize("operation", OPERATORS)
@pytest.mark.parametrize(("left", "right"), [(300, 10), (10, 300), (200, 200)])
@pytest.mark.parametrize("kind", [set, frozenset])
def test_operators_give_the_same_order(operation, left, right, kind):
    """Negative sampling draws from `list(everything - seen)`."""
    a, b = scattered(1, left, kind), scattered(2, right, kind)
    lazy_a, lazy_b = (share(scattered(*arguments, kind), exact=True) for arguments in ((1, left), (2, right)))
    lazy_a |= kind()  # which changes nothing
    a |= kind()
    for result in operation(lazy_a, b), operation(a, lazy_b), operation(lazy_a, lazy_b):
        assert type(result) is kind
        assert list(result) == list(operation(a, b))


@pytest.mark.parametrize("symbol", "|&-^")
@pytest.mark.parametrize("size", [5, 500])
def test_an_in_place_operator_changes_that_very_set(symbol, size):
    names = {"real": scattered(1, 50), "lazy": share(scattered(2, size), exact=True)}
    names |= {"same": names["real"], "expected": scattered(1, 50), "plain": scattered(2, size)}
    exec(f"real {symbol}= lazy; expected {symbol}= plain", names)
    assert names["real"] is names["same"]
    assert names["real"] == names["expected"]


def test_members_are_found_by_whatever_equals_them():
    members = [(1, 2), (np.int64(3), "three"), "text", "é" * 300, 2**70, 1.5, None, frozenset({1}), b"x", 7]
    shared = share(set(members), exact=True)
    others = [(np.int64(1), np.int32(2)), (1.0, 2), (3, "three"), np.int64(7), np.uint8(7), 7.0, {1}]
    assert all(member in shared for member in members + others)
    assert not any(member in shared for member in [(1,), (1, 2, 3), (2, 1), (1, "2"), "tex", 8, object()])
    with pytest.raises(TypeError, match="unhashable"):
        [] in shared  # noqa: B015


def test_edits_stick_in_a_dict_of_sets():
    seen, plain = share(by_user(), exact=True), by_user()
    for each in seen, plain:
        each[5].add(-1)
        each[6].discard(min(each[6]))
        each[7] |= {-2}
        each[0].add(0)
        each[8].intersection_update(range(100))
    assert type(seen[0]) is SharedSet
    assert seen[9] is seen[9]
    for each in seen, sent(seen)[1], unshare(seen), copy.deepcopy(seen), pickle.loads(pickle.dumps(seen)):
        assert each == plain


def test_a_frozenset_is_a_key_like_the_original():
    plain = frozenset(range(2000))
    shared = share(frozenset(range(2000)), exact=True)
    assert {plain: 1}[shared] == {shared: 1}[plain] == share({plain: 1})[shared] == 1
    assert not isinstance(shared, set)


def test_members_that_equal_only_themselves_stay_findable():
    class Marker:
        pass

    marker = Marker()
    holder = share(SimpleNamespace(known={marker, *range(5000)}), exact=True)
    assert type(holder.known) is SharedSet
    assert marker in holder.known
    assert Marker() not in holder.known


@pytest.mark.parametrize("was_shared", [False, True])
def test_a_saved_set_is_lazy_only_under_exact(tmp_path, was_shared):
    save(share(by_user(), exact=True) if was_shared else by_user(), tmp_path / "seen.onecopy")
    exact, fresh = (load(tmp_path / "seen.onecopy", exact=mode) for mode in (True, False))
    assert (type(exact[50]), type(fresh[50])) == (SharedSet, set)
    assert list(exact[50]) == list(fresh[50]) == list(by_user()[50])
    assert exact == fresh == by_user()


class Member:
    def __hash__(self):
        return 1


def test_a_saved_frozenset_may_lead_back_to_itself(tmp_path):
    member = Member()
    member.owner = frozenset({member, *range(2, 50)})
    save([member.owner], tmp_path / "cycle.onecopy")
    (loaded,) = load(tmp_path / "cycle.onecopy", trust=True, exact=False)
    assert [each.owner is loaded for each in loaded if type(each) is Member] == [True]


def _contains(seen, queue):
    queue.put((type(seen["words"]).__name__, "word 7" in seen["words"], sorted(seen["small"])))


def test_strings_are_found_under_another_hash_seed(context):
    seen = {"words": {f"word {i}" for i in range(3000)}, "small": [frozenset("abcdef")]}
    seen = share(seen, exact=True)
    queue = context.SimpleQueue()
    worker = context.Process(target=_contains, args=(seen, queue))
    worker.start()
    assert queue.get() == ("SharedSet", True, [frozenset("abcdef")])
    worker.join()


@pytest.mark.measures
def test_a_worker_that_looks_up_every_pair_does_not_grow():
    holder = share(SimpleNamespace(pairs={(i % 1000, i) for i in range(300_000)}), exact=True)
    assert growth_in_worker(lambda: sum((i % 1000, i) in holder.pairs for i in range(300_000))) < MIB


def test_plain_share_keeps_real_sets_and_names_the_other_mode():
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.pairs .*exact=True"):
        holder = share(SimpleNamespace(pairs={(i, i) for i in range(30_000)}))
    with pytest.warns(CopyWarning, match=r"data\[\d+\] is one of many long sets.*exact=True"):
        seen = share(by_user())
    assert type(holder.pairs) is type(seen[50]) is set
