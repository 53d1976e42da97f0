"""The pool of slabs: anonymous files that carry batches, and then go back to the senders for reuse.

A slab has one owner at a time, because it travels as a descriptor. So no process has to be told that a slab
is free, or to clean up after another.
"""

import os
import struct
from collections import OrderedDict
from contextlib import suppress

from onecopy._hooks import ForkHook, on_fork
from onecopy._loader.slabs.view import SlabView
from onecopy._os.descriptors import Descriptor
from onecopy._shm.memory_map import MemoryMap
from onecopy._transport.channel import Channel, anonymous_file

_MESSAGE = struct.Struct("qq")  # sent with a free slab: its size, and how often it has been passed over
_MOST_TRIES = 12
_MOST_PASSES = 48
_MOST_MAPPED = 128

_mappings: OrderedDict[int, MemoryMap] = OrderedDict()  # by inode, the latest last


def view_of(slab: Descriptor, size: int) -> SlabView:
    """A view of a slab's first `size` bytes.

    Mapping a slab costs several times more than filling it, so recent mappings are kept.
    """
    inode = os.fstat(slab.fd).st_ino
    mapping = _mappings.pop(inode, None)
    if mapping is None or mapping.size < size:
        mapping = MemoryMap(slab.fd, 0, size + size // 2, shared=True, populate=True)  # the slab may grow
    _mappings[inode] = mapping
    if len(_mappings) > _MOST_MAPPED:
        _mappings.popitem(last=False)
    return SlabView(mapping, size)


def forget_mapping(slab: Descriptor) -> None:
    _mappings.pop(os.fstat(slab.fd).st_ino, None)


def forget_mappings() -> None:
    _mappings.clear()


def truncate(slab: Descriptor) -> None:
    """Free a slab's memory. Closing it would not do, because other processes may still have it mapped."""
    with suppress(OSError):
        os.ftruncate(slab.fd, 0)


class SlabPool:
    """The free slabs of one queue. They wait in a socket pair, so whichever sender needs one next gets it."""

    def __init__(self, inlet: Channel, outlet: Channel) -> None:
        self._inlet, self._outlet = inlet, outlet
        self._is_closed = False

    def take(self, size: int) -> Descriptor:
        """A slab of about `size` bytes, reused if one fits.

        Touching fresh memory costs several times more than a copy.
        """
        for _ in range(_MOST_TRIES):
            if (received := self._outlet.try_receive()) is None:
                break
            message, (slab,) = received
            slab_size, passes = _MESSAGE.unpack(message)
            if slab_size <= 3 * size and size <= 3 * slab_size:
                if not size <= slab_size <= size + size // 8:
                    os.ftruncate(slab.fd, size)
                return slab
            self.give_back(slab, passes + 1)
        slab = anonymous_file("batch-")
        os.ftruncate(slab.fd, size)
        return slab

    def give_back(self, slab: Descriptor, passes: int = 0) -> None:
        """Put a slab in the pool. If that is closed or full, or has passed it over too often, free it."""
        with suppress(OSError):
            is_wanted = not self._is_closed and passes < _MOST_PASSES
            if is_wanted and self._inlet.try_send(_MESSAGE.pack(os.fstat(slab.fd).st_size, passes), [slab]):
                return
        truncate(slab)

    def free(self) -> None:
        """Free all the slabs that wait in the pool."""
        forget_mappings()
        with suppress(OSError):
            while (received := self._outlet.try_receive()) is not None:
                _, (slab,) = received
                truncate(slab)

    def close(self) -> None:
        self._is_closed = True
        self.free()


on_fork(ForkHook.SLAB_MAPPINGS, before=forget_mappings)
