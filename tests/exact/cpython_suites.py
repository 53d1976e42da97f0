"""Loads CPython's own test classes so that the collections which they build are shared with exact=True.

The cases write `{1: 2}`, `Counter("ab")` or `self.type2test([1])`. Their syntax tree is rewritten to put each
such expression in a call of `share`, so the items lie in shared memory before the case goes on.
"""

import ast
import collections
import sys
import types
import unittest
from importlib.util import find_spec
from pathlib import Path

import onecopy

_MOVED = "_onecopy_moved"
_COMPARISONS = "assertEqual", "assertDictEqual", "assertListEqual"
moved = collections.Counter()  # how many collections came out of `share` lazy (True) and real (False)


class UsersList(list):
    pass


class UsersDict(dict):
    pass


def shared(box):
    """A short instance of a subclass is a holder to `share`, but is lazy beside a long one."""
    collection = box.pop()  # in Python 3.10 a caller holds its arguments, which would keep this one private
    if type(collection).__module__ in ("builtins", "collections"):
        return _count(onecopy.share(collection, exact=True))
    long = dict.fromkeys(range(9000), 1) if isinstance(collection, dict) else [""] * 9000
    both = [collection, set(range(9)) if isinstance(collection, set) else long]
    del collection
    return _count(onecopy.share(both, exact=True)[0])


def _count(collection):
    moved[type(collection) is not collection.__class__] += 1
    return collection


class _Rewriter(ast.NodeTransformer):
    """Shares the given literals, and the results of the given calls, inside the methods of test classes."""

    def __init__(self, literals, calls):
        self.literals, self.calls = literals, calls

    def visit_Call(self, node):
        if getattr(node.func, "attr", None) in _COMPARISONS:  # what is expected stays plain
            node.args[0] = self.visit(node.args[0])
            return node
        is_wanted = ast.unparse(node.func) in self.calls
        return self._shared(self.generic_visit(node)) if is_wanted else self.generic_visit(node)

    def visit(self, node):
        is_wanted = isinstance(node, self.literals) and not isinstance(getattr(node, "ctx", None), ast.Store)
        return self._shared(self.generic_visit(node)) if is_wanted else super().visit(node)

    @staticmethod
    def _shared(node):
        call = ast.parse(f"{_MOVED}([...])", mode="eval").body
        for part in ast.walk(call):
            ast.copy_location(part, node)
        call.args[0].elts[0] = node
        return call


def rewritten(name, *, literals=(), calls=(), using=()):
    """A copy of the module `test.<name>`. It imports the copies in `using` in place of their originals."""
    path = find_spec(f"test.{name}").origin
    tree = ast.parse(Path(path).read_bytes())
    module = types.ModuleType(f"shared_{name}")
    replaced = {other.__name__.removeprefix("shared_"): other for other in using}
    for statement in tree.body[:]:
        if isinstance(statement, ast.ImportFrom):
            statement.names = [alias for alias in statement.names if alias.name not in replaced]
            if not statement.names:
                tree.body.remove(statement)
        elif isinstance(statement, ast.ClassDef):
            for method in statement.body:
                if isinstance(method, ast.FunctionDef) and method.name != "__init__":
                    method.body = list(map(_Rewriter(literals, calls).visit, method.body))
    vars(module).update(replaced, **{_MOVED: shared})
    sys.modules[module.__name__] = module  # for the cases that pickle
    exec(compile(tree, path, "exec"), vars(module))
    return module


def _names_in(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def cases_of(suite):
    """The names of the cases that build a collection. The others would test only CPython."""

    def builds(name):
        methods = [vars(base)[name] for base in suite.__mro__ if name in vars(base)]
        codes = [getattr(method, "__wrapped__", method).__code__ for method in methods]
        return any({_MOVED, "_empty_mapping", "_full_mapping"} & set(_names_in(code)) for code in codes)

    return list(filter(builds, unittest.defaultTestLoader.getTestCaseNames(suite)))


def _full_mapping(self, data):
    """CPython's own fills an empty mapping, which would leave nothing in shared memory."""
    return shared([self.type2test(data)])


def load_suites():
    by_class = {"calls": {"self.type2test", "self.type2test.fromkeys"}}
    dicts = {"literals": (ast.Dict, ast.DictComp), "calls": {"dict", "dict.fromkeys"}}
    lists = rewritten("list_tests", using=[rewritten("seq_tests", **by_class)], **by_class)
    mappings = rewritten("mapping_tests", **by_class)
    ordered = rewritten(
        "test_ordered_dict", calls={"OrderedDict", "self.OrderedDict", "OrderedDict.fromkeys"}
    )

    sets = rewritten("test_set", calls={"self.thetype", "set"})

    def suite(*bases, **attributes):
        return type("Suite", bases, attributes)

    def protocol(base, kind):
        return suite(base, type2test=kind, _full_mapping=_full_mapping)

    list_suite = rewritten("test_list", literals=(ast.List, ast.ListComp), calls={"list"}, using=[lists])
    return {
        "list": list_suite.ListTest,  # with list_tests.CommonTest
        "mapping": protocol(mappings.TestHashMappingProtocol, dict),
        "ordered_mapping": protocol(mappings.BasicTestMappingProtocol, collections.OrderedDict),
        "dict": rewritten("test_dict", **dicts).DictTest,
        "views": rewritten("test_dictviews", **dicts).DictSetTest,
        "defaultdict": rewritten("test_defaultdict", calls={"defaultdict"}).TestDefaultDict,
        "ordered": suite(
            ordered.OrderedDictTests,
            unittest.TestCase,
            OrderedDict=collections.OrderedDict,
            module=collections,
        ),
        "set": sets.TestSet,
        "frozenset": sets.TestFrozenSet,
        "set_subclass": sets.TestSetSubclass,
        "set_operators": sets.TestBinaryOps,
        "set_updates": sets.TestUpdateOps,
        "set_mutation": sets.TestMutate,
        "deque": rewritten("test_deque", calls={"deque"}).TestBasic,
        "list_subclass": suite(lists.CommonTest, type2test=UsersList),
        "dict_subclass": protocol(mappings.TestMappingProtocol, UsersDict),
        "counter": rewritten("test_collections", calls={"Counter"}).TestCounter,
    }
