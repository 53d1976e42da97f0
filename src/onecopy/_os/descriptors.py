"""File descriptors: owning one, and waiting for one."""

import os
import select


def is_ready(fd: int, event: int, seconds: float = 0) -> bool:
    """Whether `event`, an error or a hang-up comes within that time. `select` fails on numbers above 1023."""
    watch = select.poll()
    watch.register(fd, event)
    return bool(watch.poll(1000 * seconds))


class Descriptor:
    """Owns a descriptor."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: object = os.close) -> None:
        close(self.fd)  # type: ignore[operator]
