"""save(), and load() on the files that it writes."""

import datetime
import decimal
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict
from pathlib import Path, PurePosixPath

import numpy as np
import pytest

from helpers.compare import assert_same
from helpers.memory import MIB, stored_bytes
from helpers.optional import optional
from helpers.paths import TESTS
from helpers.processes import run_python, sent
from helpers.sample_data import records
from helpers.saved_files import resealed
from onecopy import OneCopyError, SharedDict, SharedList, SharedSet, load, save, share, unshare
from onecopy._cli.main import main

SCRIPTS = Path(__file__).with_name("scripts")

torch = optional("torch")

PINNED = TESTS / "compatibility" / "stored" / "format-1.onecopy"


def pinned_value():
    return {
        "rows": records(40),
        "numbers": list(range(-50, 300, 7)),
        "scalars": (None, True, -(2**70), 0.1, 1j, "é😀", b"\0", frozenset({1}), np.float16(2)),
        "arrays": [
            np.arange(6, dtype=">i2").reshape(2, 3).T,
            np.array([(1, "a")], [("n", "u1"), ("s", "U2")]),
        ],
        "tensors": [torch.arange(3.0), torch.ones(2, dtype=torch.bfloat16)],
        "standard": [
            datetime.datetime(2024, 1, 5, tzinfo=datetime.timezone.utc),
            decimal.Decimal("1.10"),
            PurePosixPath("a/b"),
            OrderedDict(b=1, a=2),
            Counter("aab"),
            defaultdict(list, a=[1]),
        ],
        "table": {f"key {i}": i for i in range(40)},
        **{(i, "tuple"): i for i in range(3)},
    }


def pinned_form():
    value = pinned_value()
    return value | {name: share(value[name]) for name in ("rows", "numbers", "table")}


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.onecopy"


def sets_by_user():
    """Format 2's file has these beside the rows."""
    return {user: set(range(0, 9 * size, 9)) - {9} for user, size in enumerate([0, 3, 50])}


@pytest.mark.parametrize("exact", [False, True])
def test_a_file_of_format_2_opens_whole(exact):
    loaded = load(PINNED.with_name("format-2.onecopy"), exact=exact)
    assert loaded == {"rows": records(40), "seen": sets_by_user(), "words": frozenset(map(str, range(40)))}
    assert list(loaded["seen"][2]) == list(sets_by_user()[2])
    assert type(loaded["seen"][2]) is (SharedSet if exact else set)


def test_a_file_of_format_1_opens_whole():
    loaded = load(PINNED)
    assert_same(unshare(loaded), pinned_value())
    assert loaded["table"]["key 39"] == 39
    assert loaded[2, "tuple"] == 2
    assert type(loaded["rows"]) is SharedList


@pytest.mark.parametrize("prepare", [lambda value: value, share], ids=["plain", "shared"])
def test_values_come_back_without_trust(path, prepare):
    for value in pinned_value(), records(500), np.arange(10**6), torch.eye(3), "text", None, (), []:
        save(prepare(value), path)
        assert_same(unshare(load(path)), value)


def test_slices_joins_and_views_are_saved_by_value(path):
    volume = share(np.arange(MIB, dtype=np.float32))
    windows = share([{"x": volume[i : i + 50_000]} for i in range(0, 900_000, 1000)])
    rows = share(records(100))
    for value in rows[::-3], rows + rows[:5], {"a": rows, "b": rows}, windows:
        save(value, path)
        assert_same(unshare(load(path)), unshare(value))
    assert path.stat().st_size < 5 * MIB


def test_a_loaded_file_is_mapped_and_travels_as_a_handle(path):
    save({"rows": records(20_000), "x": np.ones(MIB)}, path)
    data = load(path)
    assert type(data) is SharedDict
    assert stored_bytes() == 0
    data["x"][0] = 5
    save("another", path)
    size, arrived = sent(data["rows"])
    assert size < 1024
    assert arrived[-1] == records(20_000)[-1]
    assert load(path) == "another"


def test_saved_files_join_and_convert(tmp_path):
    save(records(50), tmp_path / "rows")
    save({"x": np.arange(4)}, tmp_path / "arrays")
    assert load([tmp_path / "rows"] * 3) == records(50) * 3
    assert_same(load([tmp_path / "arrays"] * 2, dtype=torch.float32)["x"], torch.arange(4.0).repeat(2))


def test_datasets_trees_and_frames_need_trust(path):
    import pandas as pd

    chain = None
    for i in range(3000):
        chain = Holder(number=i, next=chain)
    frame = pd.DataFrame({"name": pd.Series([f"n{i}" for i in range(30_000)], dtype=object), "x": 1.5})
    save(share(Holder(rows=records(5000), chain=chain, frame=frame)), path)
    with pytest.raises(ValueError, match=r"pandas\..*trust=True"):
        load(path)
    loaded = load(path, trust=True)
    assert type(loaded.rows) is SharedList
    assert loaded.rows == records(5000)
    assert loaded.frame.equals(frame)
    assert loaded.chain.next.next.number == 2997
    assert b"onecopy._" not in path.read_bytes()


class Bomb:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_loading_runs_no_code(path, tmp_path, capsys):
    save([Bomb(str(tmp_path / "ran"))], path)
    with pytest.raises(OneCopyError, match="mkdir"):
        load(path)
    assert main(["info", str(path)]) == 0
    assert "trust=True" in capsys.readouterr().out
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-1], "cut short"),
        (lambda content: content[:20], "cut short"),
        (lambda content: b"", "not written by onecopy"),
        (lambda content: content + b"\0", "has grown"),
        (lambda content: content[:8] + b"\x63" + content[9:], "version 99.*Upgrade"),
        (lambda content: content[:20] + b"\xff" + content[21:], "header does not match"),
        (lambda content: content[:900] + b"\xff" + content[901:], "contents do not match"),
    ],
)
def test_a_damaged_file_is_a_clear_error(path, damage, message):
    path.write_bytes(damage(PINNED.read_bytes()))
    with pytest.raises(ValueError, match=rf"data\.onecopy .*{message}"):
        load(path)


@pytest.mark.parametrize("version", [1, 2])
def test_damage_behind_a_right_checksum_never_crashes(tmp_path, version):
    chance, original, refused = (
        random.Random(0),
        PINNED.with_name(f"format-{version}.onecopy").read_bytes(),
        0,
    )
    for number in range(1500):
        content = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(18, len(content))] = chance.choice([0, 1, 255, chance.randrange(256)])
        (path := tmp_path / f"{number}.onecopy").write_bytes(resealed(content))
        try:
            loaded = load(path)
            pickle.dumps(unshare(loaded))
            if isinstance(loaded, dict):
                loaded.get("rows")
        except OneCopyError as error:
            assert path.name in str(error)
            refused += 1
        path.unlink()
    assert refused > 300


def test_a_value_that_cannot_be_saved_leaves_the_earlier_file(path):
    save([1], path)
    path.chmod(0o640)
    with pytest.raises(TypeError, match=r'save data\[1\]\["f"\]'):
        save([0, {"f": lambda: 0}], path)
    assert load(path) == [1]
    assert os.listdir(path.parent) == [path.name]
    (path.parent / "link").symlink_to(path)
    save([2], path.parent / "link")
    assert load(path) == [2]
    assert path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(FileNotFoundError, match="absent"):
        save([1], path.parent / "absent" / "a")
    with pytest.raises(ValueError, match="folder"):
        save([1], path.parent)


@pytest.mark.parametrize("prepare", [list, share])
def test_a_refused_write_leaves_the_earlier_file(path, prepare):
    save([1], path)
    data, limits = prepare(records(50_000)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, limits[1]))
    try:
        with pytest.raises(OSError, match=r"earlier file is unchanged.*data\.onecopy"):
            save(data, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load(path) == [1]
    assert os.listdir(path.parent) == [path.name]


def test_a_full_disk_leaves_the_earlier_file(tmp_path, in_namespace):
    (tmp_path / "disk").mkdir()
    launcher = in_namespace(f"mount -t tmpfs -o size=1m none {tmp_path / 'disk'}")
    assert (
        run_python(SCRIPTS / "save_on_full_disk.py", tmp_path / "disk", launcher=launcher)
        == "True True ['a']\n" * 3
    )


def test_a_kill_leaves_the_earlier_file(path):
    save([1], path)
    with subprocess.Popen(
        [sys.executable, SCRIPTS / "stalled_save.py", path], stdout=subprocess.PIPE
    ) as saver:
        assert saver.stdout.readline()
        saver.send_signal(signal.SIGKILL)
    assert load(path) == [1]
    assert os.listdir(path.parent) == [path.name]


def test_a_record_of_a_slice_still_leads_to_itself(path):
    rows = records(100)
    for row in rows:
        row["me"] = row
    save(share(rows)[:50], path)
    assert all(row["me"] is row for row in load(path))
