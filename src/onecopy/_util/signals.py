"""Tells the errors that a program's signal handlers raise, which must reach the program, from others."""

import signal
import traceback
from functools import partial


def is_from_signal_handler(error: BaseException) -> bool:
    handlers = map(signal.getsignal, signal.valid_signals())
    functions = (handler.func if isinstance(handler, partial) else handler for handler in handlers)
    codes = {id(getattr(function, "__code__", None)) for function in functions}
    return any(id(frame.f_code) in codes for frame, _ in traceback.walk_tb(error.__traceback__))
