"""Deques, and users' subclasses of list, dict and set, under exact=True."""

import copy
import json
import pickle
from collections import deque
from types import SimpleNamespace

import pytest

from helpers import container_classes as classes
from helpers.memory import MIB, growth_in_worker
from helpers.processes import sent
from onecopy import SharedDict, load, save, share, unshare, verify
from onecopy.errors import CopyWarning, LeftPrivateWarning

COUNT = 2000


def holder():
    words = [f"w{i}" for i in range(COUNT)]
    samples = classes.Samples({"path": word} for word in words)
    samples.root = "images"
    return SimpleNamespace(
        vocabulary=classes.Vocabulary(words, "english"),
        folded=classes.Folded(words, "folded"),
        samples=samples,
        known=classes.Known(range(COUNT)),
        stopwords=classes.Stopwords(words),
        recent=classes.Recent(({"step": i} for i in range(COUNT)), COUNT),
        queue=deque(range(COUNT)),
        groups=classes.Groups(list, {i: [i] for i in range(COUNT)}),
        ranking=classes.Ranking.fromkeys(words, 1),
        frequencies=classes.Frequencies(words + words[:9]),
        dotted=classes.Dotted.fromkeys(words, 1),
    )


PROGRAMS = [
    "_ = vocabulary.encode('w1 nothing w7'), vocabulary.name, vocabulary.longest, vars(vocabulary)",
    "_ = vocabulary.stored('w3'), vocabulary.stored('x'), vocabulary.calls, vocabulary.old_style('w1')",
    "_ = type(vocabulary.empty()), type(type(vocabulary)([], '')), vocabulary.__class__, vocabulary.copy()",
    "_ = vocabulary.by_type(vocabulary.empty()), vocabulary.by_type(folded), vocabulary.by_type({})",
    "vocabulary.unknown = 5; vocabulary['new'] = 1; del vocabulary['w0']; _ = vocabulary.encode('w0 new')",
    "vocabulary.__init__(['again'], 'other'); _ = vocabulary.name, len(vocabulary), {**vocabulary}",
    "folded['NEW'] = 3; folded.update(RAW=4); _ = folded['W5'], folded['new'], folded.get('RAW')",
    "_ = samples[3], samples.size, next(iter(samples)), len(samples + [1]), hasattr(samples, '__dict__')",
    "samples.root = 'other'; samples.reverse(); samples += [{'path': 'p'}]; _ = samples[0], samples[-1]",
    "real = same = []; real += samples; _ = real is same, len(same), len([1] + samples)",
    "known.add(-1); known -= {3}; _ = known.has_all(-1, 4), 3 in known, {3, 4} - known, type(known | {1})",
    "_ = stopwords.strip('w1 a w2'), {stopwords: 1}[frozenset(stopwords)], isinstance(stopwords, set)",
    "recent.append(1); recent[0]['step'] = 'x'; _ = recent.last(), recent[0], len(recent), recent.maxlen",
    "queue.rotate(3); _ = [queue.popleft() for _ in range(1500)][-1], queue.index(1900), queue.copy()",
    "groups['new'].append(1); groups[3].clear(); _ = groups.sizes('new', 3, 4), groups.default_factory",
    "ranking.promote('w9'); _ = next(iter(ranking)), ranking.popitem(), type(ranking.copy())",
    "frequencies.update(['w1', 'z']); _ = frequencies.most_common(2), frequencies.share_of('z')",
    "dotted.new = 2; _ = dotted.w1, dotted['new'], dotted.missing, vars(dotted)",
    "_ = [repr(each) for each in (vocabulary, samples, known, recent, queue, groups, frequencies)]",
    "_ = json.dumps([vocabulary, samples, ranking]), json.dumps(vocabulary, indent=1)",
    "match vocabulary, samples:\n case {'w1': a}, [b, *_]: _ = a, b",
]


def is_stand_in(value):
    return type(value) is not value.__class__


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_cannot_tell(program):
    plain, shared = vars(holder()), vars(share(holder(), exact=True))
    assert all(map(is_stand_in, shared.values()))
    results = []
    for side in plain, shared:
        exec(program, names := side | {"json": json})
        results.append(names["_"])
    assert results[1] == results[0]
    assert shared == plain


def _reloaded(value, folder):
    save(value, folder / "data.onecopy")
    return load(folder / "data.onecopy", trust=True, exact=True)


@pytest.mark.guards("Probe.COPY_STEPS")
@pytest.mark.parametrize(
    "copier",
    [
        lambda value, _: unshare(value),
        lambda value, _: copy.deepcopy(value),
        lambda value, _: pickle.loads(pickle.dumps(value)),
        lambda value, _: sent(value)[1],
        _reloaded,
    ],
)
def test_copies_have_the_class_the_attributes_and_the_edits(copier, tmp_path):
    sides = holder(), share(holder(), exact=True)
    for side in sides:
        del side.dotted  # its __getattr__ answers None to pickle's questions
        side.vocabulary.owner, side.vocabulary["new"] = side.folded, 1
        side.folded.owner = side.folded
        side.recent.append(0)
    copied = copier(sides[1], tmp_path)
    sides[1].vocabulary.clear()
    assert vars(copied) == vars(sides[0])
    assert [each.__class__ for each in vars(copied).values()] == list(map(type, vars(sides[0]).values()))
    assert copied.vocabulary.owner is copied.folded is copied.folded.owner
    assert (copied.samples.root, copied.recent.maxlen) == ("images", COUNT)


@pytest.mark.parametrize("exact", [False, True])
def test_a_whole_store_is_saved_for_either_mode(tmp_path, exact):
    for number, make in enumerate([lambda: [deque(range(9000))], lambda: [tree(SimpleNamespace)]]):
        save(share(make(), exact=True), tmp_path / f"{number}.onecopy")
        assert load(tmp_path / f"{number}.onecopy", trust=True, exact=exact) == make()


def test_unshare_gives_real_instances():
    assert not any(map(is_stand_in, vars(unshare(share(holder(), exact=True))).values()))


def _report(data, queue):
    queue.put((all(map(is_stand_in, vars(data).values())), data.folded["W3"], data.vocabulary.name))


def test_workers_get_stand_ins(context):
    data, queue = share(holder(), exact=True), context.SimpleQueue()
    data.vocabulary.name = "edited"
    assert sent(data)[0] < 10_000
    worker = context.Process(target=_report, args=(data, queue))
    worker.start()
    assert queue.get() == (True, 3, "edited")
    worker.join()


def test_a_change_to_the_class_shows(monkeypatch):
    data = share(holder(), exact=True)
    monkeypatch.setattr(classes.Vocabulary, "unknown", 9)
    monkeypatch.setattr(classes.Dotted, "scale", 2, raising=False)
    monkeypatch.setattr(classes.Known, "__len__", lambda self: 3)
    assert (data.folded["nothing"], data.dotted.scale, len(data.known)) == (9, 2, 3)


def test_a_copy_through_an_overridden_getitem_is_said():
    folded = share(holder(), exact=True).folded
    with pytest.warns(CopyWarning, match=r"Folded is copied through its own keys\(\) and __getitem__"):
        dict(folded)


def test_a_class_that_calls_dict_itself_stays_and_is_said():
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.table .*dict\.__getitem__.*super\(\)"):
        data = share(SimpleNamespace(table=classes.Direct((i, str(i)) for i in range(30_000))), exact=True)
    assert data.table.raw(7) == "7"


def test_a_class_with_compiled_methods_stays():
    class Compiled(dict):
        lookup = SharedDict.get

    with pytest.warns(LeftPrivateWarning, match="its methods are compiled"):
        data = share(SimpleNamespace(table=Compiled((i, str(i)) for i in range(30_000))), exact=True)
    assert type(data.table) is Compiled


def test_records_with_their_own_bound_method_move():
    rows = [classes.Known([i]) for i in range(2000)]
    for row in rows:
        row.check = row.has_all
    del row
    rows = share(rows, exact=True)
    rows[5].add(-1)
    assert sent(rows)[0] < 5000
    assert rows[5].check(5, -1)
    assert rows[6].check.__self__ is rows[6]
    assert (copied := unshare(rows)[5]).check.__self__ is copied


def test_keep_names_an_attribute_of_a_subclass():
    data = holder()
    data.vocabulary.cache = list(range(50_000))
    share(data, exact=True, keep=["cache"])
    assert is_stand_in(data.vocabulary)
    assert type(data.vocabulary.cache) is list


def test_verify_finds_them_equal():
    assert verify([vars(holder())] * 2)


def tree(cls, depth=5):
    children = [tree(cls, depth - 1) for _ in range(8 if depth else 0)]
    return cls(name=f"taxon at {depth}", children=children)


def count(node):
    return bool(node.name) + sum(map(count, node.children))


@pytest.mark.measures
@pytest.mark.parametrize("cls", [SimpleNamespace, classes.Branch, classes.OwnDict])
def test_a_worker_walks_a_tree_without_growing(cls):
    data = share(SimpleNamespace(root=tree(cls)), exact=True)
    assert growth_in_worker(lambda: count(data.root)) < 3 * MIB
    data.root.children[1].children[2].children[3].children.pop()
    assert count(data.root) == count(tree(cls)) - 9


def test_a_namespace_node_prints_and_compares_as_the_original():
    plain, shared = tree(SimpleNamespace, 3), share(tree(SimpleNamespace, 3), exact=True)
    assert is_stand_in(shared)
    assert repr(shared) == repr(plain)
    assert shared == plain == unshare(shared) == pickle.loads(pickle.dumps(shared))
    shared.children[0].name = "edited"
    assert plain != shared


@pytest.mark.filterwarnings("ignore::onecopy.errors.LeftPrivateWarning")
@pytest.mark.parametrize("make", [lambda: tree(SimpleNamespace, 4), lambda: holder().vocabulary])
def test_an_object_whose_dict_is_held_keeps_that_dict(make):
    data = SimpleNamespace(part=make())
    attributes = vars(data.part)
    share(data, exact=True)
    attributes["name"] = "edited"
    assert data.part.name == "edited"


def test_a_chain_of_namespaces_has_no_limit_on_depth():
    head = None
    for number in range(20_000):
        head = SimpleNamespace(number=number, next=head)
    head = share(head, exact=True)
    for _ in range(19_999):
        head = head.next
    assert (head.number, is_stand_in(head)) == (0, True)
