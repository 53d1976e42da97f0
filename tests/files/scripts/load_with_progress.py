"""Converts a file, and shows the progress from the start."""

import sys

import onecopy
from onecopy._util import progress

progress._SILENT_START = 0
onecopy.load(sys.argv[1], dtype="f8")
