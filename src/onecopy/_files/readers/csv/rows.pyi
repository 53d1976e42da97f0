class StrayQuote(Exception): ...
class Ragged(Exception): ...

class Splitter:
    def __init__(self, sep: bytes, quote: bytes, is_spaced: bool) -> None: ...
    def whole_rows(
        self, data: bytes, start: int, stop: int, seeks_rows: bool = False, has_one_column: bool = False
    ) -> tuple[int, int, bool]: ...
    def row_at(
        self, data: bytes, start: int, stop: int, most: int
    ) -> tuple[list[bytes], int, bool, int] | None: ...

class Rows:
    start: int
    first_dropped: int
    def __init__(
        self,
        splitter: Splitter,
        data: bytes,
        start: int,
        stop: int,
        width: int,
        named: int,
        keeps_blanks: bool,
    ) -> None: ...
    def next_cell(self, column: int) -> bytes: ...
