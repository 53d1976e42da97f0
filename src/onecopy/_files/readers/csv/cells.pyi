from typing import Any

import numpy as np

from onecopy._format.encode.block import Block

class HasBlankRow(Exception): ...

class RowEncoder:
    def __init__(
        self,
        fields: list[tuple[int, type | None, str, bool]],
        prefix: bytes,
        suffix: bytes,
        header: list[bytes],
        keeps_headers: bool,
    ) -> None: ...
    def encode(
        self, batch: Any, block: Block | None, findings: np.ndarray, allows_blanks: bool
    ) -> tuple[tuple[int, int] | None, int]: ...
