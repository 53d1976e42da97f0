"""Graphs of instances are shared whole, and read lazily."""

import ast
import copy
import dataclasses
import gc
import pickle
import random
import sysconfig
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import node_classes as n
from helpers.memory import MIB, growth_in_worker, held, stored_bytes
from helpers.node_classes import walk
from helpers.processes import run_python, run_script, sent
from helpers.record_classes import Holder, Sample
from onecopy import OneCopyError, SharedList, share, unshare

SCRIPTS = Path(__file__).with_name("scripts")

WITH_PARENTS = [
    n.Plain,
    n.Slots,
    n.Data,
    n.Frozen,
    n.Attrs,
    n.Registered,
    n.Stateful,
    n.Reducing,
    n.Forwarding,
]


def is_lazy(node):
    return type(node) is not node.__class__


def values(node):
    return [each.value for each in walk(node)]


@pytest.mark.parametrize("cls", [*WITH_PARENTS, n.Model])
def test_a_tree_of_each_kind_of_class(cls):
    plain = n.tree(cls)
    root = share(plain)
    assert root is not plain
    assert all(map(is_lazy, walk(root)))
    assert not any(map(is_lazy, walk(plain)))
    assert isinstance(root, cls)
    assert root.__class__ is cls
    assert type(root.children) is type(plain.children)
    assert values(root) == values(plain)
    assert root.total() == plain.total()
    assert root.children[2] is root.children[2]
    assert not hasattr(root, "unset")
    # Pickle cannot load even a plain Forwarding: its __getattr__ recurses on an empty instance.
    for again in [unshare(root)] + ([] if cls is n.Forwarding else [pickle.loads(pickle.dumps(root))]):
        assert {type(node) for node in walk(again)} == {cls}
        assert values(again) == values(plain)
        assert cls is n.Model or again.children[3].children[0].parent.parent is again
    length, arrived = sent(root.children[1])
    assert length < 1024
    assert arrived is root.children[1]


@pytest.mark.parametrize("cls", WITH_PARENTS)
def test_parents_and_properties(cls):
    root = share(n.tree(cls))
    assert all(child.parent is node for node in walk(root) for child in node.children)
    assert root.parent is None
    assert not root.is_leaf
    assert root.unit == "m"


@pytest.mark.parametrize("cls", [n.Data, n.Frozen, n.Attrs, n.Model])
def test_equality_and_repr_are_the_classs_own(cls):
    plain = n.tree(cls, 3)
    root = share(plain)
    assert is_lazy(root)
    assert root == plain
    assert plain == root
    assert root != plain.children[0]
    assert repr(root) == repr(plain)


def test_the_libraries_own_functions():
    plain = n.tree(n.Model, 3)
    root = share(plain)
    assert root.model_dump() == plain.model_dump()
    assert root._note == "private"
    assert root.model_copy(update={"value": 9}).value == 9
    assert root.value == 1
    frozen = share(n.tree(n.Frozen, 3))
    assert dataclasses.replace(frozen, value=7).value == 7
    assert hash(frozen) == hash(n.tree(n.Frozen, 3))


@pytest.mark.parametrize("cls", [n.Plain, n.Frozen, n.Stateful])
def test_nodes_are_dict_keys(cls):
    root = share(n.tree(cls, 3))
    by_node = {node: node.value for node in walk(root)}
    assert len(by_node) == 85
    assert all(by_node[node] == node.value for node in walk(root))


@pytest.mark.parametrize("cls", [n.Plain, n.Slots, n.Frozen, n.Model, n.Stateful])
def test_writing_raises_and_names_the_remedies(cls):
    root = share(n.tree(cls, 3))
    for statement in ("node.value = 2", "node.new = 2", "del node.value"):
        with pytest.raises(AttributeError, match=r"keep=.*unshare") as caught:
            exec(statement, {"node": root})
        assert isinstance(caught.value, OneCopyError)
    assert root.value == 1


def test_dict_copies_and_new_instances():
    root = share(n.tree(n.Plain, 3))
    assert list(vars(root)) == ["value", "children", "parent"]
    for statement in ("vars(node)['value'] = 2", "vars(node).update(value=2)"):
        with pytest.raises(OneCopyError):
            exec(statement, {"node": root})
    assert copy.deepcopy(root) is root
    for ordinary in (copy.copy(root), root.doubled()):
        ordinary.value = 5
        assert type(ordinary) is n.Plain


def test_cached_property():
    plain = n.tree(n.Plain, 3)
    assert plain.children[0].size == [21]  # stored for some nodes, and not for others
    root = share(plain)
    assert root.size == [85]
    assert root.size is root.size
    assert root.children[0].size == [21]


@pytest.mark.parametrize("cls", [n.Stateful, n.Reducing])
def test_a_classs_own_hooks_run(cls):
    root = share(n.tree(cls))
    for each in (root, unshare(root)):
        assert all(node.restored and not node.lock.locked() for node in walk(each))


@pytest.mark.parametrize("cls", [n.Stateful, n.Reducing])
def test_a_link_that_hooks_drop_is_there_by_any_route(cls):
    root = n.tree(cls)
    holder = share(Holder(root=root, leaf=root.children[1].children[2]))
    assert holder.leaf.parent.parent is holder.root
    assert unshare(holder.leaf).parent.value == 5


def test_weak_parents():
    plain = n.tree(n.WeakParent)
    for node in walk(plain):
        node.parent = node.parent and weakref.ref(node.parent)
    root = share(plain)
    for each in (root, unshare(root)):
        assert each.children[0].children[1].parent().parent() is each


def test_equality_that_asks_for_the_exact_type():
    plain = n.tree(n.ByType, 3)
    root = share(plain)
    assert root == plain
    assert plain == root
    assert root != root.children[0]
    assert hash(root) == hash(plain)


def test_a_named_sentinel_stays_itself():
    node = plain = n.chain(100)
    while node.next:
        node = node.next
    node.next = n.NIL
    node = share(plain)
    while node is not n.NIL:
        assert is_lazy(node)
        node = node.next


def test_forwarded_attributes_and_class_defaults():
    plain = n.tree(n.Forwarding, 3)
    plain.children[1].unit = "km"
    root = share(plain)
    assert [(child.colour, child.unit) for child in root.children[:2]] == [("c4", "m"), ("c5", "km")]


def test_no_hook_of_the_class_hears_of_the_subclass():
    assert is_lazy(share(n.tree(n.Registered, 3)))
    assert n.Registered.subclasses == 0


@pytest.mark.parametrize(("exact", "most"), [(False, 2), (None, 8), (True, 2 + 7 * 4)])
def test_only_what_is_in_use_is_alive(tmp_path, exact, most):
    """The lists of children on the last path may still be waiting to be checked for edits."""
    script = f"""
        import gc, onecopy
        from helpers import node_classes as n
        root = onecopy.share(n.tree(n.Plain, 7), exact={exact})
        leaf = root
        while leaf.children:
            leaf = leaf.children[1]
        assert root.total()
        print(sum(type(obj) is type(root) for obj in gc.get_objects()))
    """
    assert 2 <= int(run_script(tmp_path, script)) <= most


@pytest.mark.parametrize(("cls", "length"), [(n.Link, 1_000_000), (n.Data, 100_000), (n.Stateful, 20_000)])
def test_depth_is_no_limit(cls, length):
    def count(node):
        for steps in range(length + 1):
            if node is None:
                return steps
            assert node.value == steps
            node = node.next if cls is n.Link else next(iter(node.children), None)

    head = share(n.chain(length, cls))
    assert count(head) == count(unshare(head)) == length
    assert sent(head)[0] < 1024
    del head
    gc.collect()
    assert held() == set()


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([100, 3000]))
def test_any_graph_keeps_its_edges(seed, size):
    rng = random.Random(seed)
    vertices = [n.Vertex(f"v{i}") for i in range(size)]
    for vertex, following in zip(vertices, vertices[1:] + vertices[:1], strict=True):
        vertex.neighbours.update([following, *rng.sample(vertices, rng.randrange(3))])

    def edges(start):
        found, pending = {}, [start]
        while pending:
            if (vertex := pending.pop()) not in found:
                found[vertex] = {other.name for other in vertex.neighbours}
                pending += vertex.neighbours
        return found

    shared = share(vertices[0])
    assert is_lazy(shared)
    assert edges(shared) == edges(unshare(shared)) == edges(vertices[0])


class TestInsideOtherData:
    def test_a_dataset_with_a_tree_and_its_leaves(self):
        root = n.tree(n.Plain, 6)
        leaves = [node for node in walk(root) if node.is_leaf]
        labels = {leaf: leaf.value for leaf in leaves}
        holder = share(Holder(leaves=leaves, first=leaves[0], root=root, labels=labels))
        assert type(holder.leaves) is SharedList
        assert holder.first is holder.leaves[0]
        for each in (holder, unshare(holder)):
            leaf = each.leaves[77]
            assert each.labels[leaf] == leaf.value == leaves[77].value
            for _ in range(6):
                leaf = leaf.parent
            assert leaf is each.root

    def test_small_dicts_and_sets_of_nodes_and_a_helper_follow(self):
        root, config = n.tree(n.Plain, 6), Holder(scale=1)
        root.config = config
        labels = {child: child.value for child in root.children}
        holder = share(Holder(labels=labels, chosen={root.children[0]}, config=config, root=root))
        assert holder.root.config is config
        for each in (holder, unshare(holder)):
            assert each.labels[each.root.children[1]] == 5
            assert each.root.children[0] in each.chosen

    def test_records_that_point_into_a_tree_stay_records(self):
        rows = [{"node": node, "label": node.value} for node in walk(n.tree(n.Plain, 6))]
        shared = share(rows)
        assert type(shared[9]) is dict
        assert is_lazy(shared[9]["node"])
        assert shared[1]["node"].parent is shared[0]["node"]

    def test_small_trees_are_records_and_a_giant_is_lazy_alone(self):
        trees = [n.tree(n.Plain, 2) for _ in range(2000)]
        trees[1000] = n.chain(5000, n.Plain)
        shared = share(trees)
        assert [is_lazy(shared[i]) for i in (999, 1000, 1001)] == [False, True, False]

    def test_a_wrapper_stays_a_holder_that_its_nodes_point_to(self):
        forest = Holder(trees=[n.tree(n.Plain, 6) for _ in range(2)])
        forest.trees[0].parent = forest
        assert share(forest) is forest
        assert is_lazy(forest.trees[0])
        assert forest.trees[0].parent is forest
        plain = unshare(forest)
        assert plain.trees[0].parent is plain is not forest

    def test_a_nodes_arrays_and_long_lists(self):
        root = n.tree(n.Plain, 3)
        root.table, root.rows, root.payload = np.arange(MIB), list(range(50_000)), Sample("s")
        shared = share(root)
        shared.table[0] = 9
        assert shared.table[0] == 0
        assert type(shared.rows) is SharedList
        assert shared.payload is shared.payload
        assert shared.payload == Sample("s")
        assert type(unshare(shared).rows) is list

    def test_an_unstorable_attribute_is_named(self):
        root = n.tree(n.Plain, 6)
        root.children[0].hook = lambda: 1
        with pytest.raises(OneCopyError, match=r"reached from dataset\.root: node\.hook"):
            share(Holder(root=root))
        assert held() == set()


def test_the_original_is_freed_although_it_is_a_cycle():
    assert run_python(SCRIPTS / "cycle_is_freed.py") == "None\n"


def test_threads_agree_on_identity():
    root = share(n.tree(n.Plain))
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: list(walk(root)), range(8)))
    assert all(a is b for nodes in seen for a, b in zip(nodes, seen[0], strict=True))


def last_child(node):
    return node.children[-1]


def test_nodes_go_to_a_pool_and_come_back(context):
    root = share(n.tree(n.Plain))
    with context.Pool(1) as pool:
        assert pool.apply(last_child, (root,)) is root.children[-1]
        assert pool.apply(values, (root.children[0],)) == values(root.children[0])


def test_a_worker_returns_nodes(context):
    from torch.utils.data import DataLoader

    nodes = share(list(walk(n.tree(n.Plain, 6))))
    loader = DataLoader(nodes[:300], batch_size=None, num_workers=1, multiprocessing_context=context)
    assert all(got is expected for got, expected in zip(loader, nodes[:300], strict=True))


@pytest.mark.measures
@pytest.mark.parametrize("cls", [n.Plain, n.Stateful])
def test_walking_everything_does_not_grow_a_worker(tmp_path, cls):
    """In a new process, because a worker of the test runner also copies the gaps in that one's heap."""
    script = f"""
        import onecopy
        from helpers import node_classes as n
        from helpers.memory import growth_in_worker
        root = onecopy.share(n.tree(n.{cls.__name__}, 8))
        print(growth_in_worker(lambda: sum(node.value for node in n.walk(root))))
    """
    assert int(run_script(tmp_path, script)) < 6 * MIB


@pytest.mark.measures
def test_the_standard_librarys_syntax_trees():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        modules = [ast.parse(path.read_bytes()) for path in files]
    shared = share(modules)
    assert all(map(is_lazy, shared))
    assert stored_bytes() < 40 * MIB
    for mine, theirs in zip(shared, modules, strict=True):
        assert ast.dump(mine, include_attributes=True) == ast.dump(theirs, include_attributes=True)
    assert ast.unparse(shared[3]) == ast.unparse(unshare(shared[3])) == ast.unparse(modules[3])
    assert compile(share(modules[3]), "m", "exec") == compile(modules[3], "m", "exec")
    assert growth_in_worker(lambda: sum(1 for module in shared for _ in ast.walk(module))) < 5 * MIB
