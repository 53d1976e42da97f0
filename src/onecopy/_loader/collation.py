"""Memory for collation in a worker. Stock collation would take it from /dev/shm.

A large result is made straight in a slab. That slab is sent only if the worker has dropped the tensor by the
time it asks for its next task. If a `collate_fn` or a dataset has kept it, a copy goes instead.
"""

import os
import weakref
from contextlib import suppress

import torch

from onecopy._loader.loan import Loan
from onecopy._loader.slabs import LARGE, MOST_LARGE, Spares, mapped
from onecopy._segment.hold import File

_directs: dict[int, "Direct"] = {}  # by address


class Direct:
    def __init__(self, slab: File, loan: Loan, spares: Spares) -> None:
        self.slab, self.size, self._spares = slab, loan.size, spares
        self.loan = weakref.ref(loan, self._dropped)
        self.is_claimed = False
        self._address = loan.mapping.address
        _directs[self._address] = self

    def _dropped(self, _: object) -> None:
        if _directs.pop(self._address, None) is not None and not self.is_claimed:
            self._spares.give_back(self.slab)


def direct_at(address: int, size: int) -> Direct | None:
    """Claims the slab that these bytes all but fill."""
    direct = _directs.get(address)
    if direct is None or direct.is_claimed or size < direct.size - direct.size // 8:
        return None
    direct.is_claimed = True
    return direct


def new_storage(spares: Spares, size: int) -> torch.UntypedStorage:
    if size >= LARGE and len(_directs) < MOST_LARGE:
        with suppress(OSError):
            slab = spares.take(size)
            if os.fstat(slab.fd).st_blocks * 512 < size:
                os.posix_fallocate(slab.fd, 0, size)  # or a full disk would be a bus error
            loan = mapped(slab, size)
            Direct(slab, loan, spares)
            return torch.frombuffer(loan, dtype=torch.uint8).untyped_storage()
    return torch.UntypedStorage(size, device="cpu")  # type: ignore[no-untyped-call]


os.register_at_fork(before=_directs.clear)
