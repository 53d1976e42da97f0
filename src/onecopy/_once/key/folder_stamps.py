"""Tells whether a path leads two processes to the same folder, although each may have mounts of its own.

A folder of the host has the same device and inode in every container that binds it. But each instance of a
container mounts its root, its tmpfs and its images anew, under new device numbers. Between the ranks of
one job, a folder on those is known by its path within the file system.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from onecopy._launch import jobs
from onecopy._os import namespaces, procfs
from onecopy._util.digests import digest_of_repr

_SYSTEM = re.compile(r"/(proc|sys|dev(?!/shm))(/|$)")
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
    """A summary of a process's mounts: all the file systems that it sees, and where."""

    namespace: int  # its mount namespace
    digest: str  # of the mounts that may hold data
    jobs: set[str]  # the names of the jobs that the process belongs to

    def may_be_trusted_by(self, other: "View") -> bool:
        """Whether a result built under this view is valid under `other`.

        Different mounts may hide different data or code anywhere. But one job's ranks are set up alike.
        """
        return (
            self.namespace == other.namespace or self.digest == other.digest or bool(self.jobs & other.jobs)
        )


def stamps_of(folders: Mapping[str, os.stat_result]) -> tuple[dict[str, FolderStamp], View]:
    mounts = procfs.mounts()
    stamps = {
        path: FolderStamp(status.st_dev, status.st_ino, _alias(path, status, mounts), status.st_ctime_ns)
        for path, status in folders.items()
    }
    with_data = sorted(
        (mount.point, mount.root, mount.type, mount.device)
        for mount in mounts
        if not _SYSTEM.match(mount.point)
    )
    digest = digest_of_repr(with_data)
    return stamps, View(namespaces.namespace("mnt"), digest, jobs.job_names())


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
