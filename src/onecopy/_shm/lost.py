"""The placeholder for shared data that a process was sent and could not reach."""

from typing import Any, NoReturn

from onecopy._util.public_names import public_in
from onecopy.errors import LostError


@public_in("onecopy.types")
class Lost:
    """Stands in for shared data that could not be reached."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return f"<lost shared data: {self.reason}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Lost, (self.reason,)

    def _fail(self, *args: object, **kwargs: object) -> NoReturn:
        raise LostError(self.reason)

    __getattr__ = _fail

    @classmethod
    def __torch_function__(
        cls, function: object, types: object, args: Any = (), kwargs: Any = None
    ) -> NoReturn:
        flat = [item for arg in args for item in (arg if isinstance(arg, (list, tuple)) else [arg])]
        reasons = [item.reason for item in (*flat, *(kwargs or {}).values()) if isinstance(item, Lost)]
        raise LostError(*reasons[:1])


# Python looks special methods up on the class and not through `__getattr__`, so each is set to fail too.
_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_PROTOCOLS = (
    "len iter reversed contains getitem setitem delitem bool int float index neg abs invert "
    "eq ne lt le gt ge array array_ufunc array_function"
)
for _name in (*_PROTOCOLS.split(), *_OPERATORS, *(f"r{operator}" for operator in _OPERATORS)):
    setattr(Lost, f"__{_name}__", Lost._fail)
