"""Carries an exception from the process that builds a result to the processes that wait for it."""

import builtins
import marshal
import os
import sys

from onecopy._util.public_names import public_in
from onecopy.errors import BuilderTraceback, OneCopyError


def describe(error: Exception, what: str) -> bytes:
    """The names of the error's classes, its message and its traceback, as bytes for `revive`."""
    import traceback

    classes = [(base.__module__, base.__qualname__) for base in type(error).__mro__]
    summary = "".join(traceback.format_exception_only(error)).strip()
    trace = "".join(traceback.format_exception(error))
    return marshal.dumps((classes, f"Process {os.getpid()} failed to {what}: {summary}", trace))


def revive(text: bytes) -> Exception:
    """Rebuild a described error. The same `except` clause catches it, so that all ranks go the same way."""
    classes, message, trace = marshal.loads(text)
    error: Exception = OneCopyError(message)
    for module, name in classes:
        base = getattr(sys.modules.get(module, builtins), name, None)
        if isinstance(base, type) and issubclass(base, Exception):
            try:
                error = remote_error(base, message)
                break
            except Exception:
                continue
    error.__cause__ = BuilderTraceback(f"\n{trace}")
    return error


@public_in("onecopy.types")
def remote_error(base: type[Exception], message: str) -> Exception:
    """An error that is both a `base` and a OneCopyError, whatever arguments `base` itself takes."""
    bases = (base,) if issubclass(base, OneCopyError) else (OneCopyError, base)
    members = {
        "__module__": base.__module__,
        "__init__": Exception.__init__,
        "__str__": lambda self: message,
        "__reduce__": lambda self: (remote_error, (base, message)),
    }
    error: Exception = type(base.__name__, bases, members)(message)
    return error
