"""Checks the numbers and flags that users pass."""

import operator
from contextlib import suppress
from typing import Any

from onecopy._util.messages import printable, type_text
from onecopy.errors import ArgumentError


def whole_number(value: Any, name: str, least: int = 1) -> int:
    """The argument `name` as an int of at least `least`. A float such as 1e9 is accepted too."""
    with suppress(TypeError):
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
        if least <= number < 1 << 60 and not isinstance(value, bool):
            return number
    rule = "above 0" if least == 1 else f"of {least} or more"
    raise ArgumentError(
        f"{name}={printable(repr(value))[:60]} will not do: it must be a whole number {rule}."
    )


def check_exact(exact: object) -> None:
    if exact is not None and type(exact) is not bool:
        raise ArgumentError(f"exact= takes True, False or None, and got a {type_text(exact)}.")
