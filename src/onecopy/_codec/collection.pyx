"""What all lazy collections have in common."""

from contextvars import ContextVar
from types import GenericAlias

from onecopy._errors import ReadOnlyError

cdef object briefing = ContextVar("briefing", default=0)
other_picklers = []  # functions that give a reduction if they know the pickler that is calling, and else None


def for_other_picklers(obj, protocol):
    for reduce in other_picklers:
        if (reduction := reduce(obj, protocol)) is not None:
            return reduction


cdef class Collection:
    """Subclasses give `_plain(session)`, their contents as private values, and `_handle()`, a reduction that
    refers to their source."""

    def __init__(self, *args, **kwargs):
        raise TypeError(f"A {type(self).__name__} is made by onecopy.share(), not by calling the class.")

    @classmethod
    def __class_getitem__(cls, item):
        return GenericAlias(cls, item)

    def __reduce_ex__(self, protocol):
        return for_other_picklers(self, protocol) or self.__reduce__()

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    def _refuse(self, action):
        raise ReadOnlyError(
            f"Cannot {action}: this {type(self).__name__} is read-only, because every process reads the same "
            'memory. To change it, leave it private with share(dataset, keep=["its_attribute"]), or get an '
            "editable one with onecopy.unshare(it) or it.copy()."
        )


class QuietBase:
    __slots__ = ()

    def __init_subclass__(cls):
        """Keeps the user's own hook from running."""


class NodeBase(QuietBase):
    """The first base of every lazy node's type."""

    __slots__ = ()


def brief(value):
    """A repr that is short whatever the value."""
    from reprlib import Repr

    from onecopy._text import printable

    shortener = Repr()
    shortener.maxlevel, shortener.maxdict, shortener.maxlist = 2, 2, 3
    if (depth := briefing.get()) > 1:  # records may lead back to their collection
        return "..."
    briefing.set(depth + 1)
    try:
        text = printable(" ".join(shortener.repr(value).split()))
    finally:
        briefing.set(depth)
    return text if len(text) <= 40 else text[:37] + "..."
