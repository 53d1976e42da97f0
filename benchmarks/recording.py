"""How much does once() slow a build by recording what it reads?

Each build returns a number, so that sharing takes no time. The figure is the ratio of the least CPU times.
"""

import json
import os
import tempfile
import time
from functools import partial
from pathlib import Path

from onecopy import once

ROUNDS = 5
FILES = 50_000


def parses_json():
    return len(json.loads("[" + ",".join(['{"id": 1, "name": "cat"}'] * 1_000_000) + "]"))


def parse(line):
    number, name = line.split(",")
    return {"id": int(number), "name": name.strip().upper()}


def calls_a_function_for_each_record():
    return len([parse(f"{number},cat") for number in range(500_000)])


def opens_files(folder):
    size = 0
    for name in os.listdir(folder):
        with open(f"{folder}/{name}", "rb") as file:
            size += len(file.read())
    return size


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def main():
    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            Path(folder, str(number)).write_text("x")
        for build, *args in [parses_json], [calls_a_function_for_each_record], [opens_files, folder]:
            works = partial(build, *args), partial(once, build, *args)
            plain, recorded = map(min, zip(*(map(seconds, works) for _ in range(ROUNDS)), strict=True))
            print(f"{build.__name__:34}{plain:6.2f} s {recorded:6.2f} s {recorded / plain:5.1f}x")


if __name__ == "__main__":
    main()
