import numpy as np

from onecopy._files.readers.csv.rows import Rows
from onecopy._format.encode.block import Block

class RowEncoder:
    def __init__(
        self,
        fields: list[tuple[int, type | None, str, bool]],
        prefix: bytes,
        suffix: bytes,
        header: list[bytes],
        keeps_headers: bool,
        is_header_numeric: bool,
    ) -> None: ...
    def encode(
        self, rows: Rows, block: Block | None, findings: np.ndarray
    ) -> tuple[tuple[int, int] | None, int]: ...
