"""Shares each case as one rank, checks its values, prints the files that it lies on, and holds them."""

import json
import sys

import numpy as np

import onecopy
from helpers.memory import stored_files
from helpers.rank_data import CASES, Holder, Joined


def are_equal(shared, plain):
    if type(plain) in (Holder, Joined):
        return all(are_equal(vars(shared)[name], value) for name, value in vars(plain).items())
    if type(plain) is dict and len(plain) < 5:
        return all(are_equal(shared[key], value) for key, value in plain.items())
    if type(plain) is list and plain and type(plain[0]) in (np.ndarray, Holder):
        return len(shared) == len(plain) and all(map(are_equal, shared, plain))
    return np.array_equal(shared, plain) if type(plain) is np.ndarray else shared == plain


rank, exact = int(sys.argv[1]), sys.argv[2] == "True"
kept, report = [], {}
for name, make in CASES.items():
    data, before = make(rank), stored_files()
    example = data.rows[rank] if name in ("rows", "indexes", "shuffled_shard") else None
    kept.append(data := onecopy.share(data, exact=exact))
    assert are_equal(data, make(rank)), name
    assert not exact or example is None or example is data.rows[rank]
    report[name] = dict(file for fd, file in stored_files().items() if fd not in before)
print(json.dumps(report), flush=True)
sys.stdin.read()
