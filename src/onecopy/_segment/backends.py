"""Chooses the back end for new segments, and tells a segment's back end from its name."""

import os
from functools import cache

from onecopy._segment import memfd
from onecopy._segment.hold import NAME_PREFIX, Hold, Turn

memfd_obstacle = cache(memfd.obstacle)


def uses_memfd() -> bool:
    return not os.environ.get("ONECOPY_DIR") and memfd_obstacle() is None


def for_new_files() -> type[Hold]:
    return for_name(NAME_PREFIX if uses_memfd() else os.sep)


def for_name(name: str) -> type[Hold]:
    # Imported on demand, because every spawned worker pays for each import.
    if name.startswith(NAME_PREFIX):
        return memfd.Memfd
    if name.startswith(os.sep):
        from onecopy._segment.folder import FolderFile

        return FolderFile
    from onecopy._segment.ordinary import OrdinaryFile

    return OrdinaryFile


def turn_for(topic: str) -> Turn:
    if uses_memfd():
        return memfd.SocketTurn(topic)
    from onecopy._segment.folder import FileTurn

    return FileTurn(topic)
