"""Changes directory, and prints the command line by which onecopy knows this job."""

import os

from onecopy import _launch

os.chdir("/")
print(*_launch.command_line())
