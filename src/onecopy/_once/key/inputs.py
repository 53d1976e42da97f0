"""Records the state of the files and folders that a request names, to tell whether they have changed."""

import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

from onecopy._once.key import folder_stamps
from onecopy._os.file_stamps import CLOCK_TICK_NS, FileStamp, stamp_from, status_of


class InputStamps(NamedTuple):
    """What some paths led to at one time."""

    files: dict[str, FileStamp]
    folders: dict[str, folder_stamps.FolderStamp]
    view: folder_stamps.View
    taken: int  # when, in nanoseconds since the epoch

    def other_folder(self, later: "InputStamps") -> str | None:
        """A path that leads to another folder in `later`, which may be another process's.

        A folder that was made in between, as for a run's output, does not count. One that is older was hidden
        from the first process.
        """
        for path, stamp in self.folders.items():
            if path not in later.folders or not stamp.is_same(later.folders[path]):
                return path
        for path, stamp in later.folders.items():
            if path not in self.folders and stamp.changed < self.taken - CLOCK_TICK_NS:
                return path
        return None


def stamps_of(paths: Iterable[str]) -> InputStamps:
    taken, files, found_folders = time.time_ns(), {}, {}
    for path in paths:
        if (status := status_of(path)) is None:
            continue
        if stat.S_ISREG(status.st_mode):
            files[path] = stamp_from(status)
        elif stat.S_ISDIR(status.st_mode):
            found_folders[path] = status
    folders, view = folder_stamps.stamps_of(found_folders)
    return InputStamps(files, folders, view, taken)
