"""Runs import-linter on a copy of the source in which each Cython file is just its imports.

import-linter reads only .py files, so it would miss all that the core imports, and all imports of the core.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

IMPORT = re.compile(r"^\s*(?:from ([\w.]+) c?import (\w*)|c?import ([\w.]+))", re.MULTILINE)

with tempfile.TemporaryDirectory() as folder:
    copy = Path(shutil.copytree("src/onecopy", f"{folder}/onecopy", ignore=shutil.ignore_patterns("*.so")))
    for native in [*copy.rglob("*.pyx"), *copy.rglob("*.pxd")]:
        with native.with_suffix(".py").open("a") as stub:
            for package, name, module in IMPORT.findall(native.read_text()):
                print(f"from {package} import {name or '*'}" if package else f"import {module}", file=stub)
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    sys.exit(subprocess.run(command, env=os.environ | {"PYTHONPATH": folder}).returncode)
