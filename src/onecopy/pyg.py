"""Batches of PyTorch Geometric graphs, gathered straight from shared memory."""

from onecopy._util.optional import require as _require

_require("torch_geometric", "onecopy.pyg")

from onecopy._loader.pyg.loader import DataLoader  # noqa: E402

__all__ = ["DataLoader"]
