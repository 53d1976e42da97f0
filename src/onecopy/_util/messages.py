"""How sizes and places in users' data are written in messages."""

import sys
from types import FrameType

_LONGEST_KEY = 60


def size_text(size: float) -> str:
    if abs(size) >= 10 * 2**30:
        return f"{size / 2**30:,.1f} GiB"
    if 0 < size < 2**10:
        return f"{size:,.0f} bytes"
    if 0 < size < 2**20 / 10:
        return f"{size / 2**10:.0f} KiB"
    return f"{size / 2**20:,.1f} MiB"


def printable(text: str) -> str:
    """Escape control characters, so that users' text cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def type_text(value: object) -> str:
    cls = type(value)
    return printable(
        cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"
    )


def item_step(key: object) -> str:
    """The subscript that reaches `key`, such as `["train"]` or `[14]`."""
    if isinstance(key, str):
        text = '"' + key.replace("\\", "\\\\").replace('"', '\\"') + '"'
    else:
        try:
            text = repr(key)
        except Exception:
            text = f"<{type_text(key)}>"
    if len(text) > _LONGEST_KEY:
        text = f"{text[: _LONGEST_KEY - 10]}...{text[-7:]}"
    return f"[{printable(text)}]"


def attribute_step(name: object) -> str:
    return f".{printable(str(name))}"


def path_text(steps: list[str]) -> str:
    """Join the steps of a path, and leave out the middle of a long one."""
    if len(steps) > 24:
        steps = [*steps[:12], "...", *steps[-4:]]
    return "".join(steps)


def stack_level(through: tuple[str, ...] = ()) -> int:
    """The `stacklevel` at which `warnings.warn` points at the user's call into onecopy.

    The frames of the libraries in `through` are passed over too.
    """
    passed = ("onecopy", "_onecopy_startup", *through)
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in passed:
        level, frame = level + 1, frame.f_back
    return level
