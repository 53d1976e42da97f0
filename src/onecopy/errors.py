"""The library's errors. Each is also the built-in error that a user would catch."""


class OneCopyError(Exception):
    """Base class of every error that onecopy raises itself. Each is also the built-in error that fits.

    >>> try:
    ...     share([1, 2]).append(3)
    ... except OneCopyError as error:
    ...     print(isinstance(error, TypeError))
    True
    """

    __module__ = "onecopy"


class UnstorableError(OneCopyError, TypeError):
    """A value cannot be put in shared memory."""


class TooDeepError(OneCopyError, RecursionError, ValueError):
    """Values are nested past the limit."""


class ReadOnlyError(OneCopyError, TypeError):
    """Something tried to change a shared collection."""


class NodeWriteError(ReadOnlyError, AttributeError):
    """Something tried to change an attribute of a shared node."""


class LeftPrivateWarning(UserWarning):
    """share() could not move some large part of the data."""


class CopyWarning(UserWarning):
    """The program may compute something else, because each read of a record gives a fresh copy."""


class NoRoomError(OneCopyError, MemoryError):
    """The data does not fit in the memory that is left."""


class SystemLimitError(OneCopyError, OSError):
    """The system refused a descriptor or a mapping."""


class LostError(OneCopyError, FileNotFoundError):
    """A handle arrived, but the memory that it names is out of reach."""


class DamagedError(OneCopyError, ValueError):
    """Bytes that should be in onecopy's format are not."""


class BadFileError(OneCopyError, ValueError):
    """A file is broken, or can be read in more than one way."""


class MissingFileError(OneCopyError, FileNotFoundError):
    """A path names no file."""


class MissingLibraryError(OneCopyError, ImportError):
    """An optional dependency is needed."""


class UntrustedError(OneCopyError, ValueError):
    """Loading a file would run code that it names."""


class WorkerError(OneCopyError, RuntimeError):
    """A worker process died."""


class UnreadableError(OneCopyError, OSError):
    """The system does not show a process's memory."""


class RankError(OneCopyError, RuntimeError):
    """A build for all ranks depends on the rank that runs it."""


class ReadingWarning(UserWarning):
    """load() read a file in a way that its user may not expect."""


class CacheFullWarning(UserWarning):
    """A cache stopped short of its budget, for lack of memory or disk."""


class DuplicateWarning(UserWarning):
    """Processes that could hold one copy are about to hold one each."""


class ArgumentError(OneCopyError, ValueError):
    """An argument makes no sense for this call."""


class BuilderTraceback(Exception):
    """The cause of an error that another process raised. Its text is that process's traceback."""
