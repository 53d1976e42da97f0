"""load() on NumPy, torch and safetensors files."""

import gzip
import os
import pty
import subprocess
import sys
from collections import OrderedDict
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from helpers.compare import assert_same
from helpers.memory import MIB, stored_bytes
from helpers.optional import HAS_TORCH, optional
from helpers.processes import run_python, sent
from onecopy import OneCopyError, load, share, unshare

SCRIPTS = Path(__file__).with_name("scripts")

torch = optional("torch")
TORCH_DTYPES = [torch.float64, torch.bfloat16, torch.int32] if HAS_TORCH else []

GRID = np.arange(2_400_000, dtype=np.float32).reshape(600, 40, 100) % 1000


def saved(folder, array, name="a.npy"):
    np.save(folder / name, array)
    return folder / name


@pytest.mark.parametrize(
    "array",
    [
        GRID,
        np.asfortranarray(GRID),
        GRID[:3].astype(">f8"),
        np.array(7),
        np.empty((0, 3)),
        np.array(["a", "bcd"]),
        np.array([(1, 2.5)], [("größe→", "i2"), ("b", "f4")]),
        np.array(["2024-01-05"], "M8[D]"),
    ],
    ids=range(8),
)
@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_arrays_come_back_from_npy_npz_and_gzip(tmp_path, array):
    path = saved(tmp_path, array)
    (tmp_path / "a.npy.gz").write_bytes(gzip.compress(path.read_bytes(), 1))
    np.savez(tmp_path / "a.npz", x=array)
    for loaded in load(path), load(tmp_path / "a.npy.gz"), load(tmp_path / "a.npz")["x"]:
        assert_same(loaded, array)


def test_an_npy_larger_than_ram_is_mapped_where_it_lies(tmp_path):
    size = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    on_disk = np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", np.uint8, (size,))
    on_disk[[0, -1]] = 3, 4
    array = load(tmp_path / "sparse.npy")
    assert type(array) is np.ndarray
    assert (array[0], array[-1], stored_bytes()) == (3, 4, 0)
    array[0] = 9
    assert on_disk[0] == 3
    assert load(tmp_path / "sparse.npy", dtype=torch.uint8)[0] == 3
    size, arrived = sent(array[-(1 << 20) :])
    assert size < 1024
    assert arrived[-1] == 4
    (tmp_path / "sparse.npy").unlink()


def test_a_mapped_array_inside_shared_data_stays_in_its_file(tmp_path):
    array = load(saved(tmp_path, GRID))
    rows = share([{"x": row} for row in array])
    assert stored_bytes() < MIB
    assert_same(sent(rows)[1][599]["x"], GRID[599])


@pytest.mark.parametrize("dtype", [np.float16, "int16", float, *TORCH_DTYPES])
def test_dtype_converts(tmp_path, dtype):
    expected = torch.from_numpy(GRID).to(dtype) if dtype in TORCH_DTYPES else GRID.astype(dtype)
    for array in GRID, np.asfortranarray(GRID), GRID.astype(">f4"):
        loaded = load(saved(tmp_path, array), dtype=dtype)
        assert type(loaded) is type(expected)
        assert loaded.dtype == expected.dtype
        assert (loaded == expected).all()


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1e6], "f2"),
        ([np.nan], "i4"),
        ([256], "u1"),
        ([-1], "u8"),
        ([1j], "f4"),
        *([([1e300], torch.bfloat16), ([1e3], torch.float8_e4m3fn)] if HAS_TORCH else []),
    ],
)
def test_a_value_that_does_not_fit_is_an_error(tmp_path, values, dtype):
    with pytest.raises(ValueError, match=r"a\.npy: it holds .*(cannot hold|cannot be converted)"):
        load(saved(tmp_path, np.array(values)), dtype=dtype)


def test_files_join_along_the_first_axis(tmp_path):
    parts = [GRID[:5], GRID[5:5], np.asfortranarray(GRID[5:400]), GRID[400:]]
    paths = [saved(tmp_path, part, f"{i}.npy") for i, part in enumerate(parts)]
    assert_same(load(paths), GRID)
    assert torch.equal(load(paths[::-1], dtype=torch.float64), torch.from_numpy(np.concatenate(parts[::-1])))
    with pytest.raises(ValueError, match=r"odd\.npy: it has shape \(2, 3\)"):
        load([*paths, saved(tmp_path, np.zeros((2, 3)), "odd.npy")])
    with pytest.raises(ValueError, match=r"odd\.npy: it holds float64.*dtype="):
        load([*paths, saved(tmp_path, GRID.astype(float), "odd.npy")])


def test_archives_join_and_convert_by_name(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", x=GRID[:2], y=[1, 2], name=["a", "b"])
    np.savez(tmp_path / "b.npz", y=[3], x=GRID[2:3], name=["long"])
    both = load([tmp_path / "a.npz", tmp_path / "b.npz"], dtype={"x": torch.float16})
    expected = {
        "x": torch.from_numpy(GRID[:3]).half(),
        "y": np.array([1, 2, 3]),
        "name": np.array(["a", "b", "long"]),
    }
    assert_same(unshare(both), expected)
    assert [array.dtype for array in load(tmp_path / "a.npz", dtype="f8").values()] == ["f8", "f8", "U1"]
    with pytest.raises(ValueError, match="names 'z'"):
        load(tmp_path / "a.npz", dtype={"z": "f4"})


@pytest.mark.parametrize("zipped", [True, False])
def test_torch_files(tmp_path, zipped):
    big = torch.from_numpy(GRID)
    data = {
        "weights": OrderedDict(a=big.bfloat16(), b=big.T if big.ndim < 3 else big[0].T),
        "pair": (big[1], 5),
    }
    torch.save(data, tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    loaded = unshare(load(tmp_path / "a.pt"))
    assert torch.equal(loaded["weights"].pop("a"), data["weights"].pop("a"))
    assert_same(loaded, data)
    assert torch.equal(load(tmp_path / "a.pt", dtype=torch.float32)["weights"]["a"], big.bfloat16().float())
    torch.save((big, torch.arange(600)), tmp_path / "pair.pth")
    x, y = load([tmp_path / "pair.pth"] * 2)
    assert torch.equal(x, torch.cat([big, big]))
    assert y[-1] == 599


def test_safetensors(tmp_path):
    from safetensors.torch import save_file

    tensors = {"a": torch.from_numpy(GRID[:2]).bfloat16(), "b": torch.tensor(3), "c": torch.empty(0, 2)}
    save_file(tensors, tmp_path / "a.safetensors")
    assert_same(unshare(load(tmp_path / "a.safetensors")), tensors)
    assert_same(load(tmp_path / "a.safetensors", dtype="f4")["a"], tensors["a"].float().numpy())


def test_pickled_objects_need_trust(tmp_path):
    torch.save({"third": Fraction(1, 3)}, tmp_path / "a.pt")
    path = saved(tmp_path, np.array([Fraction(1, 3)], object))
    for file, key in (path, 0), (tmp_path / "a.pt", "third"):
        trusted = load(file, trust=True)
        with pytest.raises(ValueError, match="trust=True"):
            load(file)
        assert trusted[key] == Fraction(1, 3)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pt", "a.safetensors"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.9])
def test_a_file_that_is_cut_short_is_a_clear_error(tmp_path, name, kept):
    from safetensors.numpy import save_file

    path, array = tmp_path / name, GRID[:2]
    writers = {
        "a.npy": lambda: np.save(path, array),
        "a.npz": lambda: np.savez(path, array),
        "a.pt": lambda: torch.save(torch.tensor(array), path),
        "a.safetensors": lambda: save_file({"a": array}, path),
    }
    writers[name]()
    os.truncate(path, int(path.stat().st_size * kept))
    with pytest.raises(OneCopyError, match=f"{name}: .*Copy it again"):
        load(path)


def test_bad_paths(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.npy"):
        load(tmp_path / "absent.npy")
    os.mkfifo(tmp_path / "pipe.json")
    for path, message in (tmp_path, "folder"), (tmp_path / "pipe.json", "pipe"), ([], "empty"), (3, "int"):
        with pytest.raises(ValueError, match=message):
            load(path)


def test_one_copy_for_each_file_and_options(tmp_path):
    path = saved(tmp_path, GRID)
    (tmp_path / "link.npy").symlink_to(path)
    first, second = load(path, dtype="f8"), load(tmp_path / "link.npy", dtype=np.float64)
    first[0] = -1
    assert stored_bytes() < 1.1 * first.nbytes
    assert second[0, 0, 0] == 0
    np.save(path, GRID + 1)
    assert load(path, dtype="f8")[0, 0, 0] == 1
    assert second[0, 0, 0] == 0


@pytest.mark.measures
@pytest.mark.parametrize("name", ["a.npy", "a.pt"])
def test_conversion_has_no_peak(tmp_path, name):
    data = np.ones(50 * MIB, np.float16)
    np.save(tmp_path / name, data) if name == "a.npy" else torch.save(torch.from_numpy(data), tmp_path / name)
    assert int(run_python(SCRIPTS / "conversion_peak.py", tmp_path / name)) < 40 * MIB


def test_progress_shows_on_a_terminal_only(tmp_path):
    path = saved(tmp_path, GRID, "\x1b[2J.npy")
    command = [sys.executable, SCRIPTS / "load_with_progress.py", path]
    main, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, check=True)
    shown = os.read(main, 4096)
    os.close(main), os.close(terminal)
    assert rb"Loading \x1b[2J.npy [" in shown
    assert b"% of 9.2 MiB" in shown
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_a_torch_whose_weights_only_is_unsafe_needs_trust(tmp_path, monkeypatch):
    torch.save({"x": torch.ones(3)}, tmp_path / "x.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1+cu121"))
    with pytest.raises(ValueError, match=r"not safe in torch 2\.5\.1.*trust=True"):
        load(tmp_path / "x.pt")
    assert load(tmp_path / "x.pt", trust=True)["x"].tolist() == [1, 1, 1]
