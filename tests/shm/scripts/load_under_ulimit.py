"""Loads a file that exceeds a limit. Arguments: the limit, its field in /proc/self/status, and the file."""

import resource
import sys
from pathlib import Path

import onecopy

name, field, path = sys.argv[1:]
used = int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) << 10
resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (used + (200 << 20),) * 2)
try:
    onecopy.load(path)
except onecopy.OneCopyError as error:
    print(error)
