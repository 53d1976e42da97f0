FILLED: int
NUMBER: int
BOOL: int
WORD: int
CODE: int
LONG: int
NOT_POINT: int
NOT_COMMA: int
POINT_FLOAT: int
COMMA_FLOAT: int
HAS_POINT: int
HAS_COMMA: int
SURE_COMMA: int
SURE_FLOAT: int
BARE_EXPONENT: int
ODD_EXPONENT: int

def cell_flags(cell: bytes) -> int: ...
