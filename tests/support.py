"""Helpers for the tests. Importing this imports neither torch nor onecopy."""

import dataclasses
import gc
import importlib
import multiprocessing
import os
import pickle
import re
import struct
import subprocess
import sys
import textwrap
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from importlib.util import find_spec
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np

MIB = 1 << 20
_SEGMENT = re.compile(r"[/:]onecopy-[\w-]*[0-9a-f]{32}")


class _OnDemand:
    """Stands for a module until it is used, so that the other tests of a file run without it."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_"):  # pytest looks for its marks in every global
            raise AttributeError(attribute)
        return getattr(importlib.import_module(self._name), attribute)


def optional(name):
    return importlib.import_module(name) if find_spec(name.partition(".")[0]) else _OnDemand(name)


HAS_TORCH = find_spec("torch") is not None


def held():
    """This process's descriptors and mappings of onecopy's memory."""
    found = {line for line in Path("/proc/self/maps").read_text().splitlines() if _SEGMENT.search(line)}
    for fd in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if _SEGMENT.search(target := os.readlink(f"/proc/self/fd/{fd}")):
                found.add(f"fd {fd} {target}")
    return found


def _files():
    fds = [entry.split()[1] for entry in held() if entry.startswith("fd ") and "receipts" not in entry]
    return {status.st_ino: status for status in map(os.fstat, map(int, fds))}.values()


def stored_bytes():
    return sum(status.st_size for status in _files())


def allocated_bytes():
    return sum(512 * status.st_blocks for status in _files())


def sent(obj):
    """The size of what multiprocessing would send, and what would arrive."""
    message = ForkingPickler.dumps(obj)
    return len(message), pickle.loads(message)


def environment():
    """In which a script can import these helpers."""
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def run_python(*args, launcher=(sys.executable,), timeout=170, **options):
    command = [*launcher, *map(str, args)]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, env=environment(), **options
    )
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def run_script(folder, source, *args, **options):
    (folder / "script.py").write_text(textwrap.dedent(source))
    return run_python(folder / "script.py", *args, **options)


def records(count):
    return [
        {"id": i, "path": f"images/{i:07}.jpg", "box": [i / 3, 2.0, 3.5], "tags": ["a", f"t{i}"]}
        for i in range(count)
    ]


def assert_same(got, expected, path="value"):
    """Equal in value, type and order, all the way down. NaN equals NaN, and 0.0 differs from -0.0."""
    assert type(got) is type(expected), f"{path}: {type(got)} is not {type(expected)}"
    torch = sys.modules.get("torch")
    if isinstance(expected, np.ndarray):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
        if expected.dtype.hasobject or expected.dtype.names or expected.dtype.char in "gG":
            assert_same(got.tolist(), expected.tolist(), path)
        else:
            assert got.tobytes() == expected.tobytes(), path
    elif torch and isinstance(expected, torch.Tensor):
        assert (got.dtype, got.shape, got.requires_grad) == (
            expected.dtype,
            expected.shape,
            expected.requires_grad,
        )
        assert _tensor_bytes(got) == _tensor_bytes(expected), path
    elif isinstance(expected, np.generic):
        assert got.dtype == expected.dtype and repr(got) == repr(expected), path
    elif isinstance(expected, float):
        assert struct.pack("d", got) == struct.pack("d", expected), path
    elif isinstance(expected, (dict, OrderedDict)):
        assert_same(list(got), list(expected), f"{path}.keys()")
        assert_same(list(got.values()), list(expected.values()), f"{path}.values()")
        assert not isinstance(expected, defaultdict) or got.default_factory is expected.default_factory
    elif isinstance(expected, (list, tuple, deque)):
        assert len(got) == len(expected), path
        for i, (mine, theirs) in enumerate(zip(got, expected, strict=True)):
            assert_same(mine, theirs, f"{path}[{i}]")
    elif dataclasses.is_dataclass(expected) and not isinstance(expected, type):
        for field in dataclasses.fields(expected):
            assert_same(getattr(got, field.name), getattr(expected, field.name), f"{path}.{field.name}")
    else:
        assert got == expected, path


def _tensor_bytes(tensor):
    torch = sys.modules["torch"]
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
    flat.view(tensor.shape).copy_(tensor.detach().as_subclass(torch.Tensor))
    return flat.view(torch.uint8).tolist() if flat.numel() else []


def _private_bytes():
    return int(Path("/proc/self/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0]) << 10


def growth_in_worker(read):
    """How much private memory a forked worker gains by calling `read`."""

    def work(connection):
        gc.freeze()  # a collection would copy the test runner's own objects
        before = _private_bytes()
        read()
        connection.send(_private_bytes() - before)

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(False)
    worker = context.Process(target=work, args=(sender,))
    worker.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        worker.join()


def through_workers(dataset, context, **options):
    """Every sample, as it comes out of a DataLoader's worker. By value, so that none holds a descriptor."""
    from torch.utils.data import DataLoader

    loader = DataLoader(
        dataset, 50, num_workers=1, collate_fn=pickle.dumps, multiprocessing_context=context, **options
    )
    return [sample for batch in loader for sample in pickle.loads(batch)]


def coco_annotations(images):
    """A file's worth of annotations in COCO's layout, for 32 x 32 images."""
    return {
        "images": [{"id": i, "file_name": f"{i % 8}.png", "width": 32, "height": 32} for i in range(images)],
        "annotations": [
            {
                "id": 2**33 + n,
                "image_id": n // 5,
                "category_id": n % 3,
                "iscrowd": 0,
                "area": n % 90 + 0.5,
                "bbox": [n % 9 / 4, 2.0, 10.25, 12.5],
                "segmentation": [[(n * k * 37) % 3100 / 100 for k in range(24)]],
            }
            for n in range(5 * images)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate("abc")],
    }
