"""A rank that meets the others, reports what it got, and holds that until its input ends."""

import ctypes
import json
import os
import sys
import time

import onecopy

PR_SET_DUMPABLE = 4


def build(folder):
    time.sleep(0.5)
    return [os.getpid()] * 5000


if __name__ == "__main__":
    if os.environ.get("UNDUMPABLE"):
        ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
    folder = sys.argv[1]
    rows, loaded = onecopy.once(build, folder), onecopy.load(f"{folder}/rows.jsonl")
    cache = onecopy.Cache(1 << 20, name=folder)
    cache[os.getpid()] = None
    print(json.dumps([rows[0], loaded._handle().origin.segment.name, len(cache)]), flush=True)
    sys.stdin.read()
