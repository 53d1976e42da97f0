"""The adapter for networkx. A graph keeps its class, and its dicts of nodes and neighbours become shared."""

from functools import cached_property

import networkx as nx

from onecopy._share.adapters.base import Adapter

_FROZEN_BY_US = "_onecopy_frozen"  # an attribute that lists what freezing added; users' pickles hold it


def _views(graph: nx.Graph) -> list[str]:
    """The names of the graph's cached views. They hold the old dicts, some through bound methods."""
    return [name for name in vars(graph) if isinstance(getattr(type(graph), name, None), cached_property)]


def _drop_views(graph: nx.Graph) -> None:
    for name in _views(graph):
        del vars(graph)[name]


def _freeze(graph: nx.Graph, exact: bool) -> None:
    _drop_views(graph)
    if not exact and not nx.is_frozen(graph):
        # Otherwise add_edge would edit a copy of a node's neighbours, and the edge would be lost.
        before = set(vars(graph))
        nx.freeze(graph)
        vars(graph)[_FROZEN_BY_US] = tuple(set(vars(graph)) - before)


def _unfreeze(graph: nx.Graph) -> None:
    _drop_views(graph)
    for name in vars(graph).pop(_FROZEN_BY_US, ()):
        del vars(graph)[name]


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, nx.Graph):
        return Adapter(
            has_no_caches=True,
            written_attributes=_views,
            drop_caches=_drop_views,
            after_share=_freeze,
            after_unshare=_unfreeze,
        )
    return None
