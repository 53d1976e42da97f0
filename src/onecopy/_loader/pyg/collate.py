"""Collates stored graphs column by column, into what `Batch.from_data_list` would make.

Any batch for which the result might differ goes through PyG's own collation.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import GlobalStorage
from torch_geometric.loader.dataloader import Collater

from onecopy._format.batch.arrays import joined, kind_of_arrays
from onecopy._format.batch.column import Column
from onecopy._format.batch.fields import by_key, states, subscripted
from onecopy._format.batch.indices import Irregular
from onecopy._loader import torch_internals

_PATH_TO_FIELDS = [(Data, "_store"), (GlobalStorage, "_mapping")]  # Probe.PYG_BATCH_FIELDS
_FIRST_FIELDS = "x", "edge_index", "edge_attr", "y", "pos", "time"  # `Data` puts these before the others
_NODE_KEYS = frozenset({"x", "feat", "pos", "batch", "node_type", "n_id", "tf"})


class _Field(NamedTuple):
    """One attribute of all the graphs in a batch."""

    values: Any  # an array that joins them, or a list
    lengths: np.ndarray  # of each graph's part
    axes: int | None = None  # of each graph's array or tensor, if it has one


def as_graph(record: Any) -> Any:
    """A dict of arrays as a `Data`. Any other record stays as it is."""
    if not isinstance(record, Mapping) or any(isinstance(value, BaseData) for value in record.values()):
        return record
    return Data.from_dict({name: _as_field(value) for name, value in record.items()})


def _as_field(value: Any) -> Any:
    is_numeric = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc"
    return (
        torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C")) if is_numeric else value
    )


def one_by_one(records: list[Any], follow_batch: list[str], exclude_keys: list[str]) -> Any:
    """Collate the records with PyG's own code, which builds each graph."""
    return Collater(records, follow_batch, exclude_keys)(list(map(as_graph, records)))


def _is_index(name: str) -> bool:
    """Whether the attribute holds node numbers, which PyG shifts for each graph."""
    return "index" in name or name == "face"


def _offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _field_of(name: Any, column: Column, are_dicts: bool) -> _Field:
    """The column's values, joined as PyG would. Raises if PyG may treat this name or type specially."""
    if type(name) is not str or "batch" in name or name.endswith("ptr") or name.startswith("_"):
        raise Irregular
    if (arrays := kind_of_arrays(column)) is not None:
        are_tensors, axes = arrays
        values, lengths = joined(column, _is_index(name))
        is_number = values.dtype.kind in ("iuf" if _is_index(name) else "biufc")
        if not (are_tensors or are_dicts) or not is_number or name == "num_nodes":
            raise Irregular
        return _Field(values, lengths, axes)
    scalars = column.scalars() or [None]
    types, ones = set(map(type, scalars)), np.ones(len(scalars), np.int64)
    if types == ({int} if name == "num_nodes" else {str}):
        return _Field(scalars, ones)
    if name == "num_nodes" or _is_index(name):
        raise Irregular
    if types <= {int, float, bool}:
        return _Field(torch.tensor(scalars, device="cpu").numpy(), ones)
    if are_dicts and len(types) == 1 and issubclass(types.pop(), (np.number, np.bool_)):
        return _Field(np.array(scalars), ones, 0)
    raise Irregular


def _node_counts(fields: dict[str, _Field]) -> np.ndarray:
    """Each graph's number of nodes, by PyG's rules. Raises if those might give another answer."""
    if "num_nodes" in fields:
        return np.array(fields["num_nodes"].values, np.int64)
    arrays = [name for name, field in fields.items() if field.axes is not None]
    names = [name for name in arrays if name in _NODE_KEYS] or [name for name in arrays if "node" in name]
    is_counted = bool({"x", "pos", "edge_index", "face"} & fields.keys()) or any(
        "node" in name for name in fields
    )
    if not (names and is_counted and fields[names[0]].axes):
        raise Irregular
    return fields[names[0]].lengths


def _fields_of(graphs: Column) -> dict[str, _Field]:
    try:
        columns, are_dicts = by_key(graphs), True
        columns = {name: columns[name] for name in _FIRST_FIELDS if name in columns} | columns
    except Irregular:
        for cls, name in _PATH_TO_FIELDS:
            graphs = subscripted(states(graphs, cls), name)
        columns, are_dicts = by_key(graphs), False
    return {name: _field_of(name, column, are_dicts) for name, column in columns.items()}


def gather_batch(graphs: Column, follow_batch: list[str], exclude_keys: list[str]) -> Any:
    """The batch of these graphs. Any error means only that PyG has to collate them."""
    fields = _fields_of(graphs)
    nodes = _node_counts(fields)
    count, first_nodes = len(nodes), _offsets(nodes)
    batch, slices = Batch(_base_cls=Data), {}
    increments: dict[str, torch.Tensor | None] = {}
    for name, (values, lengths, _) in fields.items():
        if name in exclude_keys:
            continue
        if name == "num_nodes":
            batch.num_nodes = sum(values)
            continue
        slices[name], increments[name] = torch.from_numpy(_offsets(lengths)), None
        if isinstance(values, np.ndarray):
            shifts = first_nodes[:-1].copy() if _is_index(name) else np.zeros(count, np.int64)
            if _is_index(name):
                values += np.repeat(shifts, lengths).astype(values.dtype, copy=False)
            values, increments[name] = torch.from_numpy(values), torch.from_numpy(shifts)
        batch[name] = values
        if name in follow_batch:
            batch[f"{name}_batch"] = torch.from_numpy(np.repeat(np.arange(count), lengths))
            batch[f"{name}_ptr"] = slices[name].clone()
    batch.batch = torch.from_numpy(np.repeat(np.arange(count), nodes))
    batch.ptr = torch.from_numpy(first_nodes)
    given_nodes = (
        fields["num_nodes"].values if "num_nodes" in fields and "num_nodes" not in exclude_keys else None
    )
    torch_internals.set_unbatching_info(batch, count, slices, increments, given_nodes)
    return batch
