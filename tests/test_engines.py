import io
import pickle

import joblib
import pytest
from support import records, run_script

from onecopy import share


def test_joblib_workers_get_handles(tmp_path):
    script = """
        import dataclasses, os, onecopy
        from joblib import Parallel, delayed
        from support import held, records

        @dataclasses.dataclass
        class Point:
            x: int

        def look(rows, table, i):
            is_mapped = any("r--p" in line for line in held())
            return type(rows).__name__, rows[i], table["p7"].x, is_mapped, onecopy.share([i] * 99)

        if __name__ == "__main__":
            rows, table = onecopy.share(records(5000)), onecopy.share({f"p{i}": Point(i) for i in range(99)})
            for backend in "loky", "multiprocessing":
                got = Parallel(2, backend=backend)(delayed(look)(rows[10:], table, i) for i in range(6))
                assert got == [("SharedList", rows[10 + i], 7, True, [i] * 99) for i in range(6)], got
                assert sum(entry.startswith("fd") for entry in held()) <= 8
    """
    run_script(tmp_path, script)


def test_joblib_still_dumps_and_hashes_values():
    rows, file = share(records(100)), io.BytesIO()
    joblib.dump(rows, file)
    assert b"onecopy" not in file.getvalue() + pickle.dumps(rows, 5, buffer_callback=[].append)
    assert joblib.hash(rows) == joblib.hash(share(records(100)))


def test_ray_reads_collections_in_its_object_store(tmp_path):
    script = """
        import dataclasses, os, tempfile
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        import numpy as np, onecopy, ray
        from support import held, records

        @dataclasses.dataclass
        class Point:
            x: int

        def place_of(rows):
            address = np.frombuffer(rows._handle()[1][0].buffer, np.uint8).ctypes.data
            for line in open("/proc/self/maps"):
                low, high = (int(part, 16) for part in line.split()[0].split("-"))
                if low <= address < high:
                    return line

        @ray.remote
        def look(rows, table):
            table["p3"]["a"] += 1
            is_point = type(table["p7"]["point"]) is Point
            return type(rows).__name__, rows[-1], is_point, table["p3"]["a"].tolist(), place_of(rows)

        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            ray.init("local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1",
                     object_store_memory=200 << 20, _temp_dir=folder)
            rows = onecopy.share(records(50_000))
            table = onecopy.share({f"p{i}": {"point": Point(i), "a": np.arange(i)} for i in range(99)})
            whole, part, last = ray.put(rows), ray.put(rows[5:50:5]), rows[-1]
            del rows
            *got, place = ray.get(look.remote(whole, ray.put(table)))
            assert got == ["SharedList", last, True, [0, 1, 2]] and "plasma" in place, (got, place)
            assert ray.get(part) == records(50)[5::5]
            assert len(memoryview(ray.get(part)._handle()[1][0].buffer)) < 4096
            ray.shutdown()
    """
    run_script(tmp_path, script)


def add_one(counts):
    counts += 1


@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_joblib_loses_writes_to_zeros_as_the_manual_says(tmp_path, backend):
    script = """
        import sys, joblib, onecopy
        from test_engines import add_one

        if __name__ == "__main__":
            counts = onecopy.zeros(3)
            joblib.Parallel(2, sys.argv[1])([joblib.delayed(add_one)(counts)])
            print(counts.sum())
    """
    assert run_script(tmp_path, script, backend) == "0.0\n"
