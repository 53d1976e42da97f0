from collections.abc import Callable
from typing import Any

from onecopy._format.read.source import Source

TABLE_SIZE: int

class RecordSource(Source):
    def decode(self, padded: object) -> Any: ...
    def column(self, records: list[object]) -> Any: ...
    def number_for(
        self,
        constant: bytes,
        known: dict[bytes, int],
        is_optional: bool,
        allocate: Callable[[int, int], None],
    ) -> int: ...

class RecordWriter:
    def __init__(self, fd: int, allow_growth: object, rules: object) -> None: ...
    def use_table(self, number_for: Callable[[bytes, bool], int]) -> None: ...
    def encode(self, record: object) -> bytes: ...
