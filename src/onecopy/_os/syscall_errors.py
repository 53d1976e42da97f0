"""Turns a failed system call into an error whose advice fits its errno."""

import errno
import os
import resource
from contextlib import suppress

from onecopy._util.messages import size_text
from onecopy.errors import NoRoomError, SystemLimitError

_STRICT_OVERCOMMIT = (
    "This machine has vm.overcommit_memory=2, and has promised all its memory. Each process is charged for "
    "the shared arrays that it could write to: use fewer workers, or have vm.overcommit_ratio raised."
)
_ADVICE = {
    errno.EMFILE: "Each result of share() or load() holds a descriptor: share one list of the parts, or "
    "raise `ulimit -n`.",
    errno.ENFILE: "The whole machine is out of descriptors: end other jobs, or have fs.file-max raised.",
    errno.ETOOMANYREFS: "This user's processes have too many descriptors in transit: raise `ulimit -n`.",
    errno.EFBIG: "Raise `ulimit -f`, which limits shared memory too.",
    errno.ENOSPC: "Free some space in onecopy's folder, or set ONECOPY_DIR to one on another disk.",
    errno.EDQUOT: "Free some of your quota, or set ONECOPY_DIR to a folder on another disk.",
    errno.EIO: "The disk or its server has a fault: set ONECOPY_DIR to a folder on a local disk.",
}
_UNSUPPORTED = (
    "A sandbox, a security policy or the file system does not allow it: "
    "set ONECOPY_DIR to a folder on a local disk."
)


def _read_proc(name: str) -> str:
    with suppress(OSError), open(f"/proc/{name}", errors="replace") as file:
        return file.read()
    return ""


def has_strict_overcommit() -> bool:
    return _read_proc("sys/vm/overcommit_memory").strip() == "2"


def _is_memfd(fd: int) -> bool:
    with suppress(OSError):
        return os.readlink(f"/proc/self/fd/{fd}").startswith("/memfd:")
    return False


def advice(code: int | None, fd: int = -1) -> str:
    """What the user can do about an errno.

    `fd` is the file that was being written. It matters because a memfd reports a lack of memory as ENOSPC.
    """
    if code in (errno.ENOMEM, errno.ENOBUFS) or (code == errno.ENOSPC and _is_memfd(fd)):
        if has_strict_overcommit():
            return _STRICT_OVERCOMMIT
        return "Free some memory, or set ONECOPY_DIR to keep shared data on a disk."
    return _ADVICE.get(code or 0, _UNSUPPORTED)


def syscall_error(action: str, error: OSError) -> SystemLimitError:
    return SystemLimitError(f"onecopy cannot {action}: {error.strerror}. {advice(error.errno)}")


def check_descriptors(error: OSError) -> None:
    """Raise if `error` is a lack of descriptors, so that the caller does not take it for a missing file."""
    if error.errno in (errno.EMFILE, errno.ENFILE):
        raise syscall_error("open shared memory", error) from None


def growth_error(what: str, size: int, code: int | None, fd: int) -> NoRoomError:
    """The error for a failed write to `fd`, which would have let `what` grow to `size` bytes."""
    return NoRoomError(
        f"The system refused to let {what} grow to {size_text(size)}: {os.strerror(code or 0)}. "
        f"Nothing was changed. {advice(code, fd)}"
    )


def _would_exceed(limit: int, field: str, size: int) -> int | None:
    """The soft `limit`, if `size` more bytes take the figure `field` of this process's status beyond it."""
    soft, _hard = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY:
        return None
    _, _, rest = _read_proc("self/status").partition(f"\n{field}:")
    words = rest.split()
    if not words:  # the figure is unknown, so this limit is the best guess
        return soft
    used = 1024 * int(words[0])
    return soft if used + size > soft else None


def _mapping_advice(size: int, is_copy_on_write: bool) -> str:
    """The advice for an ENOMEM from mmap, which gives that errno for four different limits."""
    if is_copy_on_write and (most := _would_exceed(resource.RLIMIT_DATA, "VmData", size)) is not None:
        return (
            f"`ulimit -d` is {size_text(most)}, and it counts every array that a process could write to, "
            "although none of it is copied. Raise that limit."
        )
    if (most := _would_exceed(resource.RLIMIT_AS, "VmSize", size)) is not None:
        return f"`ulimit -v` limits this process's address space to {size_text(most)}. Raise that limit."
    most_mappings = int(_read_proc("sys/vm/max_map_count") or 0)
    with suppress(MemoryError):  # malloc needs mappings too
        if not most_mappings or _read_proc("self/maps").count("\n") < 0.99 * most_mappings:
            return advice(errno.ENOMEM)
    return "This process has too many mappings: keep fewer large arrays at once, or raise `vm.max_map_count`."


def mapping_error(code: int, size: int, is_copy_on_write: bool) -> SystemLimitError:
    if code == errno.ENOMEM:
        remedy = _mapping_advice(size, is_copy_on_write)
    elif code == errno.EAGAIN:
        remedy = "This process locks all its memory (mlockall): raise `ulimit -l`, or do not lock it."
    else:
        remedy = advice(code)
    return SystemLimitError(f"onecopy cannot map {size:,} bytes: {os.strerror(code)}. {remedy}")
