"""Limits on memory, disk, address space and descriptors give a clear error, and nothing is lost."""

import os
import random
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import onecopy
from helpers.memory import MIB, held
from helpers.processes import run_python, sent
from helpers.record_classes import Holder
from helpers.sample_data import records
from onecopy._os.memory_limits import headrooms
from onecopy._shm.memory_map import mapping_at
from onecopy._util.messages import size_text

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def run_in_cgroup(small_cgroup):
    """The cgroup has 400 MiB, and the job joins it with `enter()`."""
    if os.environ.get("ONECOPY_DIR"):
        pytest.skip("it is about memory, and the data is on a disk")
    return lambda *job: run_python(SCRIPTS / "in_cgroup.py", small_cgroup, *job)


@pytest.fixture
def small_files():
    """A test that writes what it should have refused fails, and does not fill the machine's memory."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64 * MIB, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.measures
def test_a_cache_that_new_workers_fill_leaves_the_job_room(run_in_cgroup):
    (warning,) = run_in_cgroup("fill_cache").splitlines()
    assert "stopped growing" in warning
    assert "cgroup's limit of 400.0 MiB" in warning


@pytest.mark.measures
def test_a_ring_with_many_writers_raises_and_keeps_its_records(run_in_cgroup):
    size, is_whole = run_in_cgroup("fill_ring").split()
    assert 300 < int(size) < 400
    assert is_whole == "True"


@pytest.mark.measures
def test_a_ring_that_does_not_grow_goes_on_when_memory_is_short(run_in_cgroup):
    assert run_in_cgroup("roll_ring") == "200\n"


@pytest.mark.measures
def test_a_refill_that_does_not_fit_raises(run_in_cgroup):
    assert "cgroup's limit" in run_in_cgroup("refill")


@pytest.mark.measures
@pytest.mark.parametrize("make", ["share", "zeros"])
def test_processes_that_each_fit_alone_are_not_killed_together(run_in_cgroup, make):
    assert int(run_in_cgroup("take_together", make)) in (2, 3, 4)


@pytest.mark.measures
def test_memory_high_is_a_limit_too(run_in_cgroup, small_cgroup):
    if not (small_cgroup / "memory.high").exists():
        pytest.skip("it needs cgroup v2")
    (small_cgroup / "memory.high").write_text(str(200 * MIB))
    assert "memory.high of 200.0 MiB" in run_in_cgroup("exceed_memory_high")


@pytest.mark.measures
def test_the_kernels_caches_count_as_free(tmp_path, run_in_cgroup, small_cgroup):
    if not (small_cgroup / "memory.high").exists():
        pytest.skip("only cgroup v2 says how much of them is reclaimable")
    assert run_in_cgroup("fill_kernel_caches", tmp_path) == "True\n"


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
    assert [room.free for room in headrooms(tmp_path / "proc")] == [9000 * 1024, *expected]


@pytest.fixture
def run_on_small_disk(tmp_path, in_namespace):
    (disk := tmp_path / "disk").mkdir()
    launcher = in_namespace(f"mount -t tmpfs -o size=32m none {disk} && export ONECOPY_DIR={disk}")
    return lambda job: run_python(SCRIPTS / "on_small_disk.py", job, launcher=launcher)


def test_a_cache_leaves_room_on_its_disk(run_on_small_disk):
    (warning,) = run_on_small_disk("fill_cache").splitlines()
    assert "free on its disk of 32.0 MiB" in warning


def test_a_cache_on_a_full_disk_keeps_what_it_has_and_gives_right_samples(run_on_small_disk):
    assert run_on_small_disk("cache_on_full_disk") == "False\n"


def test_all_else_on_a_full_disk_raises_and_works_again_afterwards(run_on_small_disk):
    assert run_on_small_disk("all_else_on_full_disk") == "[1, {'key': 2}]\n"


def test_a_loader_reads_shared_data_on_a_full_disk(run_on_small_disk):
    assert run_on_small_disk("loader_on_full_disk") == f"{list(range(8))}\n"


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
    assert [array[-1] for array in kept] == list(order)
    assert shared[order[0]][0] == order[0]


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
    said = run_python(SCRIPTS / "load_under_ulimit.py", name, field, tmp_path / "large.npy")
    assert f"`ulimit {option}`" in said
    assert said.count("ulimit") == 1


@pytest.mark.measures
def test_records_do_not_count_against_ulimit_d(tmp_path):
    onecopy.save([os.urandom(10_000) for _ in range(20_000)], tmp_path / "rows")
    assert run_python(SCRIPTS / "records_under_ulimit_d.py", tmp_path / "rows") == "10000 50000.0 b'19999'\n"


def test_ulimit_f_is_named_and_does_not_stop_a_small_ring():
    assert run_python(SCRIPTS / "under_ulimit_f.py") == "True 10\n" * 2


@pytest.mark.measures
def test_strict_overcommit_is_named():
    commit = [room for room in headrooms() if "overcommit" in room.setting]
    if not commit:
        pytest.skip("it needs vm.overcommit_memory=2")
    shared, kept = onecopy.share([np.ones(100 * MIB, np.uint8)]), []
    with pytest.raises(onecopy.OneCopyError, match=r"vm\.overcommit_memory=2"):
        while True:
            kept.append(shared[0])
    del kept[1:]
    assert kept[0].all()
    assert onecopy.share(records(9)) == records(9)


def test_two_loaders_with_a_low_hard_limit_on_descriptors(in_namespace):
    """Descriptors in transit count against that limit, for all but root."""
    in_namespace("true")
    assert (
        run_python(
            SCRIPTS / "loaders_with_few_descriptors.py",
            launcher=["unshare", "--map-root-user", sys.executable],
        )
        == "11 True\n"
    )


@pytest.mark.memfd
@pytest.mark.parametrize("exact", [False, True])
def test_more_than_free_memory_is_refused_before_any_of_it_is_written(exact, small_files):
    count = min(headrooms()).free // 2**30 + 2
    untouched = Holder(**{f"part{i}": np.empty(2**30 + i, np.uint8) for i in range(count)})  # none is a twin
    with pytest.raises(
        MemoryError, match=r"needs about [\d,.]+ [MG]iB .* only [\d,.]+ [MG]iB is free"
    ) as caught:
        onecopy.share(untouched, exact=exact)
    assert f"needs about {size_text(count * 2**30)[:-5]}" in str(caught.value)
    assert isinstance(caught.value, onecopy.OneCopyError)
    assert held() == set()


@pytest.mark.measures
@pytest.mark.parametrize("kind", ["array", "records"])
@pytest.mark.memfd
def test_more_than_the_cgroup_allows_is_refused_and_not_killed(small_cgroup, kind):
    message = run_python(SCRIPTS / "share_in_cgroup.py", kind, small_cgroup)
    assert "cgroup's limit of 400.0 MiB" in message
    assert 235 < float(message.split("needs about ")[1].split()[0]) < 255


def test_running_out_of_descriptors():
    assert "ulimit -n" in run_python(SCRIPTS / "out_of_descriptors.py")
