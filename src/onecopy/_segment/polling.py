"""Waits for one descriptor. `select.select` would fail on numbers above 1023."""

import select


def is_ready(fd: int, event: int, seconds: float = 0) -> bool:
    """Whether `event`, an error or a hang-up comes within that time."""
    watch = select.poll()
    watch.register(fd, event)
    return bool(watch.poll(1000 * seconds))
