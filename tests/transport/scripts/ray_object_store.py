"""Puts shared collections into a local Ray's object store, and checks that a task reads them there."""

import dataclasses
import os
import tempfile
from pathlib import Path

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
import numpy as np

import onecopy

# isort: split
import ray

from helpers.sample_data import records


@dataclasses.dataclass
class Point:
    x: int


def place_of(rows):
    address = np.frombuffer(rows._handle().origin.buffer, np.uint8).ctypes.data
    for line in Path("/proc/self/maps").read_text().splitlines():
        low, high = (int(part, 16) for part in line.split()[0].split("-"))
        if low <= address < high:
            return line


@ray.remote
def look(rows, table):
    table["p3"]["a"] += 1
    is_point = type(table["p7"]["point"]) is Point
    return type(rows).__name__, rows[-1], is_point, table["p3"]["a"].tolist(), place_of(rows)


with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    ray.init(
        "local",
        num_cpus=1,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=200 << 20,
        _temp_dir=folder,
    )
    rows = onecopy.share(records(50_000))
    table = onecopy.share({f"p{i}": {"point": Point(i), "a": np.arange(i)} for i in range(99)})
    whole, part, last = ray.put(rows), ray.put(rows[5:50:5]), rows[-1]
    del rows
    *got, place = ray.get(look.remote(whole, ray.put(table)))
    assert got == ["SharedList", last, True, [0, 1, 2]], (got, place)
    assert "plasma" in place, (got, place)
    assert ray.get(part) == records(50)[5::5]
    assert len(memoryview(ray.get(part)._handle().origin.buffer)) < 4096
    ray.shutdown()
