"""Limits on memory, disk, address space and descriptors give a clear error, and nothing is lost."""

import os
import random
import sys
import textwrap

import numpy as np
import pytest
from kinds_of_record import Holder
from support import MIB, held, records, run_script, sent

import onecopy
from onecopy._segment.mapping import mapping_at
from onecopy._segment.room import rooms

IN_CGROUP = """
import multiprocessing, os, sys, warnings
import numpy as np, onecopy
FORK = multiprocessing.get_context("fork")

def enter():
    with open(sys.argv[1] + "/cgroup.procs", "w") as members:
        members.write(str(os.getpid()))

def run_all(count, work):
    processes = [FORK.Process(target=work) for _ in range(count)]
    [process.start() for process in processes], [process.join() for process in processes]
    assert [process.exitcode for process in processes] == [0] * count
"""


@pytest.fixture
def run_in_cgroup(tmp_path, small_cgroup):
    """The cgroup has 400 MiB, and the script joins it with `enter()`."""
    if os.environ.get("ONECOPY_DIR"):
        pytest.skip("it is about memory, and the data is on a disk")
    return lambda script: run_script(tmp_path, IN_CGROUP + textwrap.dedent(script), small_cgroup)


@pytest.mark.measures
def test_a_cache_that_new_workers_fill_leaves_the_job_room(run_in_cgroup):
    script = """
        enter()
        model, cache, said = np.ones(100 << 20, "u1"), onecopy.Cache(390 << 20), onecopy.Ring(99)
        warnings.showwarning = lambda message, *_: said.append(str(message))

        def fill():
            for number in range(100):
                cache[os.getpid(), number] = bytes(100_000)

        for epoch in range(12):
            run_all(4, fill)
        validation = np.ones(70 << 20, "u1")
        assert 100 << 20 < cache.bytes < 220 << 20 and all(cache[key] == bytes(100_000) for key in cache)
        print(*said, sep="\\n")
    """
    (warning,) = run_in_cgroup(script).splitlines()
    assert "stopped growing" in warning and "cgroup's limit of 400.0 MiB" in warning


@pytest.mark.measures
def test_a_ring_with_many_writers_raises_and_keeps_its_records(run_in_cgroup):
    script = """
        enter()
        ring, refused = onecopy.Ring(10**6), onecopy.zeros(1, bool)

        def write():
            try:
                for _ in range(100):
                    ring.append(b"x" * 100_000)
            except MemoryError as error:
                refused[0] = "cgroup's limit" in str(error)

        while not refused[0]:
            run_all(4, write)
        print(ring.bytes >> 20, all(record == b"x" * 100_000 for record in ring))
    """
    size, is_whole = run_in_cgroup(script).split()
    assert 300 < int(size) < 400 and is_whole == "True"


@pytest.mark.measures
def test_a_ring_that_does_not_grow_goes_on_when_memory_is_short(run_in_cgroup):
    script = """
        from onecopy._segment.room import rooms
        enter()
        ring = onecopy.Ring(200)
        ring.extend(bytes(100_000) for _ in range(400))
        others = np.ones(min(rooms()).free - (12 << 20), "u1")
        for number in range(2000):
            ring.append(bytes(100_000))
        print(len(ring))
    """
    assert run_in_cgroup(script) == "200\n"


@pytest.mark.measures
def test_a_refill_that_does_not_fit_raises(run_in_cgroup):
    script = """
        def generate(rng):
            return (bytes(1 << 20) for _ in range(300))

        if __name__ == "__main__":
            enter()
            try:
                onecopy.Ring(10**6).refill(generate, 2, workers=2)
            except MemoryError as error:
                print(error)
    """
    assert "cgroup's limit" in run_in_cgroup(script)


@pytest.mark.measures
@pytest.mark.parametrize("make", ["onecopy.share(source)", "onecopy.zeros(150 << 20, 'u1')"])
def test_processes_that_each_fit_alone_are_not_killed_together(run_in_cgroup, make):
    script = f"""
        source, barrier, refused = np.ones(150 << 20, "u1"), FORK.Barrier(4), onecopy.Ring(9)

        def work():
            enter(), barrier.wait()
            try:
                kept = {make}
            except MemoryError:
                refused.append(1)
            barrier.wait(60)

        run_all(4, work)
        print(len(refused))
    """
    assert int(run_in_cgroup(script)) in (2, 3, 4)


@pytest.mark.measures
def test_memory_high_is_a_limit_too(run_in_cgroup, small_cgroup):
    if not (small_cgroup / "memory.high").exists():
        pytest.skip("it needs cgroup v2")
    (small_cgroup / "memory.high").write_text(str(200 * MIB))
    script = """
        source = np.ones(300 << 20, "u1")
        enter()
        try:
            onecopy.share(source)
        except MemoryError as error:
            print(error)
    """
    assert "memory.high of 200.0 MiB" in run_in_cgroup(script)


@pytest.mark.measures
def test_the_kernels_caches_count_as_free(run_in_cgroup, small_cgroup):
    if not (small_cgroup / "memory.high").exists():
        pytest.skip("only cgroup v2 says how much of them is reclaimable")
    script = """
        source = np.ones(300 << 20, "u1")
        enter()
        for number in range(400_000):  # as a walk through a large dataset does
            os.access(f"{os.path.dirname(__file__)}/{number:0200}", os.F_OK)
        assert int(open(sys.argv[1] + "/memory.current").read()) > 130 << 20
        print(onecopy.share(source).all())
    """
    assert run_in_cgroup(script) == "True\n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "proc/self/cgroup": "0::/job/step\n",
                "proc/self/mountinfo": "30 1 0:26 / {cg} rw shared:4 - cgroup2 cgroup2 rw\n",
                "cg/job/step/memory.max": "max\n",
                "cg/job/memory.max": "1000000\n",
                "cg/job/memory.high": "800000\n",
                "cg/job/memory.current": "900000\n",
                "cg/job/memory.stat": "inactive_file 200000\nactive_file 100000\nslab_reclaimable 5000\n",
            },
            [405_000, 205_000],
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/job\n",
                "proc/self/mountinfo": "30 1 0:26 / {cg} rw - cgroup cgroup rw,memory\n",
                "cg/job/memory.limit_in_bytes": "1000000\n",
                "cg/job/memory.usage_in_bytes": "900000\n",
                "cg/job/memory.kmem.usage_in_bytes": "500000\n",
                "cg/job/memory.stat": "total_inactive_file 1\ntotal_active_file 2\n",
            },
            [100_003 + 500_000 - 100 * 1024],
        ),
        ({"proc/sys/vm/overcommit_memory": "2\n"}, [3000 * 1024]),
    ],
    ids=["cgroup v2", "cgroup v1", "strict overcommit"],
)
def test_what_is_free_by_the_kernels_files(tmp_path, files, expected):
    machine = {"MemTotal": 9999, "MemAvailable": 9000, "CommitLimit": 5000, "Committed_AS": 2000}
    machine |= {"SReclaimable": 800, "SUnreclaim": 60, "PageTables": 40}
    files = files | {"proc/meminfo": "".join(f"{name}: {size} kB\n" for name, size in machine.items())}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.format(cg=tmp_path / "cg"))
    assert [room.free for room in rooms(tmp_path / "proc")] == [9000 * 1024, *expected]


ON_SMALL_DISK = """
import contextlib, os, warnings
import numpy as np, onecopy

def fill_disk():
    with open(os.environ["ONECOPY_DIR"] + "/checkpoint", "wb", 0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(4096))

def free_disk():
    os.remove(os.environ["ONECOPY_DIR"] + "/checkpoint")

def error_of(call, *args):
    try:
        call(*args)
    except onecopy.OneCopyError as error:
        return str(error)
"""


@pytest.fixture
def run_on_small_disk(tmp_path, in_namespace):
    (disk := tmp_path / "disk").mkdir()
    launcher = in_namespace(f"mount -t tmpfs -o size=32m none {disk} && export ONECOPY_DIR={disk}")
    return lambda script: run_script(tmp_path, ON_SMALL_DISK + textwrap.dedent(script), launcher=launcher)


def test_a_cache_leaves_room_on_its_disk(run_on_small_disk):
    script = """
        cache = onecopy.Cache(1 << 30)
        with warnings.catch_warnings(record=True) as caught:
            for number in range(10_000):
                cache[number] = bytes(10_000)
        assert 1000 < len(cache) == list(map(cache.get, range(10_000))).count(bytes(10_000))
        with open(os.environ["ONECOPY_DIR"] + "/checkpoint", "wb") as file:
            file.write(bytes(7 << 20))
        print(*(warning.message for warning in caught), sep="\\n")
    """
    (warning,) = run_on_small_disk(script).splitlines()
    assert "free on its disk of 32.0 MiB" in warning


def test_a_cache_on_a_full_disk_keeps_what_it_has_and_gives_right_samples(run_on_small_disk):
    script = """
        samples = [{f"{'long key' * 9} {number}": np.arange(number)} for number in range(900)]
        dataset, fresh = onecopy.cached(samples, 1 << 30), onecopy.Cache(1 << 30)
        dataset[1], fill_disk(), warnings.simplefilter("ignore")
        assert fresh.get(5) is None and list(fresh) == []
        assert repr(list(dataset)) == repr(samples) and dataset[899] is not samples[899]
        dataset.cache[1] = "newer"
        print(1 in dataset.cache)
    """
    assert run_on_small_disk(script) == "False\n"


def test_all_else_on_a_full_disk_raises_and_works_again_afterwards(run_on_small_disk):
    script = """
        ring, unused = onecopy.Ring(9000), onecopy.Ring(9)
        ring.append(1), fill_disk()
        assert len(unused) == 0
        for call, argument in [
            (ring.append, bytes(9000)), (ring.append, {"key": 1}), (onecopy.Ring, 5), (onecopy.Cache, 9000),
            (onecopy.zeros, 9000), (onecopy.Locks, 2), (onecopy.share, [1, 2]), (onecopy.once, list),
        ]:
            assert "No space left" in (said := error_of(call, argument)) and "another disk" in said, said
        free_disk(), ring.append({"key": 2})
        print(list(ring))
    """
    assert run_on_small_disk(script) == "[1, {'key': 2}]\n"


def test_a_loader_reads_shared_data_on_a_full_disk(run_on_small_disk):
    script = """
        import torch
        data = onecopy.share(torch.from_numpy(np.arange(8 * 600_000, dtype="f4").reshape(8, -1)))
        fill_disk()
        print([int(row[0]) // 600_000 for row in onecopy.DataLoader(data, None, num_workers=1, timeout=60)])
    """
    assert run_on_small_disk(script) == f"{list(range(8))}\n"


def address_space():
    spans = (entry.split()[0].split("-") for entry in held() if not entry.startswith("fd "))
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@pytest.mark.parametrize(
    "order",
    [range(6000), random.Random(0).sample(range(6000), 6000), random.Random(0).sample(range(6000), 100)],
    ids=["in order", "shuffled", "a few"],
)
def test_address_space_follows_the_arrays_that_are_held(order):
    shared = onecopy.share([np.broadcast_to(np.int64(number), 8192).copy() for number in range(6000)])
    before = address_space()
    kept = [shared[number] for number in order]
    assert address_space() - before < 2 * len(kept) * 65536
    assert len(held()) < 5600
    for array in kept:
        array[0] = -1
    assert [array[-1] for array in kept] == list(order) and shared[order[0]][0] == order[0]


def test_and_the_views_that_arrive():
    volume = onecopy.share(np.arange(32 * MIB, dtype="i4").reshape(128, -1))
    before = address_space()
    messages = [sent([volume[number], volume[-1], volume[number, 5:]])[1] for number in range(20)]
    assert address_space() - before < 45 * MIB
    row, last, part = messages[7]
    row[5] = -1
    row.flags.writeable = False
    row.flags.writeable = True
    assert (part[0], last[-1], messages[8][0][5]) == (-1, 32 * MIB - 1, volume[8, 5])
    assert sent(part)[1][0] == onecopy.unshare([row, part])[1][0] == -1


def test_arrays_that_lie_between_records_are_sent_on_without_copies():
    parts = {}
    for number in range(100):
        parts |= {
            f"x{number}": np.full(20_000, number),
            f"rows{number}": [os.urandom(9000) for _ in range(40)],
        }
    holder = sent(onecopy.share(Holder(**parts)))[1]
    holder.x99[-1] = holder.x50[0] = -1
    arrived = sent(holder)[1]
    assert all(mapping_at(getattr(arrived, f"x{number}").ctypes.data) for number in range(100))
    assert (arrived.x99[-2:].tolist(), arrived.x50[:2].tolist()) == ([99, -1], [-1, 50])


@pytest.mark.measures
@pytest.mark.parametrize(("option", "name", "field"), [("-d", "DATA", "VmData"), ("-v", "AS", "VmSize")])
def test_a_file_that_is_too_large_for_a_limit_names_that_limit(tmp_path, option, name, field):
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.uint8, (1 << 30,))
    script = f"""
        import resource, sys, onecopy
        used = int(open("/proc/self/status").read().split("{field}:")[1].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_{name}, (used + (200 << 20),) * 2)
        try:
            onecopy.load(sys.argv[1])
        except onecopy.OneCopyError as error:
            print(error)
    """
    said = run_script(tmp_path, script, tmp_path / "large.npy")
    assert f"`ulimit {option}`" in said and said.count("ulimit") == 1


@pytest.mark.measures
def test_records_do_not_count_against_ulimit_d(tmp_path):
    onecopy.save([os.urandom(10_000) for _ in range(20_000)], tmp_path / "rows")
    script = """
        import resource, sys, numpy as np, onecopy
        from kinds_of_record import Holder
        plain = Holder(rows=[bytes(10_000) + b"%d" % number for number in range(20_000)], x=np.ones(50_000))
        used = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (used + (50 << 20),) * 2)
        print(len(onecopy.load(sys.argv[1])[-1]), onecopy.share(plain).x.sum(), plain.rows[-1][-5:])
    """
    assert run_script(tmp_path, script, tmp_path / "rows") == "10000 50000.0 b'19999'\n"


def test_ulimit_f_is_named_and_does_not_stop_a_small_ring(tmp_path):
    script = """
        import resource, numpy as np, onecopy
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20,) * 2)
        ring = onecopy.Ring(10)
        for number in range(500):
            ring.append(bytes(100_000))
        for call in onecopy.share, ring.append:
            try:
                call(np.ones(2 << 20))
            except MemoryError as error:
                print("`ulimit -f`" in str(error), len(ring))
    """
    assert run_script(tmp_path, script) == "True 10\n" * 2


@pytest.mark.measures
def test_strict_overcommit_is_named():
    commit = [room for room in rooms() if "overcommit" in room.setting]
    if not commit:
        pytest.skip("it needs vm.overcommit_memory=2")
    shared, kept = onecopy.share([np.ones(100 * MIB, np.uint8)]), []
    with pytest.raises(onecopy.OneCopyError, match=r"vm\.overcommit_memory=2"):
        while True:
            kept.append(shared[0])
    del kept[1:]
    assert kept[0].all() and onecopy.share(records(9)) == records(9)


def test_two_loaders_with_a_low_hard_limit_on_descriptors(tmp_path, in_namespace):
    """Descriptors in transit count against that limit, for all but root."""
    script = """
        import resource, time, torch, onecopy
        from kinds_of_batch import Made, filled
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        small = Made(lambda number: filled(number, 10_000), 150)
        train = iter(onecopy.DataLoader(small, None, num_workers=1, prefetch_factor=140, timeout=60))
        time.sleep(1)
        pairs = Made(lambda number: (filled(number), filled(-number, 10_000)), 12)
        for number, (large, rest) in enumerate(onecopy.DataLoader(pairs, 1, num_workers=2, timeout=60)):
            assert large.eq(number).all() and rest.eq(-number).all()
        print(number, [int(batch[-1]) for batch in train] == list(range(150)))
    """
    in_namespace("true")
    assert (
        run_script(tmp_path, script, launcher=["unshare", "--map-root-user", sys.executable]) == "11 True\n"
    )
