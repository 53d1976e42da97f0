"""The files and folders that a build looked at, and whether they still look the same."""

import os
import posix
import stat
import time
import zlib
from array import array
from contextlib import suppress
from typing import NamedTuple

from onecopy._os.file_stamps import CLOCK_TICK_NS, let_settle, prepare_to_read, stamp_from, version_of
from onecopy._util.digests import digest_of_repr

# An entry is a path after one of these letters, which says what the build learnt of it.
_SEEN = "s"  # what is there, and a file's stamp
_NAMED = "n"  # a file's stamp. It is only named in a value, but compiled code may have opened it
_LISTED = "l"  # the names in a folder
_LINK = "k"  # where a symbolic link leads
_OPENED = "o"  # a file's version, which also shows a write through a memmap

_MOST_VERSIONS, _MOST_HASHED = 256, 1 << 30  # files, and the bytes of one that lies in memory

_NOTHING = 0


def _state_of(entry: str, settles: bool = False) -> int:
    """What an entry's path shows now, as 64 bits. With `settles`, any later write will change that."""
    kind, path = entry[0], entry[1:]
    if kind == _LISTED:
        with suppress(OSError, ValueError), os.scandir(path) as found:
            return int(digest_of_repr(sorted((each.name, each.is_dir()) for each in found))[:15], 16)
        return _NOTHING
    if kind == _LINK:
        with suppress(OSError, ValueError):
            return int(digest_of_repr(posix.readlink(path))[:15], 16)
        return _NOTHING
    if kind == _OPENED:
        with suppress(OSError):
            version = version_of(path, _MOST_HASHED)
            if settles:
                prepare_to_read({path: version})
            return _NOTHING if version is None else int(digest_of_repr(version)[:15], 16)
        return _NOTHING
    try:
        status = posix.stat(path)  # `os.stat` is wrapped during a build, and slower
    except (OSError, ValueError):
        return _NOTHING
    if not stat.S_ISREG(status.st_mode):
        return _NOTHING if kind == _NAMED else stat.S_IFMT(status.st_mode)
    if settles and time.time_ns() - status.st_ctime_ns < CLOCK_TICK_NS:
        let_settle([stamp_from(status)])
    return hash((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


class FileStates(NamedTuple):
    """Entries with their states, packed because there may be millions."""

    entries: bytes
    states: "array[int]"

    def difference(self) -> tuple[str, int] | None:
        """The first path that looks different to this process, for a message, and its state here."""
        entries = os.fsdecode(zlib.decompress(self.entries)).split("\0")
        for entry, state in zip(entries, self.states, strict=False):
            if (own := _state_of(entry)) != state:
                return f"the {'folder' if entry[0] == _LISTED else 'file'} {entry[1:]}", own
        return None


class FileLog:
    """The state of each path when the build first met it. What the build makes counts as it is afterwards."""

    def __init__(self) -> None:
        self._states: dict[str, int] = {}
        self._unread: set[str] = set()  # entries whose status the build saw, and not their contents
        self._made: set[str] = set()  # paths
        self._logs: set[str] = set()  # paths that it appended to
        self._versions = 0

    def name(self, path: str) -> None:
        entry = _NAMED + path
        if entry not in self._states and "\0" not in path:
            state = _state_of(entry, settles=True)
            if state != _NOTHING or "/" in path or "." in path:
                self._states[entry] = state

    def look(self, path: str) -> None:
        entry = _SEEN + path
        if self._states.get(entry, _NOTHING) == _NOTHING:  # it may be waiting for the path to appear
            self._states[entry] = _state_of(entry, settles=not self._is_made(path))
            self._unread.add(entry)

    def look_at_link(self, path: str) -> None:
        self.look(path)
        if (state := _state_of(_LINK + path)) != _NOTHING:
            self._states.setdefault(_LINK + path, state)

    def read(self, path: str) -> bool:
        """Returns whether it can be read again with the same outcome, which a pipe cannot."""
        self.look(path)
        self._unread.discard(_SEEN + path)
        return self._states[_SEEN + path] not in (stat.S_IFIFO, stat.S_IFCHR)

    def open(self, path: str) -> None:
        """Python opens it to read. A database's file is not opened again, which would drop its locks."""
        if _OPENED + path in self._states or self._versions == _MOST_VERSIONS or self._is_made(path):
            return
        if (state := _state_of(_OPENED + path, settles=True)) != _NOTHING:
            self._states[_OPENED + path], self._versions = state, self._versions + 1

    def list(self, path: str) -> None:
        if _LISTED + path not in self._states:
            self._states[_LISTED + path] = _state_of(_LISTED + path)

    def write(self, path: str) -> None:
        """A file that was read first keeps its old state, so the next process builds from the new one."""
        if not self._was_read(path):
            self._made.add(path)

    def append(self, path: str) -> None:
        self.write(path)
        self._logs.add(path)

    def _was_read(self, path: str) -> bool:
        return self._states.get(_SEEN + path, _NOTHING) != _NOTHING and _SEEN + path not in self._unread

    def _is_made(self, path: str) -> bool:
        return bool(self._made) and (path in self._made or os.path.dirname(path) in self._made)

    def finish(self) -> FileStates:
        states = self._states
        for path in self._logs:
            states.pop(_NAMED + path, None)
            if not self._was_read(path):
                states.pop(_SEEN + path, None)
        changed = {os.path.normpath(os.path.dirname(path)) for path in self._made}
        for entry, state in states.items():
            kind, path = entry[0], entry[1:]
            has_new_names = kind == _LISTED and os.path.normpath(path) in changed
            if self._is_made(path) or has_new_names or (kind == _NAMED and state == _NOTHING):
                states[entry] = _state_of(entry, settles=True)
        return FileStates(zlib.compress(os.fsencode("\0".join(states)), 1), array("q", states.values()))
