"""SciPy's sparse matrices and arrays. Those made of Python objects (LIL, DOK) stay private."""

from scipy import sparse

from onecopy._sharing.adapters import Adapter, by_pickle


def adapter_for(cls: type) -> Adapter | None:
    is_sparse = issubclass(cls, (sparse.spmatrix, getattr(sparse, "sparray", sparse.spmatrix)))
    return Adapter(by_pickle.take_apart, holds_data=True) if is_sparse else None
