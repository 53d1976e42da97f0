from typing import Any

from onecopy._segment.segment import Segment

class Source:
    buffer: Any
    segment: Segment | None
    live: list[object]
    guarded: bool
    def __init__(
        self,
        buffer: object,
        segment: Segment | None = None,
        live: list[object] | None = None,
        known_constants: list[object] | None = None,
        guarded: bool = False,
    ) -> None: ...
