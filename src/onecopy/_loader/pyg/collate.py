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

from onecopy._format.read.column_reader import Column, columns_of
from onecopy._loader import torch_internals

_PATH_TO_FIELDS = [(Data, "_store"), (GlobalStorage, "_mapping")]  # Probe.PYG_BATCH_FIELDS
_FIRST_FIELDS = "x", "edge_index", "edge_attr", "y", "pos", "time"  # `Data` puts these before the others
_NODE_KEYS = frozenset({"x", "feat", "pos", "batch", "node_type", "n_id", "tf"})


class _Field(NamedTuple):
    """One attribute of all the graphs in a batch."""

    values: Any  # an array that joins them, or a list
    lengths: np.ndarray  # of each graph's part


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


def _field_of(name: Any, column: Column, are_dicts: bool) -> _Field | None:
    """The column's values, joined as PyG would. None if PyG may treat this name or type specially."""
    if type(name) is not str or "batch" in name or name.endswith("ptr") or name.startswith("_"):
        return None
    if column.dtype is not None:
        kinds = "iuf" if _is_index(name) else "biufc"
        is_plain = (column.are_tensors or are_dicts) and column.dtype.kind in kinds and column.dtype.isnative
        joined = column.joined(_is_index(name)) if is_plain and name != "num_nodes" else None
        return None if joined is None else _Field(*joined)
    types, ones = set(map(type, column.values)), np.ones(len(column.values), np.int64)
    if name == "num_nodes":
        return _Field(column.values, ones) if types == {int} else None
    if types <= {int, float, bool} and not _is_index(name):
        return _Field(torch.tensor(column.values, device="cpu").numpy(), ones)
    are_numpy_scalars = len(types) == 1 and issubclass(next(iter(types)), (np.number, np.bool_))
    if are_dicts and are_numpy_scalars and not _is_index(name):
        return _Field(np.array(column.values), ones)
    return _Field(column.values, ones) if types == {str} else None


def _node_counts(columns: dict[Any, Column], fields: dict[str, _Field]) -> np.ndarray | None:
    """Each graph's number of nodes, by PyG's rules. None if those might give another answer."""
    if "num_nodes" in fields:
        return np.array(fields["num_nodes"].values, np.int64)
    arrays = [
        name
        for name, column in columns.items()
        if column.dtype is not None or type(column.values[0]).__module__ == "numpy"
    ]
    names = [name for name in arrays if name in _NODE_KEYS] or [name for name in arrays if "node" in name]
    is_counted = bool({"x", "pos", "edge_index", "face"} & fields.keys()) or any(
        "node" in name for name in fields
    )
    return fields[names[0]].lengths if names and is_counted and columns[names[0]].axes else None


def gather_batch(places: list[Any], follow_batch: list[str], exclude_keys: list[str]) -> Any:
    """The batch of the graphs that are stored at `places`, or None if PyG has to collate them."""
    columns, are_dicts = columns_of(places, _PATH_TO_FIELDS), False
    if columns is None:
        columns, are_dicts = columns_of(places, []), True
        if columns is not None:
            columns = {name: columns[name] for name in _FIRST_FIELDS if name in columns} | columns
    if not columns:
        return None
    found = {name: _field_of(name, column, are_dicts) for name, column in columns.items()}
    fields = {name: field for name, field in found.items() if field is not None}
    if len(fields) < len(found):
        return None
    if (nodes := _node_counts(columns, fields)) is None:
        return None
    count, first_nodes = len(places), _offsets(nodes)
    batch, slices = Batch(_base_cls=Data), {}
    increments: dict[str, torch.Tensor | None] = {}
    for name, (values, lengths) in fields.items():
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
