"""How fast is load() beside the best readers, at what peak, and how soon does a second process have it?

Each reading runs in a fresh process, after that of a small file has imported what it needs. The peers make no
shared copy, and all but orjson no Python objects either. Arguments choose sections, such as `formats shapes`.
"""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import peaks
from inputs import chats, cities, coco_like

import onecopy

MIB = 1 << 20
INPUTS = {"cities": cities, "chats": chats, "COCO-like": coco_like}
PEERS = {
    "csv": ["pandas", "pyarrow.csv"],
    "jsonl": ["pyarrow.json"],
    "json": ["polars", "orjson"],
    "parquet": ["pyarrow.parquet"],
}
READERS = {
    "load": onecopy.load,
    "once": lambda path: onecopy.once(onecopy.load, path),
    "pandas": lambda path: import_module("pandas").read_csv(path),
    "pyarrow.csv": lambda path: (arrow := import_module("pyarrow.csv")).read_csv(
        path, parse_options=arrow.ParseOptions(newlines_in_values=True)
    ),
    "pyarrow.json": lambda path: import_module("pyarrow.json").read_json(path),
    "polars": lambda path: import_module("polars").read_json(path),
    "orjson": lambda path: import_module("orjson").loads(Path(path).read_bytes()),
    "pyarrow.parquet": lambda path: import_module("pyarrow.parquet").read_table(path),
    "numpy": lambda path: dict(np.load(path)),
}


def status(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) << 10


def child(reader, path):
    if os.path.exists(small := Path(path).with_stem("small")):
        READERS[reader](str(small))
    time.sleep(0.3)  # OpenBLAS's threads spin for a while after NumPy's import
    before, started = status("VmRSS"), time.perf_counter()
    rows = READERS[reader](path)
    seconds = time.perf_counter() - started
    # The result is written to its file, and so is no part of this process's memory.
    print(json.dumps({"seconds": seconds, "peak": status("VmHWM") - before, "rows": len(rows)}), flush=True)
    if "HOLD" in os.environ:
        sys.stdin.read()
    os._exit(0)  # freeing a peer's objects would take long


def command(reader, path):
    return [sys.executable, __file__, "child", reader, path]


def measure(path, peers=(), rounds=5):
    """Cells for the median seconds of load(), its ratio to each peer, and its highest peak."""
    runs = [[peaks.run(command(name, path), None)[1] for name in ("load", *peers)] for _ in range(rounds)]
    assert len({run["rows"] for turn in runs for run in turn}) == 1
    own, *others = (statistics.median(run["seconds"] for run in column) for column in zip(*runs, strict=True))
    ratios = ", ".join(f"{own / seconds:.2f}x {name}" for name, seconds in zip(peers, others, strict=True))
    return f"{own:.3f} | {ratios} | {max(turn[0]['peak'] for turn in runs) / MIB:.0f}"


def write(path, rows, times=1):
    """In a CSV file, a nested value is its JSON."""
    if path.suffix == ".parquet":
        table = import_module("pyarrow").Table.from_pylist(rows)
        with import_module("pyarrow.parquet").ParquetWriter(path, table.schema) as writer:
            for _ in range(times):
                writer.write_table(table)
        return

    def text(value):
        return json.dumps(value, ensure_ascii=False)

    with open(path, "w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            cells = [
                [text(cell) if isinstance(cell, list) else cell for cell in row.values()] for row in rows
            ]
            csv.writer(file).writerows([rows[0], *cells * times])
        elif path.suffix == ".json":
            file.write(f"[{', '.join([text(rows)[1:-1]] * times)}]")
        else:
            file.writelines(["".join(text(row) + "\n" for row in rows)] * times)


def formats(folder):
    print("| File | Input | MB | `load`, s | Against | Peak, MiB | 10 times: s | Against | Peak, MiB |")
    print("|---" * 9 + "|")
    inputs = {name: make() for name, make in INPUTS.items()}
    for format, peers in PEERS.items():
        for name, rows in inputs.items():
            write(folder / f"small.{format}", rows[:50])
            write(path := folder / f"rows.{format}", rows)
            size, small = path.stat().st_size, measure(path, peers)
            write(path, rows, 10)
            print(
                f"| {format} | {name} | {size / 1e6:.0f} | {small} | {measure(path, peers, 3)} |", flush=True
            )
            path.unlink()


def shapes(folder):
    print("| File | `load`, s | Against | Peak, MiB |\n|---|---|---|---|")
    rng = np.random.default_rng(0)
    write(folder / "small.csv", [{"a": 1.5}])
    for columns in 200, 2000, 20_000:
        names = [f"gene{i}" for i in range(columns)]
        rows = [
            dict(zip(names, values, strict=True)) for values in rng.random((100, columns)).round(4).tolist()
        ]
        write(path := folder / "wide.csv", rows, 5)
        print(f"| CSV, 500 rows of {columns:,} columns | {measure(path, ['pandas'])} |", flush=True)
    np.savez(folder / "small.npz", x=np.zeros(3))
    for members, size in (1000, 100), (10_000, 100), (1000, 25_000):
        np.savez(path := folder / "many.npz", *rng.random((members, size), np.float32))
        print(f"| `.npz`, {members:,} arrays of {size:,} floats | {measure(path, ['numpy'])} |", flush=True)


def attaching(folder):
    def milliseconds(reader, path):
        holding = os.environ | {"HOLD": "1"}
        with subprocess.Popen(command(reader, path), stdin=-1, stdout=-1, env=holding) as holder:
            holder.stdout.readline()
            times = [peaks.run(command(reader, path), None)[1]["seconds"] for _ in range(9)]
        return f"{1000 * statistics.median(times):.1f} ms"

    write(path := folder / "rows.jsonl", cities(), 10)
    print(
        f"Attaching in a fresh process: load {milliseconds('load', path)}, once {milliseconds('once', path)}"
    )
    onecopy.save(onecopy.load(path), folder / "saved")
    print(f"Loading the saved file: {milliseconds('load', folder / 'saved')}")


def main(*names):
    for section in formats, shapes, attaching:
        if section.__name__ in names or not names:
            with tempfile.TemporaryDirectory() as folder:
                section(Path(folder))
            print()


if __name__ == "__main__":
    child(*sys.argv[2:]) if sys.argv[1:2] == ["child"] else main(*sys.argv[1:])
