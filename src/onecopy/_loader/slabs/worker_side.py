"""Memory for collation in a worker. Stock collation would take it from /dev/shm.

A large result is made straight in a slab. That slab is sent only if the worker has dropped the tensor by the
time it asks for its next task. If a `collate_fn` or a dataset has kept it, a copy goes instead.
"""

import os
import weakref
from contextlib import suppress

import torch

from onecopy._hooks import ForkHook, on_fork
from onecopy._loader.slabs.pool import SlabPool, view_of
from onecopy._loader.slabs.view import SlabView
from onecopy._os.descriptors import Descriptor
from onecopy._thresholds import MOST_OWN_SLABS, OWN_SLAB

_direct_slabs: dict[int, "DirectSlab"] = {}  # by address


class DirectSlab:
    """A slab that collation writes straight into.

    It returns to the pool when its view is dropped, unless a batch has claimed it to be sent.
    """

    def __init__(self, slab: Descriptor, view: SlabView, slab_pool: SlabPool) -> None:
        self.slab, self.size, self._slab_pool = slab, view.size, slab_pool
        self.view = weakref.ref(view, self._dropped)
        self.is_claimed = False
        self._address = view.mapping.address
        _direct_slabs[self._address] = self

    def _dropped(self, _: object) -> None:
        if _direct_slabs.pop(self._address, None) is not None and not self.is_claimed:
            self._slab_pool.give_back(self.slab)


def claim_direct_slab(address: int, size: int) -> DirectSlab | None:
    """Claim the DirectSlab that these bytes all but fill, if there is one."""
    direct = _direct_slabs.get(address)
    if direct is None or direct.is_claimed or size < direct.size - direct.size // 8:
        return None
    direct.is_claimed = True
    return direct


def new_storage(slab_pool: SlabPool, size: int) -> torch.UntypedStorage:
    """A storage for collation's output: in a slab if it is large, and otherwise in private memory."""
    if size >= OWN_SLAB and len(_direct_slabs) < MOST_OWN_SLABS:
        with suppress(OSError):
            slab = slab_pool.take(size)
            if os.fstat(slab.fd).st_blocks * 512 < size:
                os.posix_fallocate(slab.fd, 0, size)  # or a full disk would be a bus error
            view = view_of(slab, size)
            DirectSlab(slab, view, slab_pool)  # it enters itself in `_direct_slabs`
            return torch.frombuffer(view, dtype=torch.uint8).untyped_storage()
    return torch.UntypedStorage(size, device="cpu")  # type: ignore[no-untyped-call]


on_fork(ForkHook.COLLATION_SLABS, before=_direct_slabs.clear)
