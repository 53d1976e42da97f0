"""The adapter for SciPy's sparse matrices and arrays. Those of Python objects (LIL, DOK) stay private."""

from scipy import sparse

from onecopy._share.adapters import by_pickle
from onecopy._share.adapters.base import Adapter


def adapter_for(cls: type) -> Adapter | None:
    is_sparse = issubclass(cls, (sparse.spmatrix, getattr(sparse, "sparray", sparse.spmatrix)))
    return Adapter(by_pickle.take_apart, by_pickle.may_be_shared, holds_data=True) if is_sparse else None
