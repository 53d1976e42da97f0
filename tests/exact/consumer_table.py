"""Real code that takes a list or a dict, and the inputs for it."""

import array
import bisect
import copy
import csv
import dataclasses
import heapq
import io
import itertools
import json
import marshal
import math
import operator
import pickle
import pprint
import random
import statistics
import string
import struct
import urllib.parse
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from functools import singledispatch
from importlib import import_module
from types import MappingProxyType, SimpleNamespace

import numpy as np

LENGTH = 1030


class _Library:
    """Imports on first use, so that a missing library affects only its own consumers."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        return getattr(import_module(self._name), attribute)


torch, pd, pa, yaml, zarr, lhotse, pydantic = map(
    _Library, ["torch", "pandas", "pyarrow", "yaml", "zarr", "lhotse", "pydantic"]
)
torch_data, pytree, accelerate = map(
    _Library, ["torch.utils.data", "torch.utils._pytree", "accelerate.utils"]
)
pinning, lightning = map(_Library, ["torch.utils.data._utils.pin_memory", "lightning.pytorch.utilities"])


class Pinnable:
    """Stock pinning calls this method, which needs no GPU."""

    def pin_memory(self):
        return "pinned"


def _each(make):
    return lambda: [make(i) for i in range(LENGTH)]


def _keyed(make, kind=dict):
    return lambda: kind({f"k{i}": make(i) for i in range(LENGTH)})


def _zarr_group():
    frames = np.random.default_rng(0).integers(1, 255, (LENGTH, 2, 2), np.uint8)
    group = zarr.group(store=zarr.MemoryStore())
    group.create_dataset("frames", data=frames, chunks=(1, 2, 2), compressor=None)
    return group


def _supervisions():
    segments = (lhotse.SupervisionSegment(f"s{i}", f"r{i}", 0.0, 1.0) for i in range(LENGTH))
    return lhotse.SupervisionSet.from_segments(segments)


INPUTS = {
    "numbers": _each(lambda i: i * 37 % 101),
    "ascending": _each(lambda i: i / 2),
    "words": _each(lambda i: f"w{i}"),
    "pairs": _each(lambda i: [i, i % 3]),
    "rows": _each(lambda i: {"id": i, "score": i / 4, "name": f"n{i % 5}"}),
    "fixed": lambda: tuple(range(LENGTH)),
    "table": _keyed(int),
    "ordered": _keyed(int, OrderedDict),
    "counts": _keyed(lambda i: i % 9, Counter),
    "groups": _keyed(lambda i: [i], lambda items: defaultdict(list, items)),
    "columns": _keyed(lambda i: [i, i + 1, i + 2]),
    "long_columns": lambda: {f"c{j}": list(range(j, j + LENGTH)) for j in range(33)},
    "arrays": _each(lambda i: np.full(2, i)),
    "tensors": _each(lambda i: torch.full((2,), i)),
    "samples": _each(lambda i: {"x": torch.full((2,), i), "y": i}),
    "weights": _keyed(lambda i: torch.full((2,), i)),
    "pinnables": _each(lambda i: Pinnable()),
    "pinnable_table": _keyed(lambda i: Pinnable()),
    "zarr_group": _zarr_group,
    "supervisions": _supervisions,
}


def _written(write):
    write(file := io.StringIO())
    return file.getvalue()


def _match(value):
    match value:
        case [first, *_, last]:
            return first, last
        case {"k1": one, **others}:
            return one, len(others)


def _match_class(value):
    match value:
        case list(whole) | dict(whole):
            return len(whole)


@singledispatch
def _dispatch(value):
    return "something else"


_dispatch.register(list, lambda value: "a list")
_dispatch.register(dict, lambda value: "a dict")


@dataclasses.dataclass
class _Config:
    value: object


def _evaluate(table):
    return eval("k3 + k4", {}, table)


def _saved_by_torch(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def _assigned_to_slice(numbers):
    target = [0, 0]
    target[1:] = numbers
    return target


def _to_meta(move):
    """Where the tensors are afterwards, in whatever they came in."""

    def devices(value):
        if isinstance(value, torch.Tensor):
            return value.device.type
        if isinstance(value, dict):
            return {key: devices(item) for key, item in value.items()}
        return list(map(devices, value)) if isinstance(value, list) else value

    return lambda value: devices(move(value, torch.device("meta")))


_lightning_move = _to_meta(lambda value, device: lightning.move_data_to_device(value, device))
_accelerate_move = _to_meta(lambda value, device: accelerate.send_to_device(value, device))

# A consumer's name, the inputs that it is run on, and the call.
CONSUMERS = {
    # Serialisers
    "json.dumps": ("rows table", json.dumps),
    "json.dumps, indent": ("rows table", lambda x: json.dumps(x, indent=1)),
    "json.dumps, default=str": ("rows table", lambda x: json.dumps(x, default=str)),
    "json.dumps, default=list": ("rows table", lambda x: json.dumps(x, default=list)),
    "json.dump": ("rows table fixed", lambda x: _written(lambda file: json.dump({"data": x}, file))),
    "pickle": ("rows fixed table ordered counts groups", lambda x: pickle.loads(pickle.dumps(x))),
    "marshal": ("rows", lambda x: marshal.loads(marshal.dumps(x))),
    "yaml.dump": ("numbers table", lambda x: yaml.dump(x)),
    "yaml.safe_dump": ("numbers table", lambda x: yaml.safe_dump(x)),
    "csv.writer": ("pairs", lambda x: _written(lambda file: csv.writer(file).writerows(x))),
    "csv.DictWriter": ("table", lambda x: _written(lambda file: csv.DictWriter(file, x).writerow(x))),
    "urlencode": ("table", urllib.parse.urlencode),
    "struct.pack": ("numbers", lambda x: struct.pack(f"{len(x)}i", *x)),
    # Text
    "str.join": ("words table", ",".join),
    "str": ("numbers table", str),
    "pprint": ("numbers table", pprint.pformat),
    "% with a mapping": ("table", lambda x: "%(k1)s %(k2)d" % x),  # noqa: UP031
    "% with a tuple": ("fixed", lambda x: "%s " * LENGTH % x),
    "str.format": ("table", lambda x: ("{k1}".format(**x), "{k2}".format_map(x))),
    "string.Template": ("table", string.Template("$k5").substitute),
    # The language
    "match": ("numbers fixed table", _match),
    "match by class": ("numbers table", _match_class),
    "**": ("table", lambda x: ({**x}, dict(**x), vars(SimpleNamespace(**x)))),
    "*": ("numbers table", lambda x: ([*x], (*x,), max(*x))),
    "constructors": ("numbers table", lambda x: (list(x), tuple(x), sorted(set(x)), deque(x, 3))),
    "mapping constructors": ("pairs table", lambda x: (dict(x), OrderedDict(x))),
    "bytes": ("numbers", lambda x: (bytes(x), bytearray(x), array.array("i", x))),
    "== from the left": ("numbers", lambda x: (list(x) == x, list(x) != x, x > [0], tuple(x) == x)),
    "== from a dict": ("table ordered counts", lambda x: (dict(x) == x, OrderedDict(x) == x, x == {})),
    "+ from the left": ("numbers", lambda x: operator.add([1], x)),
    "| from the left": ("table", lambda x: {"k1": -1, "z": 0} | x),
    "slice assignment": ("numbers", _assigned_to_slice),
    "unbound list method": ("numbers", lambda x: list.index(x, 37)),
    "unbound dict method": ("table", lambda x: dict.get(x, "k3")),
    "eval": ("table", _evaluate),
    "singledispatch": ("numbers table", _dispatch),
    "type(x)(x)": ("numbers table ordered", lambda x: type(x)(x)),
    # Algorithms
    "sorted": ("numbers table", lambda x: (sorted(x), min(x), max(x), list(reversed(x)))),
    "sum": ("ascending", lambda x: (sum(x), math.fsum(x), math.dist(x, x[::-1]))),
    "heapq.heapify": ("numbers", heapq.heapify),
    "heapq.heappush": ("ascending", lambda x: heapq.heappush(x, -1.0)),
    "heapq.nsmallest": ("numbers", lambda x: (heapq.nsmallest(5, x), list(heapq.merge(x, [3])))),
    "bisect": ("ascending", lambda x: bisect.bisect(x, 20.2)),
    "bisect.insort": ("ascending", lambda x: bisect.insort(x, 20.2)),
    "random.sample": ("rows", lambda x: ((r := random.Random(0)).sample(x, 9), r.choice(x), r.choices(x))),
    "random.shuffle": ("rows", lambda x: random.Random(0).shuffle(x)),
    "itertools": ("numbers", lambda x: list(itertools.chain(itertools.accumulate(x), itertools.pairwise(x)))),
    "statistics": ("numbers", lambda x: (statistics.mean(x), statistics.median(x), statistics.stdev(x))),
    "Counter": ("numbers table counts", lambda x: (Counter(x), Counter(k1=2) + Counter(x))),
    "Counter arithmetic": ("counts", lambda x: (Counter(k1=2) + x, Counter(k1=9) - x, x.most_common(3))),
    "ChainMap": ("table", lambda x: (dict(ChainMap({"k0": 5}, x)), dict(MappingProxyType(x)))),
    "copy": ("rows table groups", lambda x: (copy.copy(x), copy.deepcopy(x))),
    "dataclasses.asdict": ("rows fixed table ordered", lambda x: dataclasses.asdict(_Config(x))),
    "pydantic": ("numbers table", lambda x: pydantic.TypeAdapter(list[int] | dict).validate_python(x)),
    # NumPy
    "np.array": ("numbers words pairs arrays fixed", np.array),
    "np.array of objects": ("rows", lambda x: np.array(x).tolist()),
    "np.array of a dict": ("table", lambda x: np.array(x).shape),
    "np.stack": ("arrays", lambda x: (np.stack(x), np.concatenate(x), np.vstack(x))),
    "np.block": ("arrays", np.block),
    "np.mean": ("numbers", lambda x: (np.mean(x), np.unique(x), np.bincount(x), np.ones(LENGTH) * x)),
    "NumPy integer times": ("numbers", lambda x: np.int64(2) * x),
    "NumPy index": ("numbers", lambda x: np.arange(202).reshape(101, 2)[x]),
    "NumPy index by a short slice": ("numbers fixed", lambda x: np.arange(4000).reshape(40, 100)[x[:2]]),
    "np.random.choice": ("words", lambda x: np.random.default_rng(0).choice(x, 5)),
    "np.random.shuffle": ("rows", lambda x: np.random.default_rng(0).shuffle(x)),
    # pandas and Arrow
    "pd.DataFrame": ("rows pairs columns long_columns", lambda x: pd.DataFrame(x)),
    "pd.DataFrame.from_dict": ("columns", lambda x: pd.DataFrame.from_dict(x, orient="index")),
    "pd.DataFrame.from_records": ("rows", lambda x: pd.DataFrame.from_records(x)),
    "pd.json_normalize": ("rows table", lambda x: pd.json_normalize(x)),
    "pd.Series": ("numbers table", lambda x: pd.Series(x)),
    "pd.Series.map": ("table counts", lambda x: pd.Series(["k3", "none"]).map(x)),
    "pd.Series.isin": ("words", lambda x: pd.Series(["w3", "none"]).isin(x)),
    "pd.Series.loc": ("numbers", lambda x: pd.Series(range(101)).loc[x]),
    "pa.array": ("numbers rows", lambda x: pa.array(x)),
    "pa.array of one": ("numbers table", lambda x: pa.array([x])),
    "pa.table": ("columns long_columns", lambda x: pa.table(x)),
    "pa.Table.from_pylist": ("rows", lambda x: pa.Table.from_pylist(x)),
    # torch
    "torch.tensor": ("numbers pairs", lambda x: torch.tensor(x)),
    "torch.LongTensor": ("numbers fixed", lambda x: (torch.LongTensor(x), torch.Tensor(x[:3]))),
    "torch.split": ("numbers", lambda x: torch.arange(sum(x[:4])).split(x[:4])),
    "torch.stack": ("tensors", lambda x: (torch.stack(x), torch.cat(x))),
    "torch index": ("numbers", lambda x: torch.arange(202).reshape(101, 2)[x]),
    "torch index by a short slice": ("numbers fixed", lambda x: torch.arange(4000).reshape(40, 100)[x[:2]]),
    "torch.save": ("samples weights", _saved_by_torch),
    "pad_sequence": ("tensors", lambda x: torch.nn.utils.rnn.pad_sequence(x)),
    "default_collate": ("samples numbers words", lambda x: torch_data.default_collate(x)),
    "default_collate of two": ("numbers fixed table", lambda x: torch_data.default_collate([x, x])),
    "default_convert": ("arrays columns", lambda x: torch_data.default_convert(x)),
    "DataLoader": ("samples", lambda x: list(torch_data.DataLoader(x, 100))),
    "pin_memory": ("pinnables pinnable_table", lambda x: pinning.pin_memory(x)),
    "pytree.tree_leaves": ("samples weights", lambda x: pytree.tree_leaves(x)),
    "pytree.tree_map_only": ("samples weights", lambda x: pytree.tree_map_only(torch.Tensor, torch.neg, x)),
    "Lightning's move": ("samples weights", _lightning_move),
    "Lightning's move of a slice": ("samples", lambda x: _lightning_move({"batch": x[:4]})),
    "Accelerate's move": ("samples weights", _accelerate_move),
    "Accelerate's move of a slice": ("samples", lambda x: _accelerate_move({"batch": x[:4]})),
    # Libraries that hold the collection themselves
    "zarr": ("zarr_group", lambda x: ("frames" in x, x["frames"][:], x["frames"].nchunks_initialized)),
    "lhotse": ("supervisions", lambda x: [s.id for s in x.shuffle(random.Random(0), buffer_size=10)]),
}
