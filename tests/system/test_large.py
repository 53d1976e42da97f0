"""Results above 4 GiB, where a 32-bit offset would wrap."""

import numpy as np
import pytest

from helpers.processes import sent
from onecopy import load, once, save

pytestmark = [pytest.mark.large, pytest.mark.timeout(900)]


def test_an_array(tmp_path):
    count = 1_200_000_000
    on_disk = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (count,))
    on_disk[[0, 2**30, -1]] = 1, 2, 3
    array = load(tmp_path / "a.npy", dtype=np.float32)
    for seen in array, load(tmp_path / "a.npy", dtype=np.float32), sent(array)[1]:
        assert seen.nbytes > 2**32
        assert seen[[0, 2**30, -2, -1]].tolist() == [1, 2, 0, 3]


def test_records(tmp_path):
    count, padding = 440_000, "x" * 10_000
    with (tmp_path / "a.json").open("w") as file:
        file.write("{")
        file.writelines(f'"key {i}": {{"id": {i}, "text": "{i}{padding}"}},' for i in range(count))
        file.write('"last": null}')
    table = once(load, tmp_path / "a.json")
    (tmp_path / "a.json").unlink()
    save(table, tmp_path / "saved")
    assert (tmp_path / "saved").stat().st_size > 2**32
    for seen in table, sent(table)[1], load(tmp_path / "saved"):
        for i in 0, count - 1:
            assert seen[f"key {i}"] == {"id": i, "text": f"{i}{padding}"}
    (tmp_path / "saved").unlink()
