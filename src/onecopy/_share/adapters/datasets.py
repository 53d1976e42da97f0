"""The adapter for Hugging Face's `datasets`, whose tables keep record batches beside the Arrow table.

The batches are slices of that table, so they are not data of their own: they are cut again once it has moved.
"""

from typing import Any

from onecopy._share.adapters.base import Adapter
from onecopy._util.optional import derives_from

_BATCHES = "_batches"  # Probe.DATASETS_BATCHES


def _cut_batches(table: Any, exact: bool = False) -> None:
    if _BATCHES in vars(table):
        vars(table)[_BATCHES] = list(filter(len, table.table.to_batches()))


def adapter_for(cls: type) -> Adapter | None:
    # Many projects have a package of this name, so nothing is imported from it.
    if derives_from(cls, "datasets.table", "Table"):
        return Adapter(written_attributes=lambda _: [_BATCHES], after_share=_cut_batches)
    return None
