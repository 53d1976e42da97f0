"""An overlay: a file with the few pages in which a segment differs from another file, its *base*.

The file has those pages end to end, then a JSON text that describes them, and then that text's length.
"""

import json
import os
import re
from typing import NamedTuple

from onecopy._util.range_set import Range

TOPIC = "overlay-"
_NAME = re.compile(rf"onecopy-{TOPIC}[0-9a-f-]+$")
_LENGTH = 8


class Overlay(NamedTuple):
    """What an overlay's file says of itself."""

    base: str  # the file's name
    size: int  # of the segment
    runs: list[Range]  # of whole pages, but for the segment's last

    def trailer(self) -> bytes:
        text = json.dumps(self).encode()
        return text + len(text).to_bytes(_LENGTH, "little")

    def within(self, start: int, end: int) -> list[tuple[int, int, int]]:
        """The start and end of each run as far as it lies in this range, and where the file has it."""
        found, at = [], 0
        for low, high in self.runs:
            if max(low, start) < min(high, end):
                found.append((max(low, start), min(high, end), at + max(start - low, 0)))
            at += high - low
        return found


def overlay_in(fd: int, name: str) -> Overlay | None:
    """The description in a backing file, or None if that is no overlay."""
    if not _NAME.search(name):
        return None
    end = os.fstat(fd).st_size - _LENGTH
    length = int.from_bytes(os.pread(fd, _LENGTH, end), "little")
    return Overlay(*json.loads(os.pread(fd, length, end - length)))
