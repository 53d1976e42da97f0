"""load() on pickles, HDF5 files and .npz archives."""

import gzip
import pickle
import zipfile

import h5py
import numpy as np
import pytest

from helpers.compare import assert_same
from onecopy import OneCopyError, SharedList, load, unshare


def test_a_pickle_needs_trust(tmp_path):
    data = {"rows": [{"id": i, "box": np.arange(4) + i} for i in range(3000)], "names": {"a", "b"}}
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(data))
    (tmp_path / "a.pickle.gz").write_bytes(gzip.compress(pickle.dumps(data)))
    with pytest.raises(OneCopyError, match=r"a\.pkl is a pickle.*trust=True"):
        load(tmp_path / "a.pkl")
    for name in "a.pkl", "a.pickle.gz":
        loaded = load(tmp_path / name, trust=True)
        assert type(loaded["rows"]) is SharedList
        assert_same(unshare(loaded), data)


def test_an_exact_pickle_keeps_its_common_objects(tmp_path):
    common = [1]
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([{"tags": common} for _ in range(3000)]))
    rows = load(tmp_path / "a.pkl", trust=True, exact=True)
    rows[0]["tags"].append(2)
    assert rows[2999]["tags"] == [1, 2]


def test_pickles_that_need_a_word(tmp_path):
    files = {
        "encoding=": b"\x80\x02]U\x04caf\xe9a.",
        "more follows": 2 * pickle.dumps([1]),
        "Copy it": b"\x80\x04]",
    }
    for number, (message, content) in enumerate(files.items()):
        (tmp_path / f"{number}.pkl").write_bytes(content)
        with pytest.raises(ValueError, match=rf"{number}\.pkl: .*{message}"):
            load(tmp_path / f"{number}.pkl", trust=True)
    assert load(tmp_path / "0.pkl", trust=True, encoding="latin1") == ["café"]


def test_hdf5_is_a_dict_of_what_h5py_gives(tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (700, 100, 100), np.uint8)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images", data=images, chunks=(7, 50, 100), compression="lzf")
        file["train/y"] = np.arange(5, dtype=">i4")
        file["train/ok"] = np.array([True, False])
        file["names"], file["codes"] = ["é", "b"], np.array([b"ab", b"c"])
        file["table"] = np.array([(1, 2.5)], [("a", "i2"), ("b", "f8")])
        file["none"], file["scalar"], file["link"] = np.zeros((0, 3)), 2.5, h5py.SoftLink("/train/y")
        file["ragged"] = np.array([np.arange(2), np.arange(3)], h5py.vlen_dtype("i8"))

    def plain(group):
        return {
            name: plain(item) if isinstance(item, h5py.Group) else item[()] for name, item in group.items()
        }

    with h5py.File(tmp_path / "a.h5") as file:
        assert_same(unshare(load(tmp_path / "a.h5")), plain(file))


def test_hdf5_files_are_joined_and_converted(tmp_path):
    for i in range(2):
        with h5py.File(tmp_path / f"{i}.hdf5", "w") as file:
            file["x"], file["names"] = np.full((2, 3), i), [["a", "b"], [str(i), ""]]
    data = load(tmp_path, dtype="f4")
    assert_same(data["x"], np.repeat(np.float32([0, 1]), 6).reshape(4, 3))
    assert data["names"].astype(str).tolist() == [["a", "b"], ["0", ""], ["a", "b"], ["1", ""]]
    assert data["names"][3, 0] == b"1"


def test_an_array_that_follows_the_first_is_not_lost_silently(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, [1])
        np.save(file, [2])
    for dtype in None, "f4":
        with pytest.warns(UserWarning, match="another array follows"):
            assert load(tmp_path / "a.npy", dtype=dtype).tolist() == [1]


def test_hdf5_files_that_are_refused(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = h5py.ExternalLink("other.h5", "/x")
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["g/up"] = file
    (tmp_path / "c.h5").write_bytes((tmp_path / "b.h5").read_bytes()[:-99])
    for name, cause in {
        "a": "/x lies in other files",
        "b": "links to a group above",
        "c": "h5py cannot",
    }.items():
        with pytest.raises(ValueError, match=rf"{name}\.h5: .*{cause}"):
            load(tmp_path / f"{name}.h5")


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_an_npz_of_many_members_and_a_note(tmp_path, write):
    write(tmp_path / "a.npz", **{f"clip{i}": np.arange(i, dtype="f4") for i in range(1000)})
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("meta.json", '{"rate": 16000}')
    with np.load(tmp_path / "a.npz") as expected:
        assert_same(unshare(load(tmp_path / "a.npz")), dict(expected))
