from typing import Any

from onecopy._shm.segment import Segment

class Source:
    version: int
    buffer: Any
    segment: Segment | None
    referenced: list[object]
    untrusted: bool
    def __init__(
        self,
        buffer: object,
        segment: Segment | None = None,
        referenced: list[object] | None = None,
        known_constants: list[object] | None = None,
        untrusted: bool = False,
    ) -> None: ...
