"""share() on SciPy's sparse formats that are made of Python objects."""

import copy
import pickle

import numpy as np
import pytest
from scipy import sparse

from helpers.compare import assert_same
from helpers.processes import sent
from helpers.record_classes import Holder
from onecopy import load, once, once_as, save, share, unshare, verify
from onecopy.errors import LeftPrivateWarning, ReadOnlyError

pytestmark = pytest.mark.filterwarnings("error:share")
both_modes = pytest.mark.parametrize("exact", [False, True])
formats = pytest.mark.parametrize(
    "cls", [sparse.dok_matrix, sparse.dok_array, sparse.lil_matrix, sparse.lil_array]
)
ROWS, COLUMNS = 1500, 40


def matrix(cls):
    dense = np.random.default_rng(0).integers(-30, 4, (ROWS, COLUMNS)).clip(0)
    return cls(sparse.coo_matrix(dense.astype(np.float32) / 3))


def contents(value):
    return (type(value), value.nnz, value.toarray()) if sparse.issparse(value) else value


def resized(value, *shape):
    value.resize(*shape)
    return value


READS = [
    lambda m: m,
    lambda m: [m[i, j] for i in (0, 7, -1) for j in range(-COLUMNS, COLUMNS)],
    lambda m: m[np.int64(7), np.int32(3)],
    lambda m: m[[7]],
    lambda m: m[5:1400:3, 2:30],
    lambda m: m[::-1, [3]],
    lambda m: m[[9, 2, -1, 9]],
    lambda m: m[[1, -2, 1], [4, 5, 6]],
    lambda m: m[np.array([[3], [8]]), np.arange(COLUMNS)],
    lambda m: m[np.arange(ROWS) % 7 == 0],
    lambda m: m[:0],
    lambda m: (m.nnz, m.count_nonzero(), m.sum(), m.sum(axis=0), m.nonzero()),
    lambda m: m.tocsr(),
    lambda m: m.tocoo(),
    lambda m: m.todok(),
    lambda m: m.tolil(),
    lambda m: m.T,
    lambda m: m + m,
    lambda m: m * 2,
    lambda m: m @ np.arange(COLUMNS),
    lambda m: m.astype(np.float64),
    lambda m: m.reshape(ROWS * 2, COLUMNS // 2),
    lambda m: resized(m.copy(), 9, 9),
    copy.deepcopy,
    lambda m: type(m)(m),
    lambda m: sparse.vstack([m, m]),
    lambda m: pickle.loads(pickle.dumps(m)),
    lambda m: sent(m)[1],
    unshare,
]


@pytest.mark.guards("Patch.SCIPY_LIL_ROUTINES")
@both_modes
@formats
def test_reads_give_the_same_values(cls, exact):
    shared, plain = share(Holder(matrix=matrix(cls)), exact=exact).matrix, matrix(cls)
    for read in READS:
        assert_same(contents(read(shared)), contents(read(plain)))


@pytest.mark.guards("Probe.SCIPY_DOK_ENTRIES")
@both_modes
@formats
def test_a_matrix_travels_as_a_handle(cls, exact):
    large = cls(sparse.random(20_000, 50, 0.02, random_state=np.random.default_rng(0)))
    assert sent(share(large, exact=exact))[0] < 3000


@both_modes
def test_a_dok_is_still_a_mapping(exact):
    shared, plain = share(matrix(sparse.dok_matrix), exact=exact), matrix(sparse.dok_matrix)
    assert_same(list(shared.items()), list(plain.items()))
    assert [(7, j) in shared for j in range(COLUMNS)] == [(7, j) in plain for j in range(COLUMNS)]
    assert_same([shared.get((7, j)) for j in range(COLUMNS)], [plain.get((7, j)) for j in range(COLUMNS)])


@both_modes
def test_a_lil_still_has_its_rows(exact):
    shared, plain = share(matrix(sparse.lil_matrix), exact=exact), matrix(sparse.lil_matrix)
    assert isinstance(shared.rows, np.ndarray)
    assert_same(list(shared.rows), list(plain.rows))
    assert_same(shared.data[[3, 5]], plain.data[[3, 5]])
    assert type(unshare(shared).rows) is np.ndarray


@both_modes
@formats
def test_an_index_out_of_range_raises(cls, exact):
    shared = share(matrix(cls), exact=exact)
    for index in ((ROWS, 0), (-ROWS - 1, 0), (0, COLUMNS)):
        with pytest.raises(IndexError):
            shared[index]


def assign(key, value):
    return lambda m: m.__setitem__(key, value)


WRITES = [
    assign((7, 3), 9),
    assign((-1, -1), 9),
    assign((slice(2, 9), slice(None)), 0),
    assign(([4, -2, 4], [1, 2, 3]), [5, 6, 7]),
    lambda m: m.setdiag(2),
    lambda m: m.__imul__(2),
    lambda m: m.__itruediv__(2),
    lambda m: m.resize(1200, 20),
    lambda m: m.resize(1600, 50),
]


@both_modes
@formats
@pytest.mark.parametrize("write", WRITES)
def test_writes_stick(cls, write, exact):
    shared, plain = share(matrix(cls), exact=exact), matrix(cls)
    earlier = copy.deepcopy(shared)
    write(shared)
    write(plain)
    for view in (shared, sent(shared)[1], unshare(shared)):
        assert_same(contents(view), contents(plain))
    assert_same(contents(earlier), contents(matrix(cls)))


@both_modes
def test_a_lil_s_rows_can_be_edited(exact):
    shared, plain = share(matrix(sparse.lil_matrix), exact=exact), matrix(sparse.lil_matrix)
    for each in (shared, plain):
        each.rows[3], each.data[3] = [1, 2], [5.0, 6.0]
        each.rows[8:10], each.data[8:10] = each.rows[:2], each.data[:2]
        each.getrowview(5)[0, 6] = 9
    assert_same(contents(shared), contents(plain))


@both_modes
def test_a_lil_can_be_added_to_in_place(exact):
    shared = share(matrix(sparse.lil_matrix), exact=exact)
    shared += matrix(sparse.lil_matrix)
    assert_same(contents(shared), contents(matrix(sparse.lil_matrix) * 2))


@both_modes
def test_equal_rows_stay_independent(exact):
    dense = np.zeros((3000, 8))
    dense[::2] = 1
    shared = share(sparse.lil_matrix(dense), exact=exact)
    for each in (shared, dense):
        each[4, 2] = each[5, 2] = 9
    assert_same(shared.toarray(), dense)


@both_modes
def test_very_long_rows_are_read_and_written(exact):
    plain = sparse.lil_matrix(np.arange(1, 1 + 3 * 20_000.0).reshape(3, -1))
    shared = share(plain.copy(), exact=exact)
    for each in (shared, plain):
        each[1, 5] = 0
        each[[0, 2], [7, 8]] = -1
    assert_same(contents(shared), contents(plain))
    assert shared[2, 8] == -1


def swap(holder, value):
    was, holder.matrix[7, 3] = holder.matrix[7, 3], value
    return was, holder.matrix[7, 3]


@formats
def test_a_write_reaches_later_workers_and_theirs_stay_private(cls, context):
    holder = share(Holder(matrix=matrix(cls)))
    holder.matrix[7, 3] = 9
    with context.Pool(1) as pool:
        assert pool.apply(swap, (holder, 11)) == (9, 11)
    assert holder.matrix[7, 3] == 9


@formats
def test_each_result_of_once_has_its_own_writes(cls):
    first, second = (once_as("ratings", Ratings, cls) for _ in range(2))
    first.matrix[7, 3] = 9
    assert sent(first)[1].matrix[7, 3] == 9
    assert_same(contents(second.matrix), contents(matrix(cls)))


@formats
def test_the_collections_beside_it_stay_read_only(cls):
    holder = share(Holder(matrix=matrix(cls), names=list(map(str, range(2000)))))
    holder.matrix[7, 3] = 9
    with pytest.raises(ReadOnlyError):
        holder.names[0] = "x"


@both_modes
@formats
def test_a_later_share_keeps_the_writes(cls, exact):
    holder = share(Holder(matrix=matrix(cls), names=list(map(str, range(2000)))))
    holder.matrix[7, 3] = 9
    share(holder, exact=exact).matrix[8, 3] = 11
    assert holder.matrix.tocsr()[7:9, [3]].toarray().tolist() == [[9], [11]]


@both_modes
@pytest.mark.parametrize("cls", [sparse.dok_matrix, sparse.dok_array])
def test_an_unpickled_dok_moves_without_the_stale_entries_in_its_base(cls, exact):
    loaded, plain = pickle.loads(pickle.dumps(matrix(cls))), matrix(cls)
    for each in (loaded, plain):
        each[:9] = 0
        each[7, 3] = 9
    shared = share(loaded, exact=exact)
    assert sent(shared)[0] < 3000
    assert dict.__len__(shared) == 0
    for read in READS:
        assert_same(contents(read(shared)), contents(read(plain)))


@formats
def test_a_second_exact_share_keeps_the_writes(cls):
    holder, plain = share(Holder(matrix=matrix(cls)), exact=True), matrix(cls)
    for each in (holder.matrix, plain):
        each[np.arange(ROWS), np.arange(ROWS) % COLUMNS] = 9
    del each
    assert_same(contents(share(holder, exact=True).matrix), contents(plain))


def total(value):
    return [float(value.sum())]


@both_modes
@formats
def test_a_shared_matrix_can_be_an_argument_of_once(cls, exact):
    assert list(once(total, share(matrix(cls), exact=exact))) == total(matrix(cls))


class Ratings:
    def __init__(self, cls):
        self.matrix = matrix(cls)

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        return self.matrix[[index]], self.matrix[index, 3]


@both_modes
@formats
def test_verify_agrees(cls, exact):
    assert verify(Ratings(cls), exact=exact, samples=3)


@both_modes
@formats
def test_matrices_in_records_are_ordinary_ones(cls, exact):
    records = share([{"graph": cls(np.eye(3) * i)} for i in range(1100)], exact=exact)
    assert_same(contents(records[7]["graph"].copy()), contents(cls(np.eye(3) * 7)))


@formats
def test_other_references_follow_under_exact(cls):
    ratings = matrix(cls)
    holder = share(Holder(matrix=ratings), exact=True)
    ratings[7, 3] = 9
    assert holder.matrix[7, 3] == 9


def test_two_doks_with_the_same_entries_still_have_them_under_exact():
    first = matrix(sparse.dok_matrix)
    second = sparse.dok_matrix(first)
    holder = share(Holder(matrix=first), exact=True)
    second[7, 3] = 9
    assert holder.matrix[7, 3] == 9


@pytest.mark.parametrize(
    "part", [lambda m: m.rows, lambda m: m.data[5], lambda m: m.data[2:], sparse.lil_matrix]
)
def test_a_lil_whose_rows_are_held_elsewhere_is_left_and_reported(part):
    holder = Holder(matrix=sparse.lil_matrix(np.ones((2000, 30))))
    held = part(holder.matrix)
    with pytest.warns(LeftPrivateWarning, match=r"dataset\.matrix .*other code refers to its `rows`"):
        share(holder, exact=True)
    assert type(holder.matrix.rows) is np.ndarray
    del held


@both_modes
@formats
def test_save_writes_a_plain_matrix(cls, exact, tmp_path):
    save({"matrix": share(matrix(cls), exact=exact)}, tmp_path / "matrix.oc")
    loaded = load(tmp_path / "matrix.oc", trust=True)["matrix"]
    assert_same(contents(loaded.tocsr()), contents(matrix(cls).tocsr()))
