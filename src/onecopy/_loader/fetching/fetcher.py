"""What a loader's iterator and its workers run in place of torch's collation and its loop over a batch."""

from typing import Any

from torch.utils.data._utils import fetch as stock_fetchers

from onecopy._format.batch import collate as native
from onecopy._format.batch.indices import Indices
from onecopy._format.batch.stock import has_stock_rules, is_own
from onecopy._hooks import Patch, patch
from onecopy._loader.fetching.gather import gather, prefetch_records

_LONGEST_PAUSE = 64  # batches
_Fetcher: Any = stock_fetchers._MapDatasetFetcher
_stock_fetch = _Fetcher.fetch


def collate(samples: Any) -> Any:
    """Stands for `default_collate`. A fetcher that has it may gather, so no other loader's does."""
    return native.collate(samples)


def _fetch(self: Any, indices: Any) -> Any:
    if self.collate_fn is collate:
        # After each failure more batches are read at once, so that an irregular dataset pays next to nothing.
        remaining, pause = self._onecopy_pause
        if remaining:
            self._onecopy_pause = remaining - 1, pause
        elif has_stock_rules():
            try:
                batch = gather(self.dataset, indices)
            except Exception:
                self._onecopy_pause = pause, min(2 * pause + 1, _LONGEST_PAUSE)
            else:
                self._onecopy_pause = 0, 0
                return batch
    if type(indices) is Indices:
        prefetch_records(self.dataset, indices)
        indices = indices.tolist()
    return _stock_fetch(self, indices)


def takes_indices() -> bool:
    """Whether the fetcher is still the one that accepts `Indices` for a list."""
    return _Fetcher.fetch is _fetch


if is_own(_stock_fetch, stock_fetchers, "fetch"):
    patch(Patch.TORCH_FETCHER, _Fetcher, "_onecopy_pause", (0, 0))
    patch(Patch.TORCH_FETCHER, _Fetcher, "fetch", _fetch)
