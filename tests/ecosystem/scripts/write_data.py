"""Generates the files of one case: write_data.py CASE."""

import shutil
import sys

import numpy as np
from ecosystem.cases import CASES

if __name__ == "__main__":
    case = CASES[sys.argv[1]]
    shutil.rmtree(case.folder, ignore_errors=True)
    case.folder.mkdir(parents=True)
    case.write(case.folder, np.random.default_rng(0))
    (case.folder / ".complete").touch()
