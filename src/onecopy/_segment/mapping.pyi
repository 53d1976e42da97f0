from onecopy._segment.segment import Segment

class Mapping:
    address: int
    offset: int
    size: int
    segment: Segment
    shared: bool
    origin: tuple[int, int, int]
    is_spent: bool
    def lend(self, start: int, end: int) -> bool: ...
    def __init__(
        self,
        fd: int,
        offset: int,
        size: int,
        segment: Segment | None = None,
        shared: bool = False,
        populate: bool = False,
        sparse: bool = False,
    ) -> None: ...
    def allow_writes(self, start: int, end: int) -> None: ...
    def keep_only(self, runs: list[tuple[int, int]]) -> None: ...
    def differing_pages(self, original: Mapping, start: int, end: int) -> bytearray: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def mapping_at(address: int) -> Mapping | None: ...
def private_mappings() -> int: ...
