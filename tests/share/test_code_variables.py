"""Data in the globals, closures and class attributes that a dataset's own code reads."""

import sys
import textwrap
import warnings
from types import ModuleType

import pytest

from helpers.memory import MIB, growth_in_worker, lies_in_a_segment
from helpers.processes import run_script
from onecopy import SharedList, share
from onecopy.errors import LeftPrivateWarning

PREAMBLE = """
import functools, types
import numpy as np
def rows(count=8000):
    return [{"id": number, "text": f"text {number}"} for number in range(count)]
"""


@pytest.fixture
def module(monkeypatch):
    """Runs source as a module of the user's. Caches keep its classes, so those are emptied afterwards."""
    namespaces = []

    def run(source, name="notebook", file="/project/notebook.py"):
        made = ModuleType(name)
        made.__file__ = file
        monkeypatch.setitem(sys.modules, name, made)
        exec(PREAMBLE + textwrap.dedent(source), vars(made))
        namespaces.append(vars(made))
        return made

    yield run
    for names in namespaces:
        for cls in [value for value in names.values() if isinstance(value, type)]:
            for name in {"table", "read"} & vars(cls).keys():
                delattr(cls, name)
        names.clear()


def left_by(dataset, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        share(dataset, **options)
    messages = [str(each.message) for each in caught if each.category is LeftPrivateWarning]
    return {line.split()[0]: line for message in messages for line in message.splitlines()[1:-1]}


# The bodies of classes whose `read` leads to ROWS.
WAYS_TO_A_GLOBAL = {
    "method": "def read(self): return ROWS",
    "property": "table = property(lambda self: ROWS)\ndef read(self): return self.table",
    "cached property": "@functools.cached_property\ndef read(self): return lambda: ROWS",
    "static method": "@staticmethod\ndef read(): return ROWS",
    "class method": "@classmethod\ndef read(cls): return ROWS",
    "comprehension": "def read(self): return next(ROWS for _ in 'a')",
    "helper": "def read(self): return outer()",
    "decorated": "@decorate\ndef read(self): return ROWS",
    "cached helper": "def read(self): return cached()",
    "lambda": "def __init__(self): self.read = lambda: ROWS",
    "function in a list": "def __init__(self): self.steps = [outer]\ndef read(self): return self.steps[0]()",
    "partial": "def __init__(self): self.read = functools.partial(inner, 0)",
    "helper object": "def __init__(self): self.read = Helper()",
    "bound method": "def __init__(self): self.read = Helper().__call__",
    "global helper object": "def read(self): return HELPER()",
    "class that it calls": "def read(self): return Sample().rows",
    "record": "def __init__(s): s.all = [Helper() for _ in range(1024)]\ndef read(s): return s.all[0]()",
    "table of functions": "def read(self): return STEPS['first']()",
    "method that set-up calls too": "def __init__(self): self.get()\ndef get(self): return ROWS\n"
    "def read(self): return self.get()",
}
AROUND_A_GLOBAL = """
ROWS = rows()
def inner(depth): return inner(depth - 1) if depth else ROWS
def outer(): return inner(2)
@functools.lru_cache
def cached(): return ROWS
def decorate(function): return lambda self: function(self)
class Helper:
    def __call__(self): return ROWS
class Sample:
    def __init__(self): self.rows = ROWS
HELPER, STEPS = Helper(), {"first": outer}
class Data:
"""


@pytest.mark.parametrize("way", WAYS_TO_A_GLOBAL)
def test_a_global_is_named_by_plain_share_and_moves_when_exact(module, way):
    user = module(AROUND_A_GLOBAL + textwrap.indent(WAYS_TO_A_GLOBAL[way], "    "))
    left = left_by(user.Data())
    assert list(left) == ["notebook.ROWS"]
    assert "exact=True" in left["notebook.ROWS"]
    assert type(user.ROWS) is list
    dataset = user.Data()
    assert left_by(dataset, exact=True) == {}
    assert type(user.ROWS) is SharedList
    assert dataset.read() is user.ROWS
    assert user.rows() == user.ROWS


PLACES = {
    "Data.table": "class Data:\n table = rows()\n def read(self): return self.table",
    "Base.table": "class Base: table = rows()\nclass Data(Base):\n def read(self): return self.table",
    "Config.table": "class Config: table = rows()\nclass Data:\n def read(self): return Config.table",
    'notebook.T["a"]': "T = {'a': rows()}\nclass Data:\n def read(self): return T['a']",
    "notebook.T[1]": "T = (1, rows())\nclass Data:\n def read(self): return T[1]",
    "notebook.T.a": "T = types.SimpleNamespace(a=rows(), b=rows())\nclass Data:\n def read(self): return T.a",
    "notebook.f.a": "def f(): pass\nf.a = rows()\nclass Data:\n def read(self): return f.a",
    "make.<locals>.table": "def make(table):\n class Data:\n  def read(self): return table\n return Data\n"
    "Data = make(rows())",
}


@pytest.mark.parametrize("path", PLACES)
def test_other_places(module, path):
    dataset = module(PLACES[path]).Data()
    assert list(left_by(dataset)) == [path]
    assert left_by(dataset, exact=True) == {}
    assert type(dataset.read()) is SharedList


@pytest.mark.parametrize(
    "source",
    [
        "import tables\nclass Data:\n def read(self): return tables.TABLE",
        "from tables import get\nclass Data:\n def read(self): return get()",
        "class Data:\n def read(self):\n  from tables import TABLE\n  return TABLE",
        "import tables\nclass Data:\n def __init__(s): s.m = tables\n def read(s): return s.m.TABLE",
    ],
)
@pytest.mark.parametrize(("folder", "kind"), [("project", SharedList), ("site-packages", list)])
def test_another_modules_global_moves_unless_that_is_a_library(module, source, folder, kind):
    name = f"tables_{kind.__name__}"
    tables = module("TABLE, OTHER = rows(), rows()\ndef get(): return TABLE", name, f"/{folder}/tables.py")
    dataset = share(module(source.replace("tables", name)).Data(), exact=True)
    assert type(dataset.read()) is kind
    assert type(tables.OTHER) is list


def test_a_plain_function(module):
    user = module("""
        VOLUME = np.arange(100_000)
        def make(table): return lambda i: (table[i]["id"], VOLUME[i])
        sample = make(rows())
    """)
    assert share(user.sample, exact=True) is user.sample
    assert lies_in_a_segment(user.VOLUME)
    assert type(user.sample.__closure__[0].cell_contents) is SharedList
    assert user.sample(7) == (7, 7)


def test_what_only_the_constructor_reads_is_left_in_peace(module):
    user = module("""
        RAW = rows()
        class Data:
            def __init__(self): self.count = self.measure()
            def measure(self): return len(RAW)
            def __len__(self): return self.count
    """)
    assert left_by(user.Data()) == {}
    share(user.Data(), exact=True)
    assert type(user.RAW) is list


@pytest.mark.parametrize("exact", [None, True])
@pytest.mark.parametrize("keep", ["ROWS", "notebook.ROWS"])
def test_keep_names_a_variable(module, keep, exact):
    user = module("ROWS = rows()\nclass Data:\n def read(self): return ROWS")
    assert left_by(user.Data(), keep=keep, exact=exact) == {}
    assert type(user.ROWS) is list


def test_plain_share_names_a_global_that_keeps_the_original_of_an_attribute(module):
    dataset = module("""
        ROWS = rows()
        class Data:
            def __init__(self): self.rows = ROWS
            def read(self): return ROWS
    """).Data()
    assert list(left_by(dataset, exact=False)) == ["notebook.ROWS"]
    assert type(dataset.rows) is SharedList


def test_the_codes_edits_and_assignments_stick(module):
    user = module("""
        ROWS, CACHE = rows(), [None] * 5000
        def visit(i):
            global ROWS
            ROWS[i]["seen"] = CACHE[i] = True
            ROWS = ROWS[:10]
    """)
    share(user.visit, exact=True)(3)
    assert user.ROWS[3]["seen"] is True
    assert len(user.ROWS) == 10
    assert user.CACHE[3] is True


@pytest.mark.measures
def test_a_worker_does_not_copy_a_global(module):
    user = module("ROWS = rows(100_000)\ndef read(): return sum(len(row['text']) for row in ROWS)")
    assert growth_in_worker(user.read) > 4 * MIB
    assert growth_in_worker(share(user.read, exact=True)) < MIB


SPAWNING = """
    import multiprocessing, pickle, sys, warnings, onecopy
    from multiprocessing.reduction import ForkingPickler
    ROWS = [str(number) for number in range(50_000)]
    def last(): return ROWS[-1]
    class Train:
        def read(self): return last()
    class Test:
        def read(self): return ROWS[-1]
    class Own:
        def __init__(self): self.rows = list(range(50_000))
        def read(self): return self.rows[-1]
    def work(dataset): print(dataset.read(), flush=True)
    if __name__ == "__main__":
        train, test, own = [onecopy.share(cls(), exact=True) for cls in (Train, Test, Own)]
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, kind, file, *_: print(file == __file__, message, flush=True)
        pickle.dumps(train), ForkingPickler.dumps(train)
        for dataset in train, test, own:
            worker = multiprocessing.get_context(sys.argv[1]).Process(target=work, args=(dataset,))
            worker.start()
            worker.join()
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_spawned_process_builds_a_global_again_and_that_is_said(tmp_path, method):
    lines = run_script(tmp_path, SPAWNING, method).splitlines()
    starts = [line.partition(" (about ")[0] for line in lines]
    assert starts == ["True Train reads ROWS", "49999", "True Test reads ROWS", "49999", "49999"]
    assert "attribute of the dataset" in lines[0]


def test_a_forked_process_needs_no_warning(tmp_path):
    assert run_script(tmp_path, SPAWNING, "fork").split() == ["49999"] * 3
