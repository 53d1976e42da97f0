"""Memory for collation in a worker. Stock collation would take it from /dev/shm.

A large result is made straight in a slab. That slab is sent only if the worker has dropped the tensor by the
time it asks for its next task. If a `collate_fn` or a dataset has kept it, a copy goes instead.
"""

import os
import weakref
from contextlib import suppress

import torch

from onecopy._hooks import ForkHook, on_fork
from onecopy._loader.slabs.pool import SlabPool, mapped
from onecopy._loader.slabs.view import SlabView
from onecopy._os.descriptors import Descriptor
from onecopy._thresholds import MOST_OWN_SLABS, OWN_SLAB

_directs: dict[int, "DirectSlab"] = {}  # by address


class DirectSlab:
    def __init__(self, slab: Descriptor, loan: SlabView, spares: SlabPool) -> None:
        self.slab, self.size, self._spares = slab, loan.size, spares
        self.loan = weakref.ref(loan, self._dropped)
        self.is_claimed = False
        self._address = loan.mapping.address
        _directs[self._address] = self

    def _dropped(self, _: object) -> None:
        if _directs.pop(self._address, None) is not None and not self.is_claimed:
            self._spares.give_back(self.slab)


def direct_at(address: int, size: int) -> DirectSlab | None:
    """Claims the slab that these bytes all but fill."""
    direct = _directs.get(address)
    if direct is None or direct.is_claimed or size < direct.size - direct.size // 8:
        return None
    direct.is_claimed = True
    return direct


def new_storage(spares: SlabPool, size: int) -> torch.UntypedStorage:
    if size >= OWN_SLAB and len(_directs) < MOST_OWN_SLABS:
        with suppress(OSError):
            slab = spares.take(size)
            if os.fstat(slab.fd).st_blocks * 512 < size:
                os.posix_fallocate(slab.fd, 0, size)  # or a full disk would be a bus error
            loan = mapped(slab, size)
            DirectSlab(slab, loan, spares)
            return torch.frombuffer(loan, dtype=torch.uint8).untyped_storage()
    return torch.UntypedStorage(size, device="cpu")  # type: ignore[no-untyped-call]


on_fork(ForkHook.COLLATION_SLABS, before=_directs.clear)
