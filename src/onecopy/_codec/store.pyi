from collections.abc import Iterable
from typing import Any

from onecopy._segment.segment import Segment

class Store:
    buffer: Any
    segment: Segment | None
    live: list[object]
    def __init__(
        self,
        buffer: object,
        segment: Segment | None = None,
        live: list[object] | None = None,
        known_constants: list[object] | None = None,
    ) -> None: ...
    def roots(self, positions: Iterable[int]) -> list[Any]: ...
