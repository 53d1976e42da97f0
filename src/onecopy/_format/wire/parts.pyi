from collections.abc import Callable
from typing import Any

class Traits:
    mutability: int
    storage: int
    base: type
    state_of: Callable[[Any], object] | None

def traits_of(obj: object) -> Traits: ...
def forget_classes() -> None: ...
