"""Chooses the back end for new segments, and tells a segment's back end from its name."""

import os
from functools import cache

from onecopy._shm.backends import memfd
from onecopy._shm.backends.base import NAME_PREFIX, BackingFile, NamedMutex

memfd_obstacle = cache(memfd.obstacle)


def uses_memfd() -> bool:
    return not os.environ.get("ONECOPY_DIR") and memfd_obstacle() is None


def for_new_files() -> type[BackingFile]:
    return for_name(NAME_PREFIX if uses_memfd() else os.sep)


def for_name(name: str) -> type[BackingFile]:
    """The back end of a segment: a memfd's name is a label, a folder file's is a path."""
    # The other back ends are imported on demand, because every spawned worker pays for each import.
    if name.startswith(NAME_PREFIX):
        return memfd.Memfd
    if name.startswith(os.sep):
        from onecopy._shm.backends.folder import FolderFile

        return FolderFile
    from onecopy._shm.backends.user_file import OrdinaryFile

    return OrdinaryFile


def mutex_for(topic: str) -> NamedMutex:
    if uses_memfd():
        return memfd.SocketMutex(topic)
    from onecopy._shm.backends.folder import FileMutex

    return FileMutex(topic)
