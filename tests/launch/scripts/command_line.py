"""Changes directory, and prints the command line by which onecopy knows this job."""

import os

from onecopy._launch.command_line import command_line

os.chdir("/")
print(*command_line())
