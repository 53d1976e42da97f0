"""Tells what the caller's instruction is doing, where Python does not tell the method that it calls."""

import dis
from functools import lru_cache
from types import CodeType, FrameType


def _instruction_of(symbol: str) -> bytes:
    in_place, plain = (compile(line, "", "exec").co_code for line in (f"a {symbol}= b", f"a = a {symbol} b"))
    at = next(at for at in range(0, len(plain), 2) if in_place[at : at + 2] != plain[at : at + 2])
    return in_place[at : at + 2]


_IN_PLACE = frozenset(map(_instruction_of, "+-|&^"))
_ATTRIBUTE_LOADS = frozenset(code for name, code in dis.opmap.items() if name in ("LOAD_ATTR", "LOAD_METHOD"))


def is_in_place(frame: FrameType) -> bool:
    """Whether it is running an operator such as `+=`."""
    return frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2] in _IN_PLACE


def is_loading_attribute(frame: FrameType) -> bool:
    """Whether it is running `x.name`, and not a call in which C code asks for the name."""
    return frame.f_code.co_code[frame.f_lasti] in _ATTRIBUTE_LOADS


def is_calling_super(frame: FrameType) -> bool:
    return "super" in frame.f_code.co_names and frame.f_lasti in _calls_of_super(frame.f_code)


@lru_cache(maxsize=1024)
def _calls_of_super(code: CodeType) -> frozenset[int]:
    offsets, is_pending = set(), False
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if name == "LOAD_GLOBAL" and instruction.argval == "super":
            is_pending = True
        elif is_pending and ("CALL" in name or name == "LOAD_SUPER_ATTR"):
            offsets.add(instruction.offset)
            is_pending = name == "PRECALL"  # Python 3.11 makes the call in either of two instructions
    return frozenset(offsets)


def attributes_read_from(code: CodeType, names: frozenset[str]) -> set[str]:
    """The attributes that the code reads from these built-ins or classes of `collections`: `dict.get`."""
    found, earlier = set(), None
    for instruction in dis.get_instructions(code):
        if instruction.opcode in _ATTRIBUTE_LOADS and earlier in names:
            found.add(f"{earlier}.{instruction.argval}")
        is_of_module = earlier == "collections" and instruction.opcode in _ATTRIBUTE_LOADS
        earlier = instruction.argval if is_of_module or instruction.opname == "LOAD_GLOBAL" else None
    inner = (constant for constant in code.co_consts if type(constant) is CodeType)
    return found.union(*(attributes_read_from(each, names) for each in inner))
