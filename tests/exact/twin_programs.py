"""Runs each line of a program twice: where `share` does nothing, and where it is exact."""

import copy
import gc
import io
import itertools
import os
import pickle
import random
import sys
import traceback
from collections import Counter, OrderedDict, defaultdict, deque
from functools import partial
from multiprocessing.reduction import ForkingPickler

import numpy as np
import twin_structures
from twin_comparison import INSTANCES, assert_twins

import onecopy
from onecopy.errors import UnstorableError

VARIABLES = "data", "a", "b", "c", "d"
_LIMITS_OF_FILES = "such a key equals only itself", "the name of one of its attributes is not a string"
_file_numbers = itertools.count()


def nth(iterable, position):
    return next(itertools.islice(iterable, position, None))


def rank(value):
    """A sort key for anything, with many ties."""
    if isinstance(value, dict):
        value = value.get("id")
    elif isinstance(value, INSTANCES):
        value = getattr(value, "id", None)
    return value % 7 if type(value) is int else 3


def pickled(value, protocol=None):
    return pickle.loads(pickle.dumps(value, protocol))


def _sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


def _has_collections(value):
    class Looker(pickle.Pickler):
        def persistent_id(self, part):
            kinds.add(type(part))

    kinds = set()
    Looker(io.BytesIO()).dump(value)
    return not kinds.isdisjoint([onecopy.SharedList, onecopy.SharedDict, onecopy.SharedSet])


def _reloaded(folder, value):
    if not _has_collections(value):  # plain data is saved a record at a time, as in any mode
        return pickled(value)
    path = folder / f"{next(_file_numbers)}.onecopy"
    try:
        onecopy.save(value, path)
    except UnstorableError as error:
        if not any(limit in str(error) for limit in _LIMITS_OF_FILES):
            raise
        return pickled(value)
    try:
        return onecopy.load(path, exact=True, trust=True)
    finally:
        path.unlink()


def _unchanged(value, **options):
    return value


def _namespace(**functions):
    names = {name: value for name, value in vars(twin_structures).items() if not name.startswith("_")}
    tools = copy, gc, random, Counter, OrderedDict, defaultdict, deque, nth, rank, pickled
    names |= {tool.__name__: tool for tool in tools} | {"np": np, "cursor": iter(())}
    return names | dict.fromkeys(VARIABLES) | functions


def _error_of(code, namespace):
    try:
        exec(code, namespace)
    except Exception as error:
        return type(error), traceback.format_exc(-8)
    return None, "no error"


class Twins:
    """The two namespaces, and the lines that have run. What a line leaves in `_` is compared."""

    def __init__(self, folder):
        self.lines = []
        self.plain = _namespace(share=_unchanged, unshare=_unchanged, sent=pickled, reloaded=pickled)
        self.shared = _namespace(
            share=onecopy.share, unshare=onecopy.unshare, sent=_sent, reloaded=partial(_reloaded, folder)
        )

    def run(self, line):
        self.lines.append(line)
        code = compile(line, "<program>", "exec")
        (expected, plain_text), (got, text) = _error_of(code, self.plain), _error_of(code, self.shared)
        assert got is expected or (got and expected and issubclass(got, expected)), (
            f"plain: {plain_text}\nshared: {text}"
        )
        assert expected not in (NameError, UnboundLocalError), plain_text
        assert_twins(self.plain.pop("_", None), self.shared.pop("_", None), limit=20)

    def compare(self, **options):
        self.lines.append(f"# compare {options}")
        plain, shared = ({name: side[name] for name in VARIABLES} for side in (self.plain, self.shared))
        assert_twins(plain, shared, **options)

    def fork(self, work):
        """Calls `work` in a child, which then compares everything."""
        self.lines.append("# fork")
        start, (receiver, sender) = len(self.lines), os.pipe()
        if (pid := os.fork()) == 0:
            status = 1
            try:
                with open(sender, "w") as report:
                    try:
                        if torch := sys.modules.get("torch"):
                            torch.set_num_threads(1)  # as a worker does, since OpenMP hangs after a fork
                        work()
                        self.compare()
                        status = 0
                    except BaseException:
                        print(
                            "The child ran:",
                            *self.lines[start:],
                            traceback.format_exc(),
                            sep="\n",
                            file=report,
                        )
            finally:
                os._exit(status)
        os.close(sender)
        with open(receiver) as report:
            text = report.read()
        status = os.waitpid(pid, 0)[1]
        assert status == 0, f"status {status}\n{text}"

    def close(self):
        self.plain.clear()
        self.shared.clear()
