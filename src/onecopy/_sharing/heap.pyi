from collections.abc import Callable
from types import FrameType

other_heaps: list[Callable[[], object]]

def trim_soon(frame: FrameType) -> None: ...
def trim_for_workers() -> None: ...
