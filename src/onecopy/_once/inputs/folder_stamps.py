"""Tells whether a path leads two processes to the same folder, although each may have mounts of its own.

A folder of the host has the same device and inode in every container that binds it. But each instance of a
container mounts its root, its tmpfs and its images anew, under new device numbers. Between the ranks of
one job, a folder on those is known by its path within the file system.
"""

import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from onecopy._os import namespaces, procfs
from onecopy._os.file_stamps import CLOCK_TICK_NS, status_of
from onecopy._util.digests import digest_of_repr

SYSTEM_FOLDERS = re.compile(r"/(proc|sys|dev(?!/shm))(/|$)")
_IMAGES = re.compile(r"squashfs|erofs|fuse\.squashfuse.*")
_PER_INSTANCE = re.compile(r"overlay|fuse\.fuse-overlayfs|tmpfs|ramfs|devtmpfs|devpts|proc|sysfs|cgroup2?")


class FolderStamp(NamedTuple):
    """The identity of a folder, in a form that processes in different containers can compare."""

    device: int
    inode: int
    alias: str | None  # its name in every instance of a container, if each mounts it as a device of its own
    changed: int  # its ctime, in nanoseconds

    def is_same(self, other: "FolderStamp") -> bool:
        if self.device == other.device:
            return self.inode == other.inode
        return self.alias is not None and self.alias == other.alias


class View(NamedTuple):
    """Which folders some paths led a process to at one time, and a summary of all its mounts."""

    folders: dict[str, FolderStamp]
    taken: int  # when, in nanoseconds since the epoch
    namespace: int  # its mount namespace
    mounts: str  # a digest of those that may hold data

    def has_mounts_of(self, other: "View") -> bool:
        return self.namespace == other.namespace or self.mounts == other.mounts

    def other_folder(self, later: "View") -> str | None:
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


def view_of(paths: Iterable[str]) -> View:
    taken, mounts = time.time_ns(), procfs.mounts()
    folders = {
        path: FolderStamp(status.st_dev, status.st_ino, _alias(path, status, mounts), status.st_ctime_ns)
        for path in paths
        if (status := status_of(path)) is not None and stat.S_ISDIR(status.st_mode)
    }
    with_data = sorted(
        (mount.point, mount.root, mount.type, mount.device)
        for mount in mounts
        if not SYSTEM_FOLDERS.match(mount.point)
    )
    return View(folders, taken, namespaces.namespace("mnt"), digest_of_repr(with_data))


def _alias(path: str, status: os.stat_result, mounts: list[procfs.Mount]) -> str | None:
    """A name for the folder that every instance of a container agrees on, or None if it needs none."""
    with suppress(OSError):  # it has just been removed
        path = os.path.realpath(path)
        above = [
            mount
            for mount in reversed(mounts)  # a later mount hides an earlier one
            if mount.device == status.st_dev and (path + "/").startswith(mount.point.rstrip("/") + "/")
        ]
        if not above:  # as in a btrfs subvolume, or a chroot
            return f"root {path}" if status.st_dev == os.stat("/").st_dev else None
        mount = max(above, key=lambda mount: len(mount.point))
        inner = os.path.normpath(os.path.join(mount.root, os.path.relpath(path, mount.point)))
        if _IMAGES.fullmatch(mount.type):  # an image never changes, so its date and size identify it
            return f"image {inner} {status.st_mtime_ns} {os.statvfs(path).f_blocks}"
        if mount.point == "/":
            return f"root {path}"
        if _PER_INSTANCE.fullmatch(mount.type):
            return f"{mount.type} {inner}"
    return None
