"""Each of two ranks checks that usage() sees both."""

import os
import pathlib

import onecopy
from helpers import launched_jobs

launched_jobs.report(), launched_jobs.wait_for(2)
roles = [process.role for process in onecopy.usage().processes]
assert roles.count("rank") == 2, roles
pathlib.Path(f"reports/{os.getpid()}.seen").touch()
launched_jobs.wait_for(2, "*.seen")
