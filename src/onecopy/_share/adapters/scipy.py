"""The adapter for SciPy's sparse matrices and arrays, which keep their classes.

Most formats are a few arrays. A DOK has a dict, which becomes a `SharedDict`. A LIL has two arrays of lists.
Those two formats are made for writing, so their collections are exact in both modes.
"""

from typing import Any

from scipy import sparse

from onecopy._format.lazy.shared_dict import SharedDict
from onecopy._format.lazy.shared_list import SharedList
from onecopy._format.pytypes.attributes import attributes_of, with_attributes
from onecopy._share.adapters import by_pickle
from onecopy._share.adapters.base import Adapter, TakenApart

_SPARSE = (sparse.spmatrix, getattr(sparse, "sparray", sparse.spmatrix))
_DOK = (sparse.dok_matrix, getattr(sparse, "dok_array", sparse.dok_matrix))
_LIL = (sparse.lil_matrix, getattr(sparse, "lil_array", sparse.lil_matrix))


def _writable(part: Any) -> Any:
    """Make a collection exact. The others in its store stay as they are."""
    if type(part) in (SharedDict, SharedList) and not part._is_exact():
        part._switch(lambda store: store.exact_form())
        part._stand_alone()
    return part


def _by_attributes(matrix: Any) -> TakenApart:
    """Its attributes as its parts. Pickling it would visit every entry."""
    attributes = attributes_of(matrix)
    return TakenApart(_from_attributes, (type(matrix), tuple(attributes), *attributes.values()))


def _from_attributes(cls: Any, names: tuple[str, ...], *values: Any) -> Any:
    attributes = dict(zip(names, values, strict=True))
    _writable(attributes.get("_dict"))
    return with_attributes(cls.__new__(cls), attributes)


def _take_dok_apart(matrix: Any) -> TakenApart | None:
    return _by_attributes(matrix) if "_dict" in vars(matrix) else None  # Probe.SCIPY_DOK_ENTRIES


def _clear_base(matrix: Any) -> None:
    """Unpickling also fills the dict base, which SciPy never reads. It would keep the keys private."""
    if "_dict" in vars(matrix):
        dict.clear(matrix)


def _why_dok_is_left(matrix: Any) -> str:
    return "this release of SciPy keeps a DOK's entries in the matrix itself; convert it with tocsr()"


def _take_lil_apart(matrix: Any, memo: dict[int, Any]) -> TakenApart | None:
    from onecopy._share.adapters import scipy_lil

    if not scipy_lil.has_private_rows(matrix):
        return _by_attributes(matrix)
    lists = scipy_lil.copies_of_rows(matrix)
    if lists is None:
        return None
    others = {name: value for name, value in attributes_of(matrix).items() if name not in ("rows", "data")}
    return TakenApart(_lil_over, (*lists, type(matrix), tuple(others), *others.values()))


def _lil_over(numbers: Any, rows: Any, data: Any, *others: Any) -> Any:
    from onecopy._share.adapters.scipy_lil import array_of_rows

    arrays = {
        "rows": array_of_rows(_writable(rows), numbers),
        "data": array_of_rows(_writable(data), numbers),
    }
    return with_attributes(_from_attributes(*others), arrays)


def _lil_weight(matrix: Any) -> int:
    return 16 * (len(matrix.rows) + sum(map(len, matrix.rows)))


def _why_lil_is_left(matrix: Any) -> str:
    return "other code refers to its `rows` or `data`, or to one row; delete that first, or use tocsr()"


def is_of_objects(matrix: Any) -> bool:
    return issubclass(type(matrix), (*_DOK, *_LIL))


def why_it_stays(matrix: Any) -> str:
    """Why share() would leave a DOK or a LIL, or "". It copies nothing."""
    if issubclass(type(matrix), _DOK):
        return "" if _take_dok_apart(matrix) else _why_dok_is_left(matrix)
    from onecopy._share.adapters.scipy_lil import are_rows_held, has_private_rows

    return _why_lil_is_left(matrix) if has_private_rows(matrix) and are_rows_held(matrix) else ""


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, _DOK):
        return Adapter(_take_dok_apart, why_left=_why_dok_is_left, holds_data=True, drop_caches=_clear_base)
    if issubclass(cls, _LIL):
        # The weigher keeps references to what it has walked, which would look like those of other code.
        return Adapter(_by_attributes, _take_lil_apart, weight=_lil_weight, why_left=_why_lil_is_left)
    if issubclass(cls, _SPARSE):
        return Adapter(by_pickle.take_apart, may_be_shared=by_pickle.may_be_shared, holds_data=True)
    return None
