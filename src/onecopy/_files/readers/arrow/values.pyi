from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from onecopy._format.encode.block import Block

class Kind(IntEnum):
    NOTHING = 0
    BOOL = 1
    SIGNED = 2
    UNSIGNED = 3
    FLOAT = 4
    TEXT = 5
    BINARY = 6
    ENCODED = 7
    SEQUENCE = 8
    STRUCT = 9
    DICTIONARY = 10
    DATE = 11
    DATETIME = 12
    TIME = 13
    DURATION = 14
    DECIMAL = 15

class Encoding:
    def __init__(
        self,
        kind: Kind,
        width: int = 0,
        size: int = 0,
        shift: int = 0,
        children: Sequence[Encoding] = (),
        prefix: bytes = b"",
        suffix: bytes = b"",
    ) -> None: ...
    def put_items(self, array: Any, start: int, block: Block) -> int: ...
