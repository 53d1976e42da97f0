from collections.abc import Callable
from types import FrameType

other_heaps: list[Callable[[], object]]

def trim_soon(frame: FrameType, cyclic: bool) -> None: ...
def trim_for_workers() -> None: ...
