"""Makes what `Batch.from_data_list` would, from columns. What it is not sure of goes through PyG."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import GlobalStorage
from torch_geometric.loader.dataloader import Collater

from onecopy._format.read.column_reader import Column, columns_of
from onecopy._loader import torch_internals

_TO_FIELDS = [(Data, "_store"), (GlobalStorage, "_mapping")]  # Probe.PYG_BATCH_FIELDS
_FIRST_FIELDS = "x", "edge_index", "edge_attr", "y", "pos", "time"  # `Data` puts these before the others
_NODE_KEYS = frozenset({"x", "feat", "pos", "batch", "node_type", "n_id", "tf"})


def as_graph(record: Any) -> Any:
    if not isinstance(record, Mapping) or any(isinstance(value, BaseData) for value in record.values()):
        return record
    return Data.from_dict({name: _as_field(value) for name, value in record.items()})


def _as_field(value: Any) -> Any:
    is_numeric = isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc"
    return (
        torch.from_numpy(np.array(value, value.dtype.newbyteorder("="), order="C")) if is_numeric else value
    )


def one_by_one(records: list[Any], follow_batch: list[str], exclude_keys: list[str]) -> Any:
    return Collater(records, follow_batch, exclude_keys)(list(map(as_graph, records)))


def _is_index(name: str) -> bool:
    return "index" in name or name == "face"


def _offsets(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _joined(name: Any, column: Column, are_dicts: bool) -> tuple[Any, np.ndarray] | None:
    """An array or a list, and each graph's length in it."""
    if type(name) is not str or "batch" in name or name.endswith("ptr") or name.startswith("_"):
        return None
    if column.dtype is not None:
        kinds = "iuf" if _is_index(name) else "biufc"
        is_plain = (column.are_tensors or are_dicts) and column.dtype.kind in kinds and column.dtype.isnative
        return column.joined(_is_index(name)) if is_plain and name != "num_nodes" else None
    types, ones = set(map(type, column.values)), np.ones(len(column.values), np.int64)
    if name == "num_nodes":
        return (column.values, ones) if types == {int} else None
    if types <= {int, float, bool} and not _is_index(name):
        return torch.tensor(column.values, device="cpu").numpy(), ones
    if are_dicts and len(types) == 1 and issubclass(*types, (np.number, np.bool_)) and not _is_index(name):  # type: ignore[call-arg]
        return np.array(column.values), ones
    return (column.values, ones) if types == {str} else None


def _node_counts(columns: dict[Any, Column], fields: dict[str, Any]) -> np.ndarray | None:
    if "num_nodes" in fields:
        return np.array(fields["num_nodes"][0], np.int64)
    arrays = [
        name
        for name, column in columns.items()
        if column.dtype is not None or type(column.values[0]).__module__ == "numpy"
    ]
    names = [name for name in arrays if name in _NODE_KEYS] or [name for name in arrays if "node" in name]
    is_counted = bool({"x", "pos", "edge_index", "face"} & fields.keys()) or any(
        "node" in name for name in fields
    )
    return fields[names[0]][1] if names and is_counted and columns[names[0]].axes else None


def gathered(places: list[Any], follow_batch: list[str], exclude_keys: list[str]) -> Any:
    columns, are_dicts = columns_of(places, _TO_FIELDS), False
    if columns is None:
        columns, are_dicts = columns_of(places, []), True
        if columns is not None:
            columns = {name: columns[name] for name in _FIRST_FIELDS if name in columns} | columns
    fields: dict[str, Any] = {
        name: _joined(name, column, are_dicts) for name, column in (columns or {}).items()
    }
    if not columns or any(field is None for field in fields.values()):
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
        fields["num_nodes"][0] if "num_nodes" in fields and "num_nodes" not in exclude_keys else None
    )
    torch_internals.note_parts(batch, count, slices, increments, given_nodes)
    return batch
