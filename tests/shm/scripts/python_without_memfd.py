"""Takes memfd and its like out of the standard library, and prints whether onecopy still uses it."""

import fcntl
import os

for module in os, fcntl:  # as in conda's Python
    for name in dir(module):
        if any(word in name for word in ("memfd", "MFD_", "SEAL", "pidfd")):
            delattr(module, name)
import onecopy  # noqa: E402
from helpers.memory import held  # noqa: E402
from helpers.sample_data import records  # noqa: E402

rows = onecopy.once_as("rows", records, 3000)
print(rows == onecopy.once_as("rows", records, 3000), {"/memfd:" in entry for entry in held()})
