from collections.abc import Callable
from typing import Any

IGNORED: int
PLAIN: int
WITH_DICT: int
SIZED: int
DELEGATED: int

class Walker:
    def __init__(self, classify: Callable[[Any], int], delegate: Any) -> None: ...
    def set_aside(self, obj: object) -> None: ...
    def add(self, obj: object) -> tuple[float, float, float, float, float]: ...
