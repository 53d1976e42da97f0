"""CPython's own cases for lists, mappings, sets and deques, run on collections shared with exact=True."""

import unittest

import pytest
from cpython_suites import cases_of, load_suites, moved

from onecopy._format.pytypes.attributes import slots_of
from onecopy._format.pytypes.kinds import linkage_of
from onecopy._format.pytypes.subclasses import why_not_lazy
from onecopy._format.read.ledger import sweep
from onecopy._format.wire.parts import forget_classes
from onecopy._share.adapters.registry import adapter_for

pytest.importorskip("test.list_tests", reason="this Python ships without its test package")

SUITES = load_suites()

# These must fail. A name that a release of Python lacks is ignored there.
FAILING = {
    "It calls a method of `dict` itself, which raises TypeError for anything but a real dict": """
        dict.test_container_iterator ordered.test_dict_clear ordered.test_dict_delitem ordered.test_dict_pop
        ordered.test_dict_popitem ordered.test_dict_setdefault ordered.test_dict_setitem
        ordered.test_dict_update
    """,
    "It makes the dict an instance's `__dict__`, which raises TypeError": "dict.test_store_evilattr",
    "It asserts on `type(x)`": """
        defaultdict.test_copy ordered.test_merge_operator frozenset.test_badcmp deque.test_reversed_new
    """,
    "It asserts on `sys.getsizeof`": "list.test_preallocation ordered.test_sizeof deque.test_sizeof",
    "It asserts on `gc.is_tracked`": "dict.test_track_dynamic dict.test_track_literals",
    "It calls `__init__` again, which raises": """
        list.test_init ordered.test_init counter.test_basics set.test_init frozenset.test_init
    """,
    "It counts the calls of `__hash__`": """
        dict.test_setdefault_atomic dict.test_setitem_atomic_at_resize set.test_do_not_rehash_dict_keys
        frozenset.test_do_not_rehash_dict_keys set_subclass.test_do_not_rehash_dict_keys
    """,
    "It tells immutable values by their identity": "frozenset.test_constructor_identity deque.test_copy",
    "It needs an edited collection to be freed before its store": "deque.test_container_iterator",
    "It pickles a deque's iterator, which raises TypeError": "deque.test_iterator_pickle",
    "It pins the text for a set that leads back to itself": "set_subclass.test_cyclical_repr",
    "It needs a finalizer to run when an item is replaced": "dict.test_oob_indexing_dictiter_iternextitem",
    "It pins what happens when `__eq__` empties the operands, or `__hash__` is random": """
        list.test_equal_operator_modifying_operand dict.test_equal_operator_modifying_operand
        ordered.test_issue24347 deque.test_index deque.test_remove
    """,
    "A shared OrderedDict takes no attributes, and raises AttributeError": """
        ordered.test_copying ordered.test_reduce_not_too_fat
    """,
    "The views can be made, copied and pickled, where those of a dict raise TypeError": """
        views.test_constructors_not_callable views.test_copy views.test_pickle
    """,
}
# These are not run.
EXCLUDED = {
    "It nests a thousand or more results of `share`, and each takes a descriptor": """
        list.test_repr_deep mapping.test_repr_deep dict.test_repr_deep views.test_deeply_nested_repr
        ordered.test_highly_nested list_subclass.test_repr_deep
    """,
    "It does nothing on a 64-bit machine": "list.test_bigrepeat list_subclass.test_bigrepeat",
    "A plain subclass fails it too, since its copy is a dict": "dict_subclass.test_copy",
    "A plain OrderedDict fails it too, since its popitem takes an argument": "ordered_mapping.test_popitem",
}


def _reason(table, name):
    return next((reason for reason, names in table.items() if name in names.split()), None)


def _cases():
    names = (f"{title}.{case}" for title, suite in SUITES.items() for case in cases_of(suite))
    return [name for name in names if not _reason(EXCLUDED, name)]


@pytest.fixture(autouse=True)
def forget_local_classes(nothing_leaks):
    """Their methods refer to collections, and onecopy's caches keep the latest classes."""
    yield
    sweep()  # looking at a dropped record would fill them again
    for cache in (slots_of, linkage_of, adapter_for, why_not_lazy):
        cache.cache_clear()
    forget_classes()


@pytest.mark.parametrize("name", _cases())
def test_cpython_case(name):
    title, case = name.split(".")
    result = unittest.TestResult()
    moved.clear()
    SUITES[title](case).run(result)

    if result.skipped:
        pytest.skip(result.skipped[0][1])
    problems = [text for _, text in result.errors + result.failures]
    if reason := _reason(FAILING, name):
        assert problems, f"it passes, but is listed as failing: {reason}"
    else:
        assert not problems, problems[0]
        assert moved[True], "it tested only plain collections"
