"""The base class of mutable shared objects."""

from typing import Any


class MutableShared:
    """The base of shared objects whose changes every process sees.

    A copy or a pickle of one is a separate object, and unshare() leaves one as it is.
    """

    # So that `copy` uses `__reduce__`, and not SharedObject's methods, which return the object itself.
    __copy__: Any = None
    __deepcopy__: Any = None

    def _plain(self, session: object) -> Any:
        return self
