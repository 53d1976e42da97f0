from typing import Any

class Column:
    def scalars(self) -> list[Any] | None: ...
