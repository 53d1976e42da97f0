"""Each way to change what a build reads parts two processes, and two that agree still meet.

A way is a function that sets an input to `n`, and returns a reader of it, with any arguments.
"""

import argparse
import builtins
import configparser
import csv
import dataclasses
import enum
import functools
import glob
import importlib
import json
import multiprocessing
import os
import pickle
import queue
import random
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.random import seed

import onecopy
from helpers.holding_processes import FORK, Children
from helpers.optional import optional

torch = optional("torch")

WAYS = []
FOLD = 0
TABLE = {"folds": [0]}
SETTINGS = SimpleNamespace(fold=0)
ARRAY = np.zeros(5000)
GENERATOR = np.random.default_rng(0)


def way(*libraries, meets=True):
    """Without `meets`, processes build separately even if they agree."""

    def add(function):
        WAYS.append(pytest.param(function, libraries, meets, id=function.__name__))
        return function

    return add


def put(path, text):
    """Write a file, unless it has that text already."""
    path = Path(path)
    if not path.exists() or path.read_text() != str(text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(text))


def module(name, source, folder="site-packages"):
    put(f"{folder}/{name}.py", source)
    sys.dont_write_bytecode = True
    sys.path.insert(0, os.path.abspath(folder))
    return name


def set_fold(n):
    globals()["FOLD"] = n


def get_fold(*ignored):
    return FOLD


class Config:
    fold = 0

    @property
    def current(self):
        return FOLD

    @classmethod
    def read(cls):
        return cls.fold


class Derived(Config):
    def read_inherited(self):
        return super().read()


class Forgetful:
    __slots__ = ("fold",)

    def __getstate__(self):
        return None


# Arguments, and what is bound to the function


@way()
def argument(n):
    return int, n


@way()
def one_element_of_an_array(n):
    return np.sum, np.where(np.arange(5000) == 2500, n, 0)


@way()
def attribute_that_pickle_drops(n):
    (given := Forgetful()).fold = n
    return lambda given: given.fold, given


@way()
def attribute_of_a_function(n):
    get_fold.extra = n
    return lambda function: function.extra, get_fold


@way()
def closure(n):
    return lambda: n


@way()
def default(n):
    return lambda fold=n: fold


@way()
def partial_argument(n):
    return functools.partial(int, n)


@way()
def owner_of_a_method(n):
    (owner := Config()).fold = n
    return (lambda self: self.fold).__get__(owner)


@way()
def dataclass_field(n):
    return lambda given: given.fold, dataclasses.make_dataclass("Options", ["fold"])(n)


@way()
def enum_member(n):
    return lambda given: given.value, enum.Enum("Split", {"train": 0, "val": 1})(n)


@way()
def thread_local(n):
    (local := threading.local()).fold = n
    return lambda given: given.fold, local


@way()
def item_in_a_queue(n):
    (waiting := queue.Queue()).put(n)
    return lambda given: given.queue[0], waiting


@way(meets=False)
def item_in_a_pipe(n):
    receiver, sender = FORK.Pipe(False)
    sender.send(n)
    return lambda given: given.recv(), receiver


@way(meets=False)
def iterator(n):
    return next, (number for number in [n])


@way(meets=False)
def reader_in_c(n):
    return next, csv.reader([str(n)])


@way(meets=False)
def generator_as_argument(n):
    return lambda rng: rng.random(), np.random.default_rng(n)


@way()
def live_array(n):
    SETTINGS.counts[0] = n
    return np.sum, SETTINGS.counts


@way()
def live_cache(n):
    if len(SETTINGS.cache) != n:
        SETTINGS.cache["key"] = n
    return len, SETTINGS.cache


# Globals and code


@way()
def global_of_a_helper(n):
    set_fold(n)
    return lambda: get_fold()


@way()
def global_of_a_callback(n):
    set_fold(n)
    return lambda function: function(), get_fold


@way()
def item_of_a_global(n):
    TABLE["folds"][0] = n
    return lambda: TABLE["folds"][0]


@way()
def element_of_a_global_array(n):
    ARRAY[2500] = n
    return lambda: ARRAY.sum()


@way()
def attribute_of_a_global(n):
    SETTINGS.fold = n
    return lambda: SETTINGS.fold


@way()
def attribute_that_was_missing(n):
    if n:
        SETTINGS.extra = n
    return lambda: getattr(SETTINGS, "extra", 0)


@way()
def computed_global(n):
    return eval("lambda: globals()['fold'.upper()]", {"FOLD": n})


@way()
def evaluated_text(n):
    set_fold(n)
    return lambda: eval("FOLD")


@way()
def class_attribute(n):
    Config.fold = n
    return lambda: Config.read()


@way()
def attribute_of_a_base_class(n):
    Config.fold = n
    return lambda: Derived().read_inherited()


@way()
def global_of_a_property(n):
    set_fold(n)
    return lambda: Config().current


@way()
def attribute_of_an_unpickled_class(n):
    Config.fold = n
    return lambda data: pickle.loads(data).fold, pickle.dumps(Config())


@way()
def added_builtin(n):
    builtins.ADDED = n
    return lambda: eval("ADDED")


@way()
def patched_method(n):
    Config.read = eval(f"lambda *args: {n}")
    return lambda: Derived().read()


@way()
def edited_function(n):
    exec(f"def get_fold(): return {n}", globals())
    return lambda: get_fold()


@way()
def memo_of_an_earlier_call(n):
    memoized = functools.cache(get_fold)
    set_fold(n), memoized(), set_fold(0)
    return memoized


@way()
def global_of_an_installed_package(n):
    project = importlib.import_module(module("installed", "FOLD = 0\ndef read(): return FOLD"))
    project.FOLD = n
    return project.read


@way()
def global_of_a_package_named_as_a_library(n):
    for name in [name for name in sys.modules if name.partition(".")[0] == "datasets"]:
        del sys.modules[name]
    project = importlib.import_module(module("datasets", "_folds = []\ndef read(): return _folds[0]"))
    project._folds.append(n)
    return project.read


@way()
def module_as_argument(n):
    (project := importlib.import_module(module("given", "FOLD = 0"))).FOLD = n
    return lambda given: vars(given)["FOLD"], project


@way()
def module_that_the_build_imports(n):
    module("late", f"def read(): return {n}")

    def read():
        import late

        return late.read()

    return read


@way()
def name_that_the_build_imports(n):
    module("by_rank", "import os\nFOLD = int(os.environ['FOLD'])")
    os.environ["FOLD"] = str(n)

    def read():
        from by_rank import FOLD as fold

        return fold

    return read


@way()
def module_imported_by_its_name(n):
    return lambda name: importlib.import_module(name).FOLD, module("plugin", f"FOLD = {n}")


@way()
def global_in_a_thread(n):
    def read():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(get_fold).result()

    set_fold(n)
    return read


@way()
def global_in_a_forked_pool(n):
    def read():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return pool.submit(get_fold).result()

    set_fold(n)
    return read


@way()
def global_in_an_inner_once(n):
    set_fold(n)
    return lambda: onecopy.once(get_fold)


@way(meets=False)
def global_behind_a_profiler(n):
    def read():
        sys.setprofile(None)
        return get_fold()

    set_fold(n)
    return read


@way("PIL")
def setting_of_a_library(n):
    from PIL import Image

    def read():
        try:
            return Image.open("a.ppm").size
        except Image.DecompressionBombError:
            return None

    put("a.ppm", "P6 2 2 255 " + "abc" * 4)
    Image.MAX_IMAGE_PIXELS = [100, 1][n]
    return read


@way("torch")
def default_dtype(n):
    torch.set_default_dtype([torch.float32, torch.float64][n])
    return lambda: str(torch.ones(1).dtype)


@way("pandas")
def option_of_pandas(n):
    import pandas as pd

    pd.set_option("display.precision", 2 + n)
    return lambda: repr(pd.Series([1 / 3]))


# The process


@way()
def variable(n):
    os.environ["FOLD"] = str(n)
    return lambda: os.getenv("fold".upper())


@way()
def variable_that_was_unset(n):
    os.environ.update({"FOLD": "1"} if n else {})
    return lambda: "FOLD" in os.environ


@way()
def variable_in_a_path(n):
    os.environ["FOLD"] = str(n)
    return os.path.expandvars, "${FOLD}/labels"


@way()
def copy_of_the_environment(n):
    os.environ.update({"ONE_MORE": "1"} if n else {})
    return lambda: len(os.environ.copy())


@way()
def variable_in_a_subprocess(n):
    os.environ["FOLD"] = str(n)
    return lambda: subprocess.check_output("echo $FOLD", shell=True)


@way("omegaconf")
def variable_in_a_config(n):
    os.environ["FOLD"] = str(n)
    return lambda: sys.modules["omegaconf"].OmegaConf.create({"fold": "${oc.env:FOLD}"}).fold


@way()
def rank_option(n):
    def read():
        parser = argparse.ArgumentParser()
        parser.add_argument("--local-rank")
        return parser.parse_args().local_rank

    sys.argv[1:] = [f"--local-rank={n}"]
    return read


@way()
def name_of_the_process(n):
    multiprocessing.current_process().name = f"worker {n}"
    return lambda: multiprocessing.current_process().name


@way()
def working_directory(n):
    os.makedirs(str(n), exist_ok=True), os.chdir(str(n))
    return os.getcwd


# Random states


@way()
def python_seed(n):
    random.seed(n)
    return lambda: random.random()


@way()
def numpy_seed(n):
    np.random.seed(n)
    return lambda: np.random.rand()


@way("torch")
def torch_seed(n):
    torch.manual_seed(n)
    return lambda: torch.rand(1).item()


@way()
def draw_before_seeding(n):
    random.seed(n)
    return lambda: (random.random(), random.seed(0))


@way()
def restored_numpy_state(n):
    def read():
        state = np.random.get_state()
        return np.random.rand(), np.random.set_state(state)

    np.random.seed(n)
    return read


@way()
def draw_before_seeding_by_an_imported_name(n):
    seed(n)
    return lambda: (np.random.rand(), seed(0))


@way("torch")
def restored_torch_state(n):
    def read():
        with torch.random.fork_rng([]):
            return torch.rand(1).item()

    torch.manual_seed(n)
    return read


@way()
def draw_in_a_forked_pool(n):
    def read():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(draw)

    np.random.seed(n)
    return read


def draw():
    return np.random.rand()


@way(meets=False)
def global_generator(n):
    GENERATOR.random(n)
    return lambda: GENERATOR.random()


# Files


@way()
def file_below_an_argument(n):
    put("root/labels.json", n)
    return lambda root: json.loads(Path(root, "labels" + os.extsep + "json").read_text()), "root"


@way()
def file_named_in_a_file(n):
    put("index", "part"), put("part", n)
    return lambda: Path(Path("index").read_text()).read_text()


@way()
def file_that_was_missing(n):
    def read(root):
        parser = configparser.ConfigParser()
        return parser.read(f"{root}/local.ini")

    if n:
        put("root/local.ini", "")
    return read, "root"


@way()
def file_that_is_only_looked_for(n):
    if n:
        put("root/done", "")
    return lambda root: os.path.exists(f"{root}/done"), "root"


@way()
def size_of_a_file(n):
    put("root/a", "x" * n)
    return lambda root: Path(root, "a").stat().st_size, "root"


@way()
def new_file_in_a_folder(n):
    put(f"root/{n}", "")
    return lambda root: len(os.listdir(root)), "root"


@way()
def new_file_in_a_subfolder(n):
    put(f"root/cats/{n}.png", "")
    return lambda root: len(glob.glob(f"{root}/**/*.png")), "root"


@way()
def link_to_another_file(n):
    put("root/0", 0), put("root/1", 1)
    Path("root/latest").unlink(missing_ok=True), Path("root/latest").symlink_to(str(n))
    return lambda root: Path(root, "latest").read_text(), "root"


@way(meets=False)
def file_that_the_build_reads_and_rewrites(n):
    def read(root):
        text = Path(root, "count").read_text()
        Path(root, "count").write_text("used")
        return text

    put("root/count", n)
    return read, "root"


@way()
def file_in_a_forked_pool(n):
    def read(root):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(Path(root, "a").read_text)

    put("root/a", n)
    return read, "root"


@way()
def file_that_load_reads(n):
    put("root/rows.json", [n])
    return lambda root: onecopy.load(f"{root}/rows.json")[0], "root"


@way()
def database(n):
    def read(root):
        with closing(sqlite3.connect(f"{root}.db")) as connection:
            return connection.execute("pragma user_version").fetchone()

    if n or not os.path.exists("root.db"):
        with closing(sqlite3.connect("root.db")) as connection:
            connection.execute(f"pragma user_version = {n + 1}")
    return read, "root"


@way("h5py")
def hdf5_file(n):
    import h5py

    def read(root):
        with h5py.File(f"{root}.h5") as file:
            return file["fold"][()]

    if n or not os.path.exists("root.h5"):
        with h5py.File("root.h5", "w") as file:
            file["fold"] = n
    return read, "root"


def build(read, *args):
    return [(os.getpid(), read(*args))] * 50


def call(change, n):
    given = change(n)
    return onecopy.once(build, *(given if isinstance(given, tuple) else [given]))


@pytest.mark.guards("Patch.TRACER")
@pytest.mark.guards("Patch.UNAUDITED_CALLS")
@pytest.mark.guards("Probe.NOTED_CALLS")
@pytest.mark.parametrize(("change", "libraries", "meets"), WAYS)
def test_a_changed_input_parts_two_processes(tmp_path, monkeypatch, change, libraries, meets):
    for library in libraries:
        pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SETTINGS, "counts", onecopy.zeros(9), raising=False)
    monkeypatch.setattr(SETTINGS, "cache", onecopy.Cache(1 << 16), raising=False)
    with Children() as children:
        first, same, other = (children.run(functools.partial(call, change, n))[0] for n in (0, 0, 1))
    monkeypatch.undo()
    assert other[1] != first[1]
    assert same[1] == first[1]
    assert (same[0] == first[0]) == meets
