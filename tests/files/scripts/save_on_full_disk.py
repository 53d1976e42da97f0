"""Saves values that do not fit over an earlier file, and prints what is left."""

import errno
import os
import sys

import onecopy
from helpers.sample_data import records

os.chdir(sys.argv[1])
onecopy.save([1], "a")
for data in records(50_000), dict(enumerate(range(400_000))), list(range(10**6)):
    try:
        onecopy.save(data, "a")
    except OSError as error:
        print(error.errno == errno.ENOSPC, onecopy.load("a") == [1], os.listdir())
