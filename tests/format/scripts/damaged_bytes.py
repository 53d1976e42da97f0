"""Damages each byte of some saved files in turn, and prints the number of failures."""

import sys
import warnings
from pathlib import Path

import numpy as np
from balance import check_balance

import onecopy
from helpers.saved_files import untrusted_values
from onecopy._format.lazy.store import Store

warnings.simplefilter("ignore")

files = []
for value in untrusted_values():
    onecopy.save(value, sys.argv[1])
    files.append(Path(sys.argv[1]).read_bytes())


def sweep():
    failures = 0
    for content in files:
        for at in range(18, min(len(content), 500)):
            try:
                store = Store(content[:at] + b"\x7f" + content[at + 1 :], untrusted=True)
                onecopy.unshare(store.root())
            except Exception:
                failures += 1
    return failures


check_balance(sweep, [np.dtype("f4"), np.dtype("f2"), np.dtype(object), *files])
