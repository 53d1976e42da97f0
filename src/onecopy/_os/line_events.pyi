from collections.abc import Callable
from types import FrameType

def call_at_line(
    frame: FrameType, is_the_line: Callable[[FrameType], bool], call: Callable[[FrameType], object]
) -> None: ...
