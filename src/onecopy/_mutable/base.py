"""The base class of mutable shared objects."""

from typing import Any


class MutableShared:
    """What processes change for each other. A copy or a pickle of one is a different one."""

    __copy__: Any = None
    __deepcopy__: Any = None

    def _plain(self, session: object) -> Any:
        return self
