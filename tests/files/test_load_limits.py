"""What load() needs of memory and threads, and the records that it refuses."""

import gzip
import json
import os
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from helpers.memory import MIB
from helpers.processes import run_python, run_script
from helpers.sample_data import records
from onecopy import load
from onecopy._files import text
from onecopy._files.readers.csv import parsing
from onecopy._os.cores import usable_cores

SCRIPTS = Path(__file__).with_name("scripts")
ALLOWED = (64 + 2 * 32) * MIB


def repeated(unit, mib):
    """Small gzip members, which hold about so much text."""
    return gzip.compress(unit * max(MIB // len(unit), 1)) * (mib * MIB // max(len(unit), MIB))


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


TEXTS = {  # a start, a part that is repeated to 160 MiB, and an end
    "rows.jsonl": (b"", lines(records(1000)), b""),
    "rows.json": (b"[", lines(records(1000)).replace(b"\n", b","), b"0]"),
    "nested.json": (b'{"a": [{"b": [', b"[1.5,2,3,4,5,6,7,8,9,10,11,12],", b"0]}]}"),
    "one_string.json": (b'["', b"a\\n", b'"]'),
    "images.jsonl": (b"", lines([{"image": "A" * 20 * MIB}]), b""),
    "one_line.txt": (b"", b"a", b""),
    "documents.csv": (b"text,n\n", b"w" * 40_000 + b",1\n", b""),
    "books.csv": (b"text,n\n", b'"' + b"w,\n" * MIB + b'",1\n', b""),
    "wide.csv": (b",".join(b"g%d" % i for i in range(20_000)) + b"\n", b"0.123456," * 19_999 + b"1\n", b""),
}


def peak_of(path):
    count, peak = map(int, run_python(SCRIPTS / "loading_peak.py", path).split())
    assert count
    return peak


@pytest.mark.measures
@pytest.mark.parametrize("name", TEXTS)
def test_the_peak_of_a_text(tmp_path, name):
    start, unit, end = TEXTS[name]
    (path := tmp_path / f"{name}.gz").write_bytes(
        gzip.compress(start) + repeated(unit, 160) + gzip.compress(end)
    )
    assert peak_of(path) < ALLOWED


@pytest.mark.measures
@pytest.mark.parametrize("name", ["contexts.parquet", "contexts.arrow", "images.h5", "captions.h5"])
def test_the_peak_of_a_binary_file(tmp_path, name):
    table = pa.table({"context": pa.chunked_array([[f"{'w' * 40_000}{i}" for i in range(10)]] * 400)})
    if name.endswith("parquet"):
        pq.write_table(table, tmp_path / name)
    elif name.endswith("arrow"):
        pa.feather.write_feather(table, tmp_path / name, "uncompressed")
    else:
        with h5py.File(tmp_path / name, "w") as file:
            if name == "images.h5":
                file.create_dataset("x", (160, 1024, 1024), np.uint8, chunks=True)
            else:
                file["x"] = table["context"].to_pylist()
    assert peak_of(tmp_path / name) < ALLOWED


@pytest.mark.measures
@pytest.mark.parametrize(("rows", "columns"), [(100_000, 200), (2, 10_000)])
def test_the_peak_of_a_wide_parquet_file(tmp_path, rows, columns):
    column = pa.array(np.random.default_rng(0).random(rows))
    pq.write_table(pa.table({f"c{i}": column for i in range(columns)}), tmp_path / "a.parquet")
    assert int(run_python(SCRIPTS / "sampled_peak.py", tmp_path / "a.parquet")) < ALLOWED


@pytest.mark.measures
@pytest.mark.parametrize(
    ("name", "start", "unit", "line"),
    [
        ("a.txt", b"ok\n", b"a", 2),
        ("a.jsonl", b'1\n2\n"', b"a", 3),
        ("a.csv", b'a,b,c\n1,2,"3\n', b"1,2,3\n", 2),
        ("b.csv", b"", b"a", 1),
    ],
)
def test_a_giant_record_is_refused_and_the_job_is_not_killed(tmp_path, small_cgroup, name, start, unit, line):
    if os.environ.get("ONECOPY_DIR"):
        pytest.skip("it is about memory, and the data is on a disk")
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(start) + repeated(unit, 900))
    source = """
        import os, pathlib, sys
        pathlib.Path(sys.argv[1], "cgroup.procs").write_text(str(os.getpid()))
        import onecopy
        try:
            onecopy.load(sys.argv[2])
        except onecopy.OneCopyError as error:
            print(error)
    """
    assert f"{name}.gz, line {line}: a very long record" in run_script(tmp_path, source, small_cgroup, path)


@pytest.mark.parametrize(
    ("name", "start"), [("a.txt", "a\nb\n"), ("a.json", '[\n1,\n"'), ("a.csv", 'a,b\n1,2\n3,"')]
)
def test_a_record_past_the_limit_names_its_line(tmp_path, monkeypatch, name, start):
    for module in text, parsing:
        monkeypatch.setattr(module, "LONGEST_RECORD", 8 * MIB)
    (tmp_path / name).write_text(start + "x" * 20 * MIB)
    with pytest.raises(ValueError, match=rf"{name}, line 3: a record of over"):
        load(tmp_path / name)


@pytest.mark.parametrize("cores", [1, 2])
def test_threads_follow_the_cores_and_end_at_an_interrupt(tmp_path, cores):
    if len(os.sched_getaffinity(0)) < cores:
        pytest.skip("it needs more cores")
    (tmp_path / "a.jsonl.gz").write_bytes(repeated(lines(records(1000)), 2000))
    source = """
        import os, signal, sys, threading, onecopy
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[2])])

        def interrupt(*_):
            print(threading.active_count())
            raise KeyboardInterrupt

        signal.signal(signal.SIGVTALRM, interrupt)
        signal.setitimer(signal.ITIMER_VIRTUAL, 1)
        try:
            onecopy.load(sys.argv[1])
        except KeyboardInterrupt:
            print(threading.active_count())
    """
    assert run_script(tmp_path, source, tmp_path / "a.jsonl.gz", cores).split() == [str(cores), "1"]


@pytest.mark.parametrize(
    ("line", "mount", "files", "cores"),
    [
        (
            "0::/job/step",
            "cgroup2 none rw",
            {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"},
            1,
        ),
        (
            "3:cpu,cpuacct:/",
            "cgroup none rw,cpu",
            {"cpu.cfs_quota_us": "1000", "cpu.cfs_period_us": "1000"},
            1,
        ),
        (
            "3:cpu,cpuacct:/",
            "cgroup none rw,cpu",
            {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "1000"},
            None,
        ),
    ],
)
def test_a_quota_limits_the_cores(tmp_path, line, mount, files, cores):
    files = files | {"proc/self/cgroup": line, "proc/self/mountinfo": f"30 1 0:26 / {tmp_path} rw - {mount}"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert usable_cores(tmp_path / "proc/self") == (cores or len(os.sched_getaffinity(0)))


def test_pyarrow_is_imported_only_for_its_formats(tmp_path):
    (tmp_path / "a.json").write_text("[1]")
    source = """
        import sys, onecopy
        assert onecopy.load(sys.argv[1]) == onecopy.share([1])
        assert "pyarrow" not in sys.modules
    """
    run_script(tmp_path, source, tmp_path / "a.json")
