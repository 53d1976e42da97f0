"""Arrays, tensors and their views."""

import ctypes
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.lib.stride_tricks import sliding_window_view

from helpers.compare import assert_same
from helpers.memory import MIB, held, stored_bytes
from helpers.optional import HAS_TORCH, optional
from helpers.processes import sent
from helpers.record_classes import Holder, Labelled
from onecopy import share, unshare

torch = optional("torch")

DTYPES = [
    *"?bBhHiIlLqQefdgFDG",
    *(">i4", ">f8", "M8[ns]", "m8[D]", "S5", "U3", "V7", "O"),
    np.dtype([("a", "i1"), ("b", "f8", (2,)), ("c", "U2")]),
    np.dtype([("a", "i1"), ("b", "f8")], align=True),
    np.dtype([("a", "i4"), ("b", "O")]),
    np.dtype("f4", metadata={"unit": "m"}),
    *([np.dtypes.StringDType()] if hasattr(np.dtypes, "StringDType") else []),
]
TORCH_DTYPES = sorted(
    {
        d
        for d in (vars(torch).values() if HAS_TORCH else ())
        if isinstance(d, torch.dtype) and "qu" not in str(d) and "qi" not in str(d)
    },
    key=str,
)


class Marked(torch.Tensor if HAS_TORCH else object):
    pass


def filled(dtype, shape):
    numbers = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 100
    return numbers.astype("S7").view(dtype) if np.dtype(dtype) == "V7" else numbers.astype(dtype)


@pytest.mark.filterwarnings("ignore:share")  # about the structured array that holds objects
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(1,), (0,), (3, 0), (2, 3), (300, 300)])
def test_every_numpy_dtype(dtype, shape):
    array = filled(dtype, shape)
    assert_same(np.asarray(share(array)), array)
    assert_same(unshare(share(array)), array)
    if array.size:  # an empty one is in no shared memory, and travels as any array does
        assert_same(np.asarray(sent(share(array))[1]), array)
    assert_same(unshare(share([array, 1]))[0], array)
    assert share(array).dtype.metadata == array.dtype.metadata


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_every_torch_dtype(dtype):
    raw = torch.arange(6 * 16 * dtype.itemsize).remainder(2).to(torch.uint8)
    tensor = raw.view(dtype).view(6, 16)
    length, arrived = sent(share(tensor))
    assert length < 1024
    for got in (share(tensor), share([tensor])[0], unshare(share(tensor)), arrived):
        assert (type(got), got.dtype, got.shape) == (torch.Tensor, dtype, (6, 16))
        assert torch.equal(got.view(torch.uint8).flatten(), raw)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.tensor(1.5),
        lambda: torch.empty(0, 3),
        lambda: torch.ones(3, requires_grad=True),
        lambda: torch.nn.Parameter(torch.ones(3)),
        lambda: torch.tensor([1 + 2j]).conj(),
        lambda: torch.tensor([1 + 2j]).conj().imag,
        lambda: torch.arange(6.0).as_subclass(Marked),
        lambda: torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
    ],
)
def test_special_tensors(make):
    tensor = make()
    for got in (share(tensor), share([tensor])[0], sent(share(tensor))[1], unshare(share(tensor))):
        assert_same(got, tensor)


@pytest.mark.filterwarnings("ignore")
def test_sparse_quantized_and_meta_tensors_in_records():
    dense = torch.eye(4)
    quantized = torch.quantize_per_tensor(dense, 0.5, 1, torch.quint8)
    got = share([[dense.to_sparse(), dense.to_sparse_csr(), quantized, dense.to("meta")]])[0]
    assert got[0].is_sparse
    assert torch.equal(got[0].to_dense(), dense)
    assert torch.equal(got[1].to_dense(), dense)
    assert got[2].dtype == torch.quint8
    assert torch.equal(got[2].dequantize(), dense)
    assert got[3].is_meta


def test_subclasses_keep_their_class_and_attributes():
    tensor, array = torch.arange(50_000.0).as_subclass(Marked), np.arange(50_000).view(Labelled)
    tensor.unit = array.unit = "m"
    for original in (tensor, array):
        length, arrived = sent(share(original))
        assert length < 1024
        for got in (share(original), share([original])[0], arrived, unshare(share(original))):
            assert_same(got, original)
            assert got.unit == "m"


def test_masked_and_record_arrays():
    masked = np.ma.masked_greater(np.arange(100_000.0), 5)
    length, arrived = sent(share(masked))
    assert length < 2048
    for got in (arrived, share([masked])[0], unshare(share(masked))):
        assert type(got) is np.ma.MaskedArray
        assert got.sum() == 15
    table = share(np.rec.fromarrays([np.arange(9), np.ones(9)], names="a,b"))
    assert table.a[8] == table[8].a == 8


def test_sharing_leaves_the_original_tensor_resizable():
    tensor = torch.zeros(3)
    share([tensor])
    assert tensor.resize_(100).shape == (100,)


def test_ragged_lists():
    arrays = [np.full((i % 7, 3), i, np.float32) for i in range(3000)]
    tensors = [torch.from_numpy(array).clone() for array in arrays]
    assert_same(list(share(arrays)), arrays)
    assert_same(list(share(tensors)), tensors)


@st.composite
def views(draw):
    base = np.arange(12 * 10 * 8, dtype=draw(st.sampled_from(["u2", "f8", "c16"]))).reshape(12, 10, 8)
    made = []
    for _ in range(draw(st.integers(1, 4))):
        view = base.transpose(draw(st.permutations([0, 1, 2])))
        view = np.asarray(view[draw(npst.basic_indices(view.shape, allow_newaxis=True))])
        if draw(st.booleans()):
            view = np.broadcast_to(view, (2, *view.shape))
        if view.ndim and view.shape[-1] > 1 and draw(st.booleans()):
            view = sliding_window_view(view, 2, axis=-1)
        made.append(view)
    return made


@given(views())
def test_any_view_round_trips(made):
    assert_same(list(share(made)), made)
    assert_same(unshare(share(made)), made)
    shared = share(made[0])
    for got in (shared, sent(shared)[1]):
        assert_same(got, made[0])
        assert got.size == 0 or got.flags.writeable == made[0].flags.writeable
        assert got.size <= 1 or [s for s, n in zip(got.strides, got.shape, strict=True) if n > 1] == [
            s for s, n in zip(made[0].strides, got.shape, strict=True) if n > 1
        ]


@given(st.lists(st.tuples(st.integers(0, 1999), st.sampled_from([1, -1, 7, -40])), min_size=1, max_size=5))
def test_sparse_views_are_gathered_correctly(choices):
    base = np.arange(2000 * 300, dtype=np.int64).reshape(300, 2000)
    made = [
        np.broadcast_to(base[::step, column : column + 2].T, (2, min(2, 2000 - column), len(base[::step])))
        for column, step in choices
    ]
    assert_same(list(share(made)), made)
    assert_same(share(made[0]), made[0])


def test_views_keep_their_strides_and_share_one_base():
    volume, series = np.random.default_rng(0).random((64, 64, 64)), torch.arange(500_000.0)
    made = {
        "volume": volume,
        "windows": sliding_window_view(volume, (9, 9, 9)),
        "turned": volume.T,
        "backwards": volume[::-1, :, ::-2],
        "repeated": np.broadcast_to(volume[0], (1000, 64, 64)),
        "corner": volume[:2, 0, 0],
        "as_tensor": torch.from_numpy(volume),
        "unfolded": series.unfold(0, 1000, 3),
        "expanded": series[:9].expand(10**6, 9),
    }
    shared = share(Holder(**made))
    assert stored_bytes() < volume.nbytes + series.nbytes + 20_000
    for holder in (shared, sent(shared)[1], unshare(shared)):
        for name, original in made.items():
            got = getattr(holder, name)
            assert np.asarray(got).strides == np.asarray(original).strides
            assert got.shape == original.shape
            assert np.array_equal(got[-1], original[-1])
        holder.volume[0, 0, 0] = -1
        assert holder.turned[0, 0, 0] == holder.corner[0] == holder.as_tensor[0, 0, 0] == -1
    assert volume[0, 0, 0] != -1


def test_made_up_volume_windows():
    volume = np.random.default_rng(0).standard_normal((25, 43, 73), np.float32)
    windows = sliding_window_view(volume, (8, 8, 8))
    assert np.array_equal(sent(share(windows))[1], windows)


def test_real_volume_windows(real_file):
    volume = np.fromfile(real_file("EMD-3001.map"), np.float32, offset=1184).reshape(25, 43, 73)
    windows = sliding_window_view(volume, (8, 8, 8))
    assert np.array_equal(sent(share(windows))[1], windows)


def test_a_million_windows_store_the_volume_once():
    volume = np.random.default_rng(0).random((136, 136, 136), np.float32)
    grid = sliding_window_view(volume, (37, 37, 37))
    windows = [window for plane in grid for row in plane for window in row]
    shared = share(windows)
    assert len(shared) == 1_000_000
    assert stored_bytes() < volume.nbytes + 32 * len(shared)
    for index in (0, 123_456, -1):
        assert_same(shared[index], windows[index])
    plain = unshare(shared[::50])
    assert np.shares_memory(plain[0], plain[2])
    assert plain[-1].strides == windows[0].strides
    assert_same(plain[-1], windows[-50])


def test_windows_of_a_shared_volume_refer_to_it():
    volume = share(np.arange(MIB, dtype=np.float64))
    volume[0] = -1
    windows = share([volume[i : i + 5000] for i in range(0, MIB - 5000, 1000)])
    assert stored_bytes() < volume.nbytes + MIB // 4
    for got in (windows, sent(windows)[1], unshare(windows)):
        assert got[0][:2].tolist() == [-1, 1]
        assert got[500][0] == 500_000


@pytest.mark.parametrize("wrap", [np.asarray, lambda array: torch.from_numpy(array)])
@pytest.mark.parametrize("cut", [np.s_[100:103], np.s_[:, 7], np.s_[::100, ::100]])
def test_a_small_slice_stores_only_itself(wrap, cut):
    part = wrap(np.arange(4000 * 2000).reshape(4000, 2000))[cut]
    shared = share(Holder(part=part)).part, share([part])
    assert stored_bytes() < 120_000
    assert_same(shared[0], part)
    assert_same(shared[1][0], part)


def test_an_array_reached_twice_is_stored_once():
    array = np.arange(MIB)
    shared = share([{"a": array, "b": array} for _ in range(50)])
    assert stored_bytes() < array.nbytes + 10_000
    record = shared[49]
    assert record["a"] is record["b"]
    assert record["a"][-1] == MIB - 1


@pytest.mark.parametrize("size", [10, 20_000, MIB])
@pytest.mark.parametrize("wrap", [np.asarray, lambda array: torch.from_numpy(array)])
def test_each_read_has_its_own_array(size, wrap):
    shared = share({"x": wrap(np.ones(size))})
    first, second = shared["x"], shared["x"]
    first *= 2
    assert (first[-1], second[-1], shared["x"][-1]) == (2, 1, 1)


def test_mappings_do_not_grow_with_the_items_kept():
    shared = share({"rows": [np.full(20_000, i) for i in range(300)]})
    array = share(np.arange(200_000).reshape(400, 500))
    kept = [*shared["rows"], *(sent(row)[1] for row in array)]
    assert len(held()) < 80
    assert (kept[299][0], kept[-1][-1]) == (299, 199_999)


def test_slices_of_a_large_record_copy_nothing():
    shared = share([np.full(400_000, i) for i in range(40)])
    batch = [shared[i % 40][i : i + 8] for i in range(512)]
    assert all(sent(part)[0] < 1024 and not part.base.flags.owndata for part in batch[::50])
    batch[0][:] = -1
    assert batch[40].base[0] == shared[0][0] == 0


def test_small_windows_read_from_a_record_are_not_expanded():
    windows = sliding_window_view(np.arange(3000.0), 1500)
    length, arrived = sent(share([windows, np.broadcast_to(np.int8(1), (9000, 9000))])[:].copy())
    assert length < 1024
    assert np.array_equal(arrived[0], windows)
    assert arrived[1][-1, -1] == 1


class TestWrittenArrays:
    def test_arrive_with_the_written_values(self):
        array = share(np.zeros(MIB))
        array[500_000] = 1
        length, arrived = sent(array)
        assert length < 6000
        assert np.array_equal(arrived, array)
        assert sent(arrived)[1][500_000] == 1
        assert sent(array[:1000])[0] < 1024

    def test_written_through_a_tensor(self):
        tensor = share(torch.zeros(1000, 1000))
        tensor.add_(2)
        length, arrived = sent(tensor[:, 3])
        assert length < 6000
        assert arrived.tolist() == [2] * 1000

    def test_a_small_written_view_keeps_its_byte_order(self):
        array = share(np.zeros(MIB, ">f8"))
        array += 1
        assert_same(sent(array[::-9000])[1], array[::-9000])

    def test_windows_of_a_written_volume_are_not_expanded(self):
        volume = share(np.zeros((64, 64, 64), np.float32))
        volume += 3
        windows = sliding_window_view(volume, (30, 30, 30))
        for message in (windows, [window for row in windows[0] for window in row]):
            length, arrived = sent(message)
            assert length < 2 * volume.nbytes
            assert arrived[-1].flat[-1] == 3

    @pytest.mark.measures
    def test_locking_in_place_copies_the_pages_as_the_manual_says(self):
        array = share(np.arange(MIB // 8))
        assert sent(array)[0] < 1024
        assert ctypes.CDLL(None).mlock(ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(MIB)) == 0
        length, arrived = sent(array)
        assert length > MIB
        assert np.array_equal(arrived, array)

    def test_without_pagemap(self, monkeypatch):
        monkeypatch.setattr("onecopy._os.procfs.copied_pages", lambda first, count: None)
        array = share(np.zeros(MIB))
        assert sent(array)[0] < 1024
        array[-1] = 1
        assert sent(array)[1][-1] == 1


class TestLargeObjectArrays:
    @pytest.fixture
    def plain(self):
        array = np.empty((500, 4), object)
        for number in range(array.size):
            array.flat[number] = [f"text {number}", None, number, "x"][number % 4]
        array[0, 0] = np.arange(3)
        return array

    @pytest.mark.parametrize(
        "key",
        [
            np.s_[3, 0],
            np.s_[-1],
            np.s_[5:9],
            np.s_[::-3, 2],
            np.s_[[1, 2], [0, 2]],
            np.arange(500) < 3,
            np.s_[0, 0],
        ],
    )
    def test_index_like_the_array(self, plain, key):
        assert_same(unshare(share(plain)[key]), plain[key])

    def test_behave_like_the_array(self, plain):
        shared = share(plain)
        assert (shared.shape, shared.dtype, len(shared), shared.T.shape) == ((500, 4), object, 500, (4, 500))
        assert (shared[1:, 2] == 6).tolist() == (plain[1:, 2] == 6).tolist()
        assert shared[:, 2].astype(int).sum() == plain[:, 2].sum()
        assert "x" in shared[1:]
        assert shared.item(6) == 6
        assert shared.take([6, 7]).tolist() == [6, "x"]
        assert_same(list(shared), list(plain))
        assert_same(pickle.loads(pickle.dumps(shared)), plain)
        length, arrived = sent(shared)
        assert length < 1024
        assert arrived[499, 0] == "text 1996"

    def test_refuse_writes(self, plain):
        shared = share(plain)[:, 2]
        for statement in ("x[0] = 1", "x += 1", "x.sort()", "x.flat[0] = 1", "x.shape = (1, -1)"):
            with pytest.raises(TypeError, match="keep="):
                exec(statement, {"x": shared})

    def test_are_lazy_inside_a_dict(self):
        paths = np.array([f"path {i}" for i in range(20_000)], object)
        shared = share({"paths": paths})
        assert not isinstance(shared["paths"], np.ndarray)
        assert shared["paths"][-1] == "path 19999"
        assert_same(unshare(shared), {"paths": paths})
