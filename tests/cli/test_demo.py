"""`onecopy demo`, and the measuring behind it."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from helpers.sample_data import records
from onecopy._cli.demo.job import InputError, records_in
from onecopy._cli.demo.runner import Trial, measure


def demo(*arguments):
    command = [sys.executable, "-m", "onecopy", "demo", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "200"})


def cells(output, label):
    (row,) = [line for line in output.splitlines() if label in line]
    return re.findall(r"[\da-f][\da-f,.]*", row.partition(label)[2])


@pytest.mark.measures
def test_on_the_real_cities():
    done = demo("--workers", 2, "--epochs", 1)
    assert done.returncode == 0, done.stderr
    plain, shared = (float(cell.replace(",", "")) for cell in cells(done.stdout, "memory for the data"))
    assert plain > 400
    assert 20 < shared < 70
    assert len(set(cells(done.stdout, "checksum of all batches"))) == 1
    assert "GeoNames" in done.stdout
    lines = done.stdout.splitlines()
    (at,) = (number for number, line in enumerate(lines) if line.startswith("$ python "))
    assert lines[at + 1] == lines[at].replace("$ python", "$ onecopy run")
    assert lines[at + 2].startswith("onecopy")
    assert "records" in lines[at + 2]


def test_the_command_that_is_shown_runs_and_never_imports_onecopy(tmp_path):
    (path := tmp_path / "my data.json").write_text(json.dumps(records(300)))
    shown = demo(path, "--workers", 1, "--epochs", 1).stdout
    _, _, *words = shlex.split(next(line for line in shown.splitlines() if line.startswith("$ python ")))
    command = [sys.executable, "-X", "importtime", *words]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    checksum = json.loads(done.stdout.splitlines()[-1])["checksum"]
    assert cells(shown, "checksum of all batches") == [f"{checksum:08x}"] * 2
    assert "onecopy" not in done.stderr


def test_the_benchmarks_can_convert_the_records(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(records(300)))
    plain, shared = (measure(Trial(str(path), store=store, workers=1)) for store in (None, "onecopy:share"))
    assert plain.checksum == shared.checksum
    assert plain.store_seconds == 0 < shared.store_seconds


def test_on_a_users_file_whose_names_stay_text(tmp_path):
    path = tmp_path / "[bold]\x1b[2J.json"
    path.write_text(json.dumps({"info": {}, "[red]\x1b[0m": records(300)}))
    done = demo(path, "--workers", 1, "--epochs", 1, "--start-method", "spawn")
    assert r'[bold]\x1b[2J.json["[red]\x1b[0m"]: 300 records' in done.stdout
    assert "\x1b" not in done.stdout


def test_a_broken_file_is_one_clear_line(tmp_path):
    (tmp_path / "a.json").write_text('[1,\n{"a": }]')
    done = demo(tmp_path / "a.json")
    assert done.returncode == 1
    assert "a.json, line 2, column 7" in done.stderr
    assert "Traceback" not in done.stderr
    assert "1 or more" in demo("--workers", 0).stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        '[{"é": 1}, {"é": 2}]',
        '{"é": 1}\r\n\r\n{"é": 2}\r\n',
        '{"é": 1}\r{"é": 2}',
        '{"a": {"é": 1}, "b": {"é": 2}}',
    ],
)
def test_files_as_people_save_them(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert records_in(tmp_path / "a")[0] == [{"é": 1}, {"é": 2}]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (None, "No such file"),
        (b"", "line 1"),
        (b"[]", "no records"),
        (b"3", "no records"),
        (b'[1,\n"caf\xe9"]', "line 2.*Save it as UTF-8"),
        (b'{"a": 1}\n{"a": 2}\n{"a": \n', "line 3"),
        (b"[" * 100_000, "cannot read it"),
    ],
    ids=range(7),
)
def test_bad_files(tmp_path, content, expected):
    if content is not None:
        (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=expected):
        records_in(tmp_path / "a")
