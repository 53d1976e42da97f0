"""What one call of once() asks for. Two calls get the same data only if all its parts agree."""

import functools
from typing import Any

from onecopy._launch import command_line
from onecopy._once.key.fingerprint import Fingerprint, name_of
from onecopy._once.key.inputs import InputStamps, stamps_of
from onecopy._os.file_stamps import FileStamp
from onecopy._shm.rendezvous import key_of
from onecopy._util.messages import printable


class Request:
    """One call of once(), digested. `parts` has a text for each thing that must agree; `key` covers all."""

    def __init__(self, build: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        while isinstance(build, functools.partial):
            build, args, kwargs = build.func, build.args + args, build.keywords | kwargs
        self.name = printable(name_of(build).partition(".")[2].rpartition(".")[2])
        self.full_name = name_of(build)
        self.fingerprint = fingerprint = Fingerprint(build)
        arguments = {f"argument {number}": value for number, value in enumerate(args, 1)}
        arguments |= {f"argument {printable(name)}=": kwargs[name] for name in sorted(kwargs)}
        self._arguments = arguments
        self.directory = command_line.working_directory()
        self.parts = {
            **{name: fingerprint.digest_of(value, name) for name, value in arguments.items()},
            "the order of the keywords": ascii(list(kwargs)),
            "its code, or a value that it reads from outside": fingerprint.digest_of(build),
            "the working directory": self.directory,
            "the command line": ascii(command_line.command_line()),
        }
        self.key = key_of(self.parts)

    def argument_digests(self) -> dict[str, str]:
        """Fresh digests of the arguments, to see whether the build changes one. Generators may advance."""
        return {
            name: Fingerprint(None, skips_generators=True).digest_of(value)
            for name, value in self._arguments.items()
        }

    def stamps(self) -> InputStamps:
        """The current stamps of the working directory, and of the paths that the request names."""
        # A string of only dots and slashes in the code is a separator, as in `split(".")`, and not a path.
        in_code = {path for path in self.fingerprint.other_paths if path.strip("./")}
        return stamps_of({self.directory} | self.fingerprint.given_paths | in_code)

    def stamps_after_build(self, before: dict[str, FileStamp]) -> tuple[InputStamps, set[str]]:
        """After a build: the stamps that a later caller must find, and the files that do not count.

        A file that was missing or empty is one that the build made, such as a download. A changing file that
        is named in the code alone is a log. A folder counts as it is afterwards.
        """
        stamps = self.stamps()
        after = stamps.files
        changed = {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}
        given = changed & self.fingerprint.given_paths
        edited = {path: before[path] for path in given if path in before and before[path].size}
        return stamps._replace(files=after | edited), changed - given
