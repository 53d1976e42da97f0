"""onecopy.pyg.DataLoader: a loader whose dataset gives whole batches of graphs."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from onecopy._loader import api
from onecopy._loader.fetching.gather import column_of_dataset
from onecopy._loader.pyg.collate import as_graph, gather_batch, one_by_one
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError


@public_in("onecopy.types")
class GraphDataset:
    """Wraps a collection of graphs, so that `__getitems__` returns a batch that is already collated."""

    def __init__(self, graphs: Any, follow_batch: Sequence[str], exclude_keys: Sequence[str]) -> None:
        self.graphs, self._options = graphs, (list(follow_batch), list(exclude_keys))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "graphs":
            raise AttributeError(name)
        return getattr(self.graphs, name)

    def __len__(self) -> int:
        return len(self.graphs)

    def __getitem__(self, index: int) -> Any:
        return as_graph(self.graphs[index])

    def __getitems__(self, indices: list[int]) -> Any:
        with suppress(Exception):
            return gather_batch(column_of_dataset(self.graphs, indices), *self._options)
        return one_by_one([self.graphs[index] for index in indices], *self._options)


@public_in("onecopy.types")
def identity_collate(batch: Any) -> Any:
    """The loader's `collate_fn`. Its dataset has collated the batch already."""
    return batch


@public_in("onecopy.pyg")
class DataLoader(api.DataLoader[Any]):
    """As PyG's DataLoader, for a ring, a snapshot or a shared list of `Data`, or of dicts of arrays.

    A batch equals `Batch.from_data_list`, and is gathered without building each graph.

    >>> graphs = share([{"x": np.ones((3, 2)), "edge_index": np.array([[0], [2]])}] * 4)
    >>> next(iter(DataLoader(graphs, batch_size=2))).edge_index
    tensor([[0, 3],
            [2, 5]])
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        follow_batch: Sequence[str] | None = None,
        exclude_keys: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        if options.pop("collate_fn", None) not in (None, identity_collate):
            raise ArgumentError(
                "This loader collates by itself. For your own collate_fn, use onecopy.DataLoader."
            )
        if not hasattr(dataset, "__len__") or not hasattr(dataset, "__getitem__"):
            raise ArgumentError(
                "onecopy.pyg.DataLoader needs len() and [i]. Upgrade PyG's own loader instead."
            )
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        if type(dataset) is not GraphDataset:  # as it is when Lightning makes the loader again
            dataset = GraphDataset(dataset, follow_batch or (), exclude_keys or ())
        super().__init__(dataset, batch_size, shuffle, collate_fn=identity_collate, **options)
