from types import FrameType
from typing import Any, NamedTuple

class Found(NamedTuple):
    value: Any
    parent: Any
    grandparent: Any

def search(
    starts: list[Any], wanted: set[int], closed: set[int], with_arrays: bool, limit: int
) -> tuple[list[Found], list[Found]]: ...
def write_back(frame: FrameType) -> None: ...
