"""How long does 2 GB of JSON take to load, at what peak, and how soon does a second process have it?

The records are the cities, repeated. Each way runs in a fresh process: once for its time, and once while its
memory is sampled from outside. The standard library's peak is the kernel's own record of it.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import peaks
from inputs import cities

import onecopy

SIZE, MIB = 2 * 10**9, 1 << 20


def standard(path):
    with open(path, encoding="utf-8") as file:
        return json.load(file) if path.endswith(".json") else [json.loads(line) for line in file]


WAYS = {
    "empty": lambda path: [None],
    "standard": standard,
    "load": onecopy.load,
    "once": lambda path: onecopy.once(onecopy.load, path),
}


def child(way, path):
    started = time.perf_counter()
    rows = WAYS[way](path)
    seconds = time.perf_counter() - started
    time.sleep(0.3)
    size = rows._handle().origin.segment.size if isinstance(rows, onecopy.SharedList) else 0
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    print(
        json.dumps({"seconds": seconds, "size": size, "peak": peak, "check": [len(rows), rows[-1]]}),
        flush=True,
    )
    if way == "standard":
        os._exit(0)  # freeing it all would take long
    if "HOLD" in os.environ:
        sys.stdin.read()


def write(path):
    lines = [json.dumps(city) for city in cities()]
    is_array = path.endswith(".json")
    joint = ", " if is_array else "\n"
    block = joint.join(lines)
    with open(path, "w") as file:
        file.write("[" * is_array + block)
        file.writelines(joint + block for _ in range(SIZE // len(block)))
        file.write("]" * is_array)


def command(way, path):
    return [sys.executable, __file__, way, path]


def attaching(way, path):
    with subprocess.Popen(command(way, path), stdin=-1, stdout=-1, env=os.environ | {"HOLD": "1"}) as holder:
        holder.stdout.readline()
        times = [peaks.run(command(way, path), None)[1]["seconds"] for _ in range(9)]
    return f"{1000 * statistics.median(times):.1f} ms (slowest {1000 * max(times):.1f})"


def main():
    print(
        "| file | standard, s | its peak, MiB | load, s | ratio | result, MiB | peak above the result, MiB |"
    )
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        empty, _ = peaks.run(command("empty", ""), 0.02)
        for path in f"{folder}/rows.json", f"{folder}/rows.jsonl":
            subprocess.run(command("write", path), check=True)
            peak, _ = peaks.run(command("load", path), 0.05)
            plain, shared = (peaks.run(command(way, path), None)[1] for way in ("standard", "load"))
            assert plain["check"] == shared["check"]
            print(
                f"| {os.path.basename(path)}, {os.path.getsize(path) / 1e9:.2f} GB | {plain['seconds']:.1f} "
                f"| {plain['peak'] / MIB:,.0f} | {shared['seconds']:.1f} | "
                f"{shared['seconds'] / plain['seconds']:.2f} "
                f"| {shared['size'] / MIB:,.0f} | {(peak - empty - shared['size']) / MIB:.0f} |",
                flush=True,
            )
        print(
            f"\nAttaching in a fresh process: load {attaching('load', path)}, once {attaching('once', path)}"
        )
        onecopy.save(onecopy.load(path), f"{folder}/saved")
        print(f"Loading the saved file: {attaching('load', f'{folder}/saved')}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["write"]:
        write(sys.argv[2])
    elif sys.argv[1:]:
        child(*sys.argv[1:])
    else:
        main()
