"""Proves from its bytecode that a `__getitem__` only looks things up and returns them."""

import dis
from functools import lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType

# With these there is no call, jump, global or arithmetic, and no store but to a local variable.
_HARMLESS = frozenset(
    name
    for names in (
        "RESUME NOP EXTENDED_ARG RETURN_VALUE LOAD_CONST LOAD_SMALL_INT",
        "LOAD_FAST LOAD_FAST_BORROW LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW",
        "STORE_FAST STORE_FAST_STORE_FAST STORE_FAST_LOAD_FAST SWAP ROT_TWO ROT_THREE",
        "LOAD_ATTR BINARY_SUBSCR BINARY_SLICE BUILD_SLICE UNPACK_SEQUENCE",
        "BUILD_TUPLE BUILD_LIST BUILD_MAP BUILD_CONST_KEY_MAP MAP_ADD DICT_UPDATE LIST_APPEND LIST_TO_TUPLE",
    )
    for name in names.split()
)
# Python 3.14 indexes with the first. From 3.12 on, the second ends a long tuple.
_HARMLESS_FORMS = ("BINARY_OP", "[]"), ("CALL_INTRINSIC_1", "INTRINSIC_LIST_TO_TUPLE")


@lru_cache(maxsize=256)
def proven(code: CodeType) -> FunctionType | None:
    """A function of `(self, index)` with this code, if it can only ask those two for their parts.

    So it can run once for a batch, on stand-ins. It has no file, or a debugger would stop and show those.
    """
    has_more = code.co_kwonlyargcount or code.co_flags & (CO_VARARGS | CO_VARKEYWORDS) or code.co_freevars
    if code.co_argcount != 2 or has_more:
        return None
    for step in dis.get_instructions(code):
        if step.opname not in _HARMLESS and (step.opname, step.argrepr) not in _HARMLESS_FORMS:
            return None
    return FunctionType(code.replace(co_filename="<gathered>"), {})
