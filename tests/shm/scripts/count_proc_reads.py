"""Loads a file, and prints how many of another process's paths in /proc that read."""

import subprocess
import sys

import onecopy

HOLD = "import os, onecopy; x = onecopy.share([1]), [os.dup(0) for _ in range(900)]; input(chr(10))"
with subprocess.Popen([sys.executable, "-c", HOLD], stdin=-1, stdout=-1) as other:
    other.stdout.readline()
    paths, events = [], ("open", "os.listdir", "os.scandir")
    sys.addaudithook(lambda event, args: event in events and paths.append(str(args[0])))
    assert onecopy.load(sys.argv[1]) == [{"a": 1}]
    other.communicate(b"\n")
print(len({path for path in paths if path.startswith(f"/proc/{other.pid}/")}))
