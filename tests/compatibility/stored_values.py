"""What a user may pickle or save, made with public names only, so that any release can make it.

`python stored_values.py FOLDER` writes it all with the installed release. The files in `stored/` name this
module and its classes, so those keep their names.
"""

import multiprocessing
import os
import pickle
import sys
import weakref
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import onecopy

ROWS = 1100  # enough for a column to be shared


@dataclass
class Sample:
    path: str
    label: int


class Chain:
    def __init__(self, number, rest):
        self.number, self.rest = number, rest


class WeakChain(Chain):
    """Points back weakly, and pickles through hooks."""

    def __init__(self, number, rest):
        super().__init__(number, rest)
        self.back = None
        if rest is not None:
            rest.back = weakref.ref(self)

    def __getstate__(self):
        return {"number": self.number, "rest": self.rest}

    def __setstate__(self, state):
        self.__init__(**state)


def chain(cls):
    head = None
    for number in range(40):
        head = cls(number, head)
    return head


def frame():
    """With object labels, which every release of pandas can unpickle."""
    import pandas as pd

    table = pd.DataFrame({0: np.arange(ROWS, dtype="i2"), 1: pd.Series([[n % 7] for n in range(ROWS)])})
    table.columns = pd.Index(["id", "tags"], dtype=object)
    return table


def shared_frame():
    return onecopy.share(frame())


def ring():
    made = onecopy.Ring(3, max_bytes=1 << 20)
    made.extend({"step": step} for step in range(5))
    return made


def caches():
    return onecopy.Cache(1 << 20), onecopy.Cache(2 << 20, name="stored")


def cached_dataset():
    return onecopy.cached([1, 4, 9], 1 << 20, transform=float)


def views():
    table = onecopy.share({"a": 1, "b": [2]})
    return table.keys(), table.values(), table.items()


def collections():
    cells = onecopy.share(np.array([str(number) for number in range(40)], object))
    return onecopy.share([1, "a"]), onecopy.share({"a": 1}), ring().snapshot(), cells, onecopy.Locks(5)


CORE_NAMES = (
    *("SharedList", "SharedDict", "Ring", "Cache", "Locks", "OneCopyError"),
    *("share", "unshare", "register", "once", "load", "save", "cached", "zeros", "full"),
)


def core_names():
    return {name: getattr(onecopy, name) for name in CORE_NAMES}


def optional_names():
    return {name: getattr(onecopy, name) for name in ("DataLoader", "context", "upgrade", "audit", "usage")}


def result_types():
    made = ring()
    return [*map(type, collections()[2:4]), type(made.refill(list, 0, workers=0))]


def methods():
    """Also inherited ones. cloudpickle writes these for bound methods."""
    return [onecopy.Ring.append, onecopy.Ring.__getitem__, onecopy.Cache.get, onecopy.SharedDict.get]


def loading_function():
    return partial(onecopy.load, dtype="float32")


def _raised(call, *args):
    try:
        call(*args)
    except onecopy.OneCopyError as error:
        return error


def errors():
    return [
        _raised(onecopy.share([1]).append, 2),
        _raised(onecopy.Ring, 0),
        _raised(onecopy.load, "/no/such/file.json"),
        _raised(onecopy.share, [lambda: None]),
    ]


def _fail(rng):
    raise KeyError("no such sample")


def remote_error():
    return _raised(partial(onecopy.Ring(1).refill, workers=1), _fail, 1)


def weak_link():
    return onecopy.share(chain(WeakChain)).rest.back


def _send_and_die(connection):
    connection.send(onecopy.share([1]))
    os._exit(0)


def lost():
    receiver, sender = multiprocessing.Pipe(False)
    child = multiprocessing.get_context("fork").Process(target=_send_and_die, args=(sender,))
    child.start()
    child.join()
    return receiver.recv()


def loader():
    made = onecopy.DataLoader(range(4), 2, num_workers=1, multiprocessing_context=onecopy.context("fork"))
    return made, onecopy.context()


def graph_loader():
    graphs = onecopy.share([{"x": np.ones((3, 2)), "edge_index": np.array([[0], [2]])}] * 4)
    return onecopy.pyg.DataLoader(graphs, batch_size=2, follow_batch=["x"])


def audit():
    return onecopy.audit({"paths": [f"{number}.jpg" for number in range(100_000)]}, workers=8)


def usage():
    return onecopy.usage()


def network():
    import networkx

    return onecopy.share(networkx.path_graph(ROWS))


def classes():
    return {"samples": [Sample(f"{number}.jpg", number) for number in range(40)], "chain": chain(Chain)}


def nodes():
    return onecopy.share(chain(Chain))


def unpickled_frame():
    """Its column keeps onecopy's dtype, over private cells."""
    return pickle.loads(pickle.dumps(shared_frame()))


PICKLED = [
    usage,  # first, before the others start helper processes
    *(ring, caches, cached_dataset, shared_frame, views, collections, core_names, optional_names),
    *(result_types, loading_function, errors, remote_error, weak_link, lost, loader, graph_loader),
    *(audit, network, methods),
]
SAVED = [classes, nodes, shared_frame, unpickled_frame, loading_function]


def write_all(folder):
    folder.mkdir(exist_ok=True)
    for make in PICKLED:
        (folder / f"{make.__name__}.pickle").write_bytes(pickle.dumps(make(), 4))
    for make in SAVED:
        onecopy.save(make(), folder / f"{make.__name__}.onecopy")


if __name__ == "__main__":
    import stored_values  # so that the files name this module, and not __main__

    stored_values.write_all(Path(sys.argv[1]))
