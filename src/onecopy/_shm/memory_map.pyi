from onecopy._shm.segment import Segment

class MemoryMap:
    address: int
    offset: int
    size: int
    segment: Segment
    shared: bool
    whole_address: int
    whole_offset: int
    whole_size: int
    is_used_up: bool
    def claim(self, start: int, end: int) -> bool: ...
    def __init__(
        self,
        fd: int,
        offset: int,
        size: int,
        segment: object = None,
        shared: bool = False,
        populate: bool = False,
        sparse: bool = False,
    ) -> None: ...
    def allow_writes(self, start: int, end: int) -> None: ...
    def keep_only(self, runs: list[tuple[int, int]]) -> None: ...
    def differing_pages(self, original: MemoryMap, start: int, end: int) -> bytearray: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

def mapping_at(address: int) -> MemoryMap | None: ...
def segment_mapping_count() -> int: ...
def are_equal(one: object, other: object) -> bool: ...
