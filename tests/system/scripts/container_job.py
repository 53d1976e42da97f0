"""Prints which build it got and any warnings, and holds the result until its input ends."""

import json
import sys
import uuid
import warnings

import onecopy


def build(folder):
    return [uuid.uuid4().hex] * 100


with warnings.catch_warnings(record=True) as caught:
    rows = onecopy.once(build, sys.argv[1])
print(json.dumps([rows[0], *(str(warning.message) for warning in caught)]), flush=True)
sys.stdin.read()
