"""File descriptors: owning one, and waiting for one."""

import os
import select


def is_ready(fd: int, event: int, seconds: float = 0) -> bool:
    """Whether `event`, an error or a hang-up comes on `fd` within that time.

    It uses `poll`, because `select` fails on descriptors above 1023.
    """
    poller = select.poll()
    poller.register(fd, event)
    return bool(poller.poll(1000 * seconds))


class Descriptor:
    """Owns a file descriptor, and closes it when it is dropped."""

    __slots__ = ("fd",)

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: object = os.close) -> None:
        close(self.fd)  # type: ignore[operator]
