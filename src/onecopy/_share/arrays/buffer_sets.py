"""The buffers of one object, such as an Arrow table, which move together.

They are often slices of one allocation, so one small buffer that stayed would keep all of it alive.
"""

from typing import Any

import numpy as np

from onecopy._format.wire.ndarray import lowest_address


class BufferSet:
    """`nbytes` is the memory that its buffers are known to keep alive."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._counted: set[tuple[int, int]] = set()  # the address and size of each allocation

    def add(self, buffer: memoryview) -> np.ndarray:
        """The buffer's bytes as an array, whose base leads to this set."""
        array = np.frombuffer(buffer, np.uint8)
        address, size = lowest_address(array), array.nbytes
        owner: Any = buffer.obj
        while (owner := getattr(owner, "parent", None)) is not None:  # what an Arrow buffer is a slice of
            address, size = owner.address, owner.size
        if (address, size) not in self._counted:
            self._counted.add((address, size))
            self.nbytes += size
        return np.asarray(BufferInSet(array, self))


class BufferInSet:
    """The base of such an array."""

    def __init__(self, array: np.ndarray, buffer_set: BufferSet) -> None:
        self._array, self.buffer_set = array, buffer_set
        self.__array_interface__ = array.__array_interface__
