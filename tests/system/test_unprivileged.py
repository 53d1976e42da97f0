"""The main features work for a user who is not root, and with nowhere to write."""

import json
import os
import sys
from pathlib import Path

import pytest

from helpers.processes import run_python
from helpers.sample_data import records

SCRIPTS = Path(__file__).with_name("scripts")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records(3000))))
    return tmp_path


def test_as_a_user_without_privileges(folder, in_namespace):
    in_namespace("true")
    launcher = "unshare", "--map-user=1000", "--map-group=1000", sys.executable
    assert (
        run_python(SCRIPTS / "each_feature.py", folder / "rows.jsonl", launcher=launcher)
        == "1000 1 5 1 [10, 35] True\n"
    )


@pytest.mark.memfd
def test_with_nowhere_to_write(folder, in_namespace):
    places = "/tmp", "/var/tmp", os.path.expanduser("~"), os.getcwd()
    locks = " && ".join(
        f"mount --rbind {place} {place} && mount -o remount,bind,ro {place}" for place in places
    )
    launcher = in_namespace(f"{locks} && cd {folder} && unset TMPDIR && ! touch probe 2>&-")
    assert (
        run_python(SCRIPTS / "each_feature.py", folder / "rows.jsonl", launcher=launcher)
        == "0 1 5 1 [10, 35] True\n"
    )
