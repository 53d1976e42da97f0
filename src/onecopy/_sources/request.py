"""What one call of once() asks for. Two calls get the same data only if all its parts agree."""

import functools
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from onecopy._sources.fingerprint import Fingerprint, name_of
from onecopy._sources.stamps import Stamp, stamps_of
from onecopy._text import printable
from onecopy._version import __version__

_RANK_OPTION = re.compile(r"--local[-_]rank(=.*)?")
# Lightning adds these to the command line of each rank but the first, under Hydra.
_HYDRA_RANK = re.compile(r"hydra\.(job\.name=train_ddp_process_\d+|run\.dir=.*|output_subdir=.*)")


def key_of(*parts: object) -> str:
    """Also covers who asks, and with which Python and onecopy."""
    whole = os.geteuid(), sys.version, sys.prefix, __version__, parts
    return hashlib.sha256(ascii(whole).encode()).hexdigest()[:32]


def _command_line() -> Iterator[str]:
    arguments = iter(sys.argv[1:])
    yield os.path.realpath(sys.argv[0]) if sys.argv and os.path.isfile(sys.argv[0]) else ""
    for argument in arguments:
        if found := _RANK_OPTION.fullmatch(argument):
            if not found[1]:
                next(arguments, None)
        elif not _HYDRA_RANK.fullmatch(argument):
            yield argument


def _working_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


class Request:
    def __init__(self, build: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        while isinstance(build, functools.partial):
            build, args, kwargs = build.func, build.args + args, build.keywords | kwargs
        self.name = printable(name_of(build).partition(".")[2].rpartition(".")[2])
        self.full_name = name_of(build)
        self.prints = prints = Fingerprint(build)
        arguments = {f"argument {number}": value for number, value in enumerate(args, 1)}
        arguments |= {f"argument {printable(name)}=": kwargs[name] for name in sorted(kwargs)}
        self._arguments = arguments
        self.parts = {
            **{name: prints.of(value, name) for name, value in arguments.items()},
            "the order of the keywords": ascii(list(kwargs)),
            "its code, or a value that it reads from outside": prints.of(build),
            "the working directory": _working_directory(),
            "the command line": ascii(list(_command_line())),
        }
        self.key = key_of(self.parts)

    def argument_digests(self) -> dict[str, str]:
        """To see whether the build changes an argument. Random generators may advance."""
        return {
            name: Fingerprint(None, skips_generators=True).of(value)
            for name, value in self._arguments.items()
        }

    def stamps(self) -> dict[str, Stamp]:
        """Of the files that the request names, as they are now."""
        return stamps_of(self.prints.given_paths | self.prints.other_paths)

    def inputs(self, before: dict[str, Stamp]) -> tuple[dict[str, Stamp], set[str]]:
        """After a build: the stamps that a later caller must find, and the files that do not count.

        A file that was missing or empty is one that the build made, such as a download. A changing file that
        is named in the code alone is a log.
        """
        after = self.stamps()
        changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        given = changed & self.prints.given_paths
        return after | {
            path: before[path] for path in given if path in before and before[path].size
        }, changed - given
