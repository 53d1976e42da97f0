"""Tells `+=` from `+` in the caller, which Python does not tell the right operand."""

from types import FrameType

_SAMPLE = compile("a += b", "", "exec").co_code
_PLAIN = compile("a = a + b", "", "exec").co_code
_AT = next(at for at in range(0, len(_SAMPLE), 2) if _SAMPLE[at : at + 2] != _PLAIN[at : at + 2])


def is_adding_in_place(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2] == _SAMPLE[_AT : _AT + 2]
