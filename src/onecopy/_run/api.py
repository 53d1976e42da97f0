"""The public enable()."""

from collections.abc import Iterable

import _onecopy_startup
from _onecopy_startup import options
from onecopy._util.messages import type_text
from onecopy._util.public_names import public_in
from onecopy.errors import ArgumentError


@public_in("onecopy")
def enable(
    *,
    once: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    verify: bool = True,
    quiet: bool = False,
) -> None:
    """Do what `onecopy run` does, from now on, in this process and in those that it starts.

    The arguments are that command's options. A later call replaces them, but a name in `once` stays routed.

    >>> import subprocess, sys
    >>> program = "import onecopy; onecopy.enable(keep='cache', quiet=True)"
    >>> subprocess.run([sys.executable, "-c", program]).returncode
    0
    """
    chosen = options.Options(_names(once, "once"), _names(keep, "keep"), bool(verify), bool(quiet))
    if problem := chosen.problem():
        raise ArgumentError(f"In enable(), {problem}.")
    options.export(chosen)
    _onecopy_startup.install()


def _names(given: str | Iterable[str], argument: str) -> list[str]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    for name in names:
        if not isinstance(name, str):
            raise ArgumentError(f"{argument}= takes names as strings, and got a {type_text(name)}.")
    return names
