"""Opens other libraries' values for `describe`. Their own attributes hold caches and addresses."""

import sys
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from onecopy._format.pytypes.attributes import attributes_of, cached_by_class
from onecopy._util.messages import attribute_step, item_step
from onecopy._util.optional import derives_from
from onecopy._verify.entries import BLOCK, PIECE, VALUE, class_text

Parts = Iterable[tuple[str, Any]]  # each child, with the step that leads to it

_ARROW_ROWS = 512


class Opened(NamedTuple):
    """A value as the text and kind of its entry, and its children."""

    text: str
    parts: Parts | None = None
    kind: int = VALUE


class Ready(NamedTuple):
    """A child that is an entry already."""

    kind: int
    content: Any


def open_foreign(value: Any, cls: type) -> Opened | None:
    """Open a value that stands for a `cls`, if that class is of a library that is known here."""
    opener = _opener_for(cls)
    return None if opener is None else opener(value, class_text(cls))


def _blocks(array: np.ndarray, convert: Callable[[np.ndarray], np.ndarray] = np.asarray) -> Parts:
    """An array's elements in C order, a piece at a time, whatever its strides."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    count = max(PIECE // max(array.itemsize, 1), 1)
    for start in range(0, array.size if array.itemsize else 0, count):
        piece = convert(flat[start : start + count])
        yield "", Ready(BLOCK, (piece.dtype.str, array.shape, start, piece.tobytes()))


def _cells(array: np.ndarray) -> Parts:
    if array.dtype.names is not None:  # by field, because the padding between fields holds anything
        return ((item_step(name), array[name]) for name in array.dtype.names)
    if array.dtype.kind in "OT":
        return ((index_step(index), array[index]) for index in np.ndindex(array.shape))
    return _blocks(array)


def index_step(index: Iterable[Any]) -> str:
    text = ", ".join(map(str, index))
    return f"[{text}]" if text else ""


def _own_attributes(value: Any) -> Parts:
    attributes = attributes_of(value)
    return ((attribute_step(name), attributes[name]) for name in sorted(attributes, key=str))


def _array(value: Any, name: str) -> Opened:
    text = f"{name} of {value.dtype} with shape {value.shape}"
    if derives_from(type(value), "numpy.ma", "MaskedArray"):
        return Opened(text, [(".data", np.asarray(value)), (".mask", np.ma.getmaskarray(value))])
    has_attributes = issubclass(type(value), np.ndarray) and not isinstance(value, np.memmap)
    return Opened(text, chain(_cells(np.asarray(value)), _own_attributes(value) if has_attributes else ()))


def _scalar(value: Any, name: str) -> Opened:
    if value.dtype.names is not None:
        return Opened(f"{name} of {value.dtype}", _cells(np.asarray(value)))
    if value.dtype.kind in "mM":
        return Opened(f"{value.dtype}({value})")
    return Opened(f"{name}({value.item()!r})")


def _tensor(value: Any, name: str) -> Opened:
    torch = sys.modules["torch"]
    if value.is_nested:
        return Opened(f"nested {name} of {value.dtype}", [(".unbind()", value.unbind())])
    text = f"{name} of {value.dtype} with shape {tuple(value.shape)}"
    if value.layout != torch.strided:
        text += f" in {value.layout}"
    if value.device.type != "cpu":
        text += f" on {value.device}"
    if value.requires_grad:
        text += " that requires grad"
    return Opened(text, chain(_tensor_parts(value, torch), _own_attributes(value)))


def _tensor_parts(tensor: Any, torch: Any) -> Parts:
    tensor = tensor.detach()
    if tensor.is_meta:
        return
    if tensor.is_quantized:
        yield ".dequantize()", tensor.dequantize()
    elif tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo().coalesce()
        yield ".indices()", entries.indices()
        yield ".values()", entries.values()
    else:
        tensor = tensor.as_subclass(torch.Tensor).cpu().resolve_conj().resolve_neg()
        try:
            array = tensor.numpy()
        except TypeError:  # NumPy lacks the dtype. Each piece is widened, which loses nothing
            bits = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).numpy()
            wide = torch.complex64 if tensor.is_complex() else torch.float32
            yield from _blocks(bits, lambda piece: torch.tensor(piece).view(tensor.dtype).to(wide).numpy())
        else:
            yield from _blocks(array)


def _image(image: Any, name: str) -> Opened:
    def parts() -> Parts:
        yield "", np.asarray(image)
        yield ".getpalette()", image.getpalette()
        yield ".info", image.info

    return Opened(f"{name} in mode {image.mode} with size {image.size}", parts())


def _column(values: Any) -> Any:
    """A pandas array, or the NumPy array that it wraps. A shared column gives what it stands for."""
    if derives_from(type(values), "onecopy._share.adapters.pandas_column", "SharedColumn"):
        values = values.as_it_was()
    is_wrapper = type(values).__name__ in ("NumpyExtensionArray", "PandasArray")
    return np.asarray(values) if is_wrapper else values


def _pandas_array(values: Any, name: str) -> Opened:
    parts = [("", list(values))]
    if values.dtype.name == "category":
        parts += [(".categories", values.categories), (".ordered", values.ordered)]
    return Opened(f"{name} of {values.dtype}", parts)


def _series(series: Any, name: str) -> Opened:
    parts = [(".iloc", _column(series.array)), (".index", series.index), (".name", series.name)]
    return Opened(name, [*parts, (".attrs", series.attrs)])


def _frame(frame: Any, name: str) -> Opened:
    def parts() -> Parts:
        yield ".columns", frame.columns
        yield ".index", frame.index
        for label, column in frame.items():
            yield f"{item_step(label)}.iloc", _column(column.array)
        yield ".attrs", frame.attrs

    return Opened(f"{name} with shape {frame.shape}", parts())


def _index(index: Any, name: str) -> Opened:
    values = list(index) if index.nlevels > 1 else _column(index.array)
    return Opened(name, [("", values), (".names", list(index.names))])


def _arrow_array(array: Any, name: str) -> Opened:
    starts = range(0, len(array), _ARROW_ROWS)
    rows = chain.from_iterable(array.slice(start, _ARROW_ROWS).to_pylist() for start in starts)
    return Opened(f"{name} of {array.type}", ((f"[{index}]", row) for index, row in enumerate(rows)))


def _arrow_table(table: Any, name: str) -> Opened:
    return Opened(name, zip(map(item_step, table.schema.names), table.columns, strict=True))


def _polars_series(series: Any, name: str) -> Opened:
    """Read without polars' thread pool, which hangs in a forked child."""
    starts = range(0, len(series), _ARROW_ROWS)
    rows = chain.from_iterable(series.slice(start, _ARROW_ROWS).to_list() for start in starts)
    cells = ((f"[{index}]", row) for index, row in enumerate(rows))
    return Opened(f"{name} of {series.dtype}", chain([(".name", series.name)], cells))


def _polars_frame(frame: Any, name: str) -> Opened:
    columns = ((item_step(column.name), column) for column in frame.get_columns())
    return Opened(f"{name} with shape {frame.shape}", columns)


def _molecule(molecule: Any, name: str) -> Opened:
    """Its pickle has the structure, but no properties, and only half the digits of the coordinates."""

    def properties(step: str, owner: Any) -> tuple[str, Any]:
        found = owner.GetPropsAsDict(includePrivate=True, includeComputed=False, autoConvertStrings=False)
        plain = {key: found[key] if np.isscalar(found[key]) else list(found[key]) for key in sorted(found)}
        return f"{step}.GetPropsAsDict()", plain

    def parts() -> Parts:
        yield ".ToBinary()", molecule.ToBinary(0)
        yield properties("", molecule)
        for method in ("GetAtoms", "GetBonds", "GetConformers"):
            for index, part in enumerate(getattr(molecule, method)()):
                yield properties(f".{method}()[{index}]", part)
        for index, conformer in enumerate(molecule.GetConformers()):
            yield f".GetConformers()[{index}].GetPositions()", conformer.GetPositions()
        yield from _own_attributes(molecule)

    return Opened(name, parts())


def _sparse_matrix(matrix: Any, name: str) -> Opened:
    entries = matrix.tocoo(copy=True)
    entries.sum_duplicates()
    parts = [(f".tocoo().{part}", getattr(entries, part)) for part in ("row", "col", "data")]
    return Opened(f"{name} of {matrix.dtype} with shape {matrix.shape}", parts)


def _graph(graph: Any, name: str) -> Opened:
    return Opened(name, [("", graph.to_dict())])


def _by_repr(value: Any, name: str) -> Opened:
    return Opened(repr(value))


_OPENERS: list[tuple[str, str, Callable[[Any, str], Opened]]] = [
    ("numpy", "ndarray", _array),
    ("numpy", "generic", _scalar),
    ("numpy", "dtype", _by_repr),
    ("torch", "Tensor", _tensor),
    ("torch", "dtype", _by_repr),
    ("PIL.Image", "Image", _image),
    ("pandas", "DataFrame", _frame),
    ("pandas", "Series", _series),
    ("pandas", "Index", _index),
    ("pandas.api.extensions", "ExtensionArray", _pandas_array),
    ("pyarrow", "Array", _arrow_array),
    ("pyarrow", "ChunkedArray", _arrow_array),
    ("pyarrow", "Table", _arrow_table),
    ("pyarrow", "RecordBatch", _arrow_table),
    ("polars", "Series", _polars_series),
    ("polars", "DataFrame", _polars_frame),
    ("rdkit.Chem.rdchem", "Mol", _molecule),
    ("scipy.sparse", "spmatrix", _sparse_matrix),
    ("scipy.sparse", "sparray", _sparse_matrix),
    ("torch_geometric.data.data", "BaseData", _graph),
]


@cached_by_class
def _opener_for(cls: type) -> Callable[[Any, str], Opened] | None:
    return next((opener for module, name, opener in _OPENERS if derives_from(cls, module, name)), None)
